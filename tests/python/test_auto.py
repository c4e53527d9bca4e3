"""`--fix auto` acts on proof, and a fix that costs a gradient says so."""

import random

import pytest

# Each learner makes one graph a pass, and trains on them every `horizon` passes, leaving the newest `delay` for later.
LEARNERS = """
    import hashlib

    class Learner:
        def __init__(self, horizon, delay, joins, update):
            self.horizon, self.delay, self.joins, self.update = horizon, delay, joins, update
            self.net = nn.Linear(4, 4)
            self.pending, self.total, self.state = [], 0, torch.zeros(4)
            self.optimizer = None
            if update == "own":
                self.optimizer = torch.optim.Adam(self.net.parameters())
            elif update == "shared":
                self.optimizer = optimizer
                optimizer.add_param_group({"params": self.net.parameters()})

        def take_turn(self, turn):
            output = self.net(torch.randn(4))
            if self.joins == "list":
                self.pending.append(output.square().sum())
            elif self.joins == "sum":
                self.total = self.total + output.square().sum()
            else:
                self.state = (self.state + output).tanh()
            if (turn + 1) % self.horizon == 0:
                self.train()

        def train(self):
            due = self.pending[: max(0, len(self.pending) - self.delay)]
            loss = sum(due) + self.total + self.state.sum()
            self.pending, self.total, self.state = self.pending[len(due) :], 0, self.state.detach()
            if not loss.requires_grad:
                return
            (self.optimizer or self.net).zero_grad(set_to_none=False)
            (loss / self.horizon).backward()
            self.optimizer.step() if self.optimizer else by_hand(self.net)

    def by_hand(net):
        for parameter in net.parameters():
            UPDATE

    learners = [Learner(*settings) for settings in SETTINGS]
    history = []
    for turn in range(420):
        for learner in learners:
            learner.take_turn(turn)
        if LEAKS:
            learn(loss := model(torch.randn(8)))
            history.append(loss * 2)
    weights = [p.tolist() for net in [model, *(learner.net for learner in learners)] for p in net.parameters()]
    print(hashlib.sha1(repr(weights).encode()).hexdigest())
"""


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 40))])
def test_the_weights_of_a_random_program_are_the_same_under_auto(warm, seed):
    choose = random.Random(seed).choice
    updates = choose([["own", "shared"], ["own", "shared", "by hand"]])
    settings = [
        (choose([1, 7, 60, 130, 400]), choose([0, 0, 3, 20]), choose(["list", "sum", "state"]), choose(updates))
        for _ in range(choose([1, 2, 3]))
    ]
    leaks = seed % 4 != 0
    update = "parameter.data.sub_(0.01 * parameter.grad)" if "by hand" in updates else "pass"
    source = LEARNERS.replace("SETTINGS", repr(settings)).replace("LEAKS", repr(leaks)).replace("UPDATE", update)
    script = warm.write(source)
    fixed = warm.watched(script, fix="auto")
    assert (fixed.stdout, fixed.report["warnings"]) == (warm.alone(script), []), settings
    assert [fix["outcome"] for fix in fixed.report["fixes"]] == ["stopped"] * leaks, fixed.stderr


@pytest.mark.parametrize(
    "update",
    [
        "p.data.sub_(p.grad / 100)",
        "p.data = p.data - p.grad / 100",
        "torch._foreach_sub_([p.detach()], [p.grad / 100])",
    ],
)
def test_an_update_by_hand_is_proof_enough(warm, update):
    script = warm.write(f"""
        del optimizer
        history = []
        for step in range(80):
            model.zero_grad()
            model(torch.randn(8)).backward()
            for p in model.parameters():
                {update}
            history.append(model(torch.randn(8)))
    """)
    assert [fix["outcome"] for fix in warm.watched(script, fix="auto").report["fixes"]] == ["stopped"]


ACTOR = """
    actor = nn.Linear(4, 1)
    actors_optimizer, log = torch.optim.SGD(actor.parameters(), lr=0.001), []

    def act():
        log.append(actor(torch.randn(4)).square())
        return log[-1]

    def episode(length, freezes=False):
        rewards = []
        for _ in range(length):
            rewards.append(act())
            actor.requires_grad_(not freezes)
            learn(model(torch.randn(8)))
            actor.requires_grad_(True)
        actors_optimizer.zero_grad()
        sum(rewards).backward()
        actors_optimizer.step()

    {}
    print(actor.bias.tolist())
"""


@pytest.mark.parametrize(
    "program",
    [
        "episode(150, freezes=True)",
        "act(); [(actor(torch.ones(4)).backward(), actors_optimizer.step(), optimizer.step()) for _ in range(9)]"
        "; episode(150)",
        "[episode(length) for length in [5] * 30 + [30]]",
    ],
    ids=["frozen while the critic steps", "after a stray old graph", "longer than all before"],
)
def test_an_actors_episode_is_left_whole(warm, program):
    script = warm.write(ACTOR.format(program))
    fixed = warm.watched(script, fix="auto")
    assert (fixed.stdout, fixed.report["warnings"]) == (warm.alone(script), [])


def test_the_scores_of_a_sweep_are_cut(warm):
    script = warm.write("""
        scores = []
        for trial in range(30):
            model = nn.Linear(8, 1)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for step in range(5):
                learn(model(torch.randn(8)).square())
            scores.append(model(torch.randn(8)).square())
    """)
    assert [fix["outcome"] for fix in warm.watched(script, fix="auto").report["fixes"]] == ["stopped"]


def test_a_fix_that_is_on_spares_an_episode_longer_than_all_before(warm):
    script = warm.write("""
        history = []
        for length in [2] * 70 + [300, 2]:
            loss = 0
            for _ in range(length):
                loss = loss + model(torch.randn(8)).square() / length
            learn(loss)
            history.append(loss)
        print(model[0].bias.tolist())
    """)
    fixed = warm.watched(script, fix="auto")
    assert (fixed.stdout, fixed.report["warnings"]) == (warm.alone(script), [])
    assert fixed.report["fixes"][0]["reclaimed_nodes"] > 0


@pytest.mark.parametrize(
    ("use", "is_harm"),
    [
        ("kept[0].backward()", True),
        ("torch.autograd.grad(model(torch.ones(8)), kept[0])", True),
        ("(kept[0].type_as(other.double()) + other).backward()", True),
        ("(kept[0].view_as(other).expand_as(other) + other).backward()", True),
        ("(Doubles.apply(kept[0]) + other).backward()", True),
        ("buffer = torch.zeros(2); buffer[:1] = kept[0]; (buffer.sum() + other).backward()", True),
        ("other.view_as(kept[0]).type_as(kept[0]).to(kept[0]).backward()", False),
        ("(kept[0].detach() + torch.ones_like(kept[0]) + other).backward()", False),
    ],
)
def test_a_gradient_that_a_fix_has_cost_is_announced(warm, use, is_harm):
    script = warm.write(f"""
        import contextlib, leaktop
        class Doubles(torch.autograd.Function):
            forward = backward = staticmethod(lambda ctx, value: value * 2)
        kept, other = [], torch.ones(1, requires_grad=True)
        for step in range(5):
            with leaktop.scope("keep"):
                kept.append(other * 3)
            learn(model(torch.randn(8)))
        with contextlib.suppress(RuntimeError):
            {use}
    """)
    report = warm.watched(script, fix="detach:keep@2").report
    assert ["TRAINING HAS CHANGED" in warning for warning in report["warnings"]] == [True] * is_harm
    assert report["training_changed"] == is_harm
