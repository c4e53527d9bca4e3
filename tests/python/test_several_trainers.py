"""`auto` stops a leak that several trainers share, and cuts no graph that one of them still needs."""

import pytest

# The trainers take turns in a fixed order. The second stops for twenty of the first's steps at each `pause`.
TRAINERS = """
import asyncio, threading

def make():
    model = nn.Linear(8, 1)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)

def score(model):
    return (model(torch.ones(8)) - 1).square().mean()

def train(model, optimizer, is_slow, start=0):
    losses = []
    yield from range(start)
    for step in range(120 - start):
        pause = lambda: range(20 if is_slow and step + start in (70, 80) else 0)
{body}
        yield
    print(model.weight.tolist())

def in_tasks(*trainers):
    async def drive(trainer):
        for _ in trainer:
            await asyncio.sleep(0)
    async def main():
        await asyncio.gather(*map(drive, trainers))
    asyncio.run(main())

def in_threads(*trainers):
    turns, running = [threading.Semaphore(index == 0) for index in range(2)], [True, True]
    def drive(index):
        while running[index]:
            turns[index].acquire()
            running[index] = False
            try:
                running[index] = next(trainers[index], "done") != "done"
            finally:
                turns[1 - index if running[1 - index] else index].release()
    threads = [threading.Thread(target=drive, args=(index,)) for index in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
"""
WAITS_FOR_BACKWARD = """
        loss = score(model)
        yield from pause()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        losses.append(loss)
"""
WAITS_BETWEEN_BACKWARDS = """
        loss = score(model)
        optimizer.zero_grad(); loss.backward(retain_graph=True)
        yield from pause()
        loss.backward(); optimizer.step()
        losses.append(loss)
"""
WAITS_WITH_A_ROLLOUT = """
        rollout = [score(model) for _ in range(12)]
        yield from pause()
        optimizer.zero_grad(); (sum(rollout) / 12).backward(); optimizer.step()
        losses.extend(rollout)
"""
ONLY_THE_SECOND_TRAINS_ON_IT = """
        loss = score(model)
        yield from pause()
        optimizer.zero_grad(); (loss if is_slow else model.weight.sum() + model.bias.sum()).backward(); optimizer.step()
        losses.append(loss)
"""
SEPARATE = "train(*make(), False), train(*make(), True)"
SHARED = "*[train(*shared, is_slow) for shared in [make()] for is_slow in (False, True)]"


@pytest.mark.parametrize(
    ("body", "start"),
    [
        (WAITS_FOR_BACKWARD, f"in_tasks({SEPARATE})"),
        (WAITS_FOR_BACKWARD, f"in_threads({SEPARATE})"),
        (WAITS_FOR_BACKWARD, f"in_tasks({SHARED})"),
        (WAITS_WITH_A_ROLLOUT, f"in_tasks({SHARED})"),
        (WAITS_WITH_A_ROLLOUT, f"in_threads({SHARED})"),
        (WAITS_BETWEEN_BACKWARDS, f"in_tasks({SEPARATE})"),
        (ONLY_THE_SECOND_TRAINS_ON_IT, "in_tasks(train(*make(), False), train(*make(), True, start=80))"),
    ],
    ids=[
        "tasks",
        "threads",
        "one model",
        "rollouts in tasks",
        "rollouts in threads",
        "retain_graph",
        "a trainer that starts late",
    ],
)
def test_a_trainer_that_waits_keeps_its_graph(warm, body, start):
    script = warm.write(TRAINERS.format(body=body) + start)
    fixed = warm.watched(script, fix="auto")
    assert (fixed.stdout, fixed.report["warnings"]) == (warm.alone(script), [])
    (fix,) = fixed.report["fixes"]
    assert fix["step"] < 70 and fixed.report["last"]["nodes"] < fix["reclaimed_nodes"] / 4


def test_graphs_that_a_shared_line_makes_for_validation_are_cut(warm):
    script = warm.write("""
        losses = []
        for step in range(120):
            for is_training in [True] + [False] * (12 if step % 10 == 0 else 0):
                loss = model(torch.ones(8)).square().mean()
                if is_training:
                    learn(loss)
                losses.append(loss)
    """)
    assert warm.watched(script, fix="auto").report["last"]["nodes"] == 0


@pytest.mark.parametrize("keep", ["total = total + loss", "kept.append(copy.deepcopy(model)(torch.ones(8)))"])
def test_a_fix_goes_on_cutting_for_the_models_that_come_later(warm, keep):
    script = warm.write(f"""
        import copy
        total, kept = 0, []
        for step in range(150):
            if step % 75 == 0:
                model = nn.Linear(8, 1)
                optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            loss = model(torch.ones(8)).square()
            learn(loss)
            {keep}
    """)
    last_line = len(script.read_text().splitlines())
    assert warm.watched(script, fix=f"detach:train.py:{last_line}@60").report["last"]["nodes"] < 20
