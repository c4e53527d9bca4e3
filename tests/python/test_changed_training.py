"""A run whose training a fix has changed is no success."""

import pytest

# Its scores are trained on every twenty steps, which the fix that names them cannot know.
EPISODES = """
import leaktop

def train():
    scores = []
    for step in range(130):
        with leaktop.scope("act"):
            scores.append(model(torch.ones(8)))
        if step % 20 == 19:
            learn(sum(scores) + model[0].bias.sum())
            scores = []
        leaktop.step()
"""
HEADLINE = "TRAINING CHANGED by detach; "


def test_it_says_so_everywhere_and_exits_with_1(run):
    script = run.write(EPISODES + "train()")
    files = "--record", "run.jsonl", "--report", "run.txt", "--report", "run.html"
    changed = run.watched("--fix", "detach:act", *files, script, code=1)
    assert (changed.report["training_changed"], changed.report["fixes"][0]["outcome"]) == (True, "changed-training")
    assert f"train.py: {HEADLINE}" in changed.stderr and "--insist" in changed.stderr
    assert all(HEADLINE in (run.folder / name).read_text() for name in ("run.txt", "run.html"))

    replayed = run.leaktop("replay", "run.jsonl")
    assert HEADLINE in replayed.stderr and replayed.report == changed.report
    run.leaktop("replay", "--fail-on-leak", "run.jsonl", code=1)


def test_it_says_so_but_succeeds_if_the_user_has_insisted(run):
    insisted = run.watched("--fix", "detach:act", "--insist", run.write(EPISODES + "train()"))
    (fix,) = insisted.report["fixes"]
    assert (fix["outcome"], fix["insisted"], fix["until_step"]) == ("changed-training", True, None)
    assert f"train.py: {HEADLINE}" in insisted.stderr


@pytest.mark.parametrize(("insist", "said"), [(False, "a fix has changed training: backward in step 20"), (True, "ok")])
def test_assert_no_leak_passes_it_only_if_the_user_has_insisted(warm, insist, said):
    script = warm.write(
        EPISODES
        + f"""
with leaktop.watch() as run:
    leaktop.fix("detach:act", insist={insist})
    train()
try:
    run.assert_no_leak()
    print("ok")
except AssertionError as error:
    print(error)
"""
    )
    assert warm.alone(script).startswith(said)
