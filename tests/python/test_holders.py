"""Holders that no plain variable of the user's leads to, garbage, and what a holder's name may give away."""

import json
import textwrap

import pytest

LOOP = """
for step in range(70):
    learn(loss := model(torch.randn(4, 8)).sum())
    keep(loss)
"""

# Each has what goes before the loop, the holder, and a part of the line that is blamed.
HIDDEN = {
    "frozen, in a library": (
        """
        import gc, json
        json.kept = []
        gc.freeze()
        def keep(loss): json.kept.append(loss)
        """,
        "kept in module json",
        "json.kept.append",
    ),
    "atexit's bound methods": (
        """
        import atexit
        class Saver:
            def __init__(self, loss): self.loss = loss
            def save(self): pass
        def keep(loss): atexit.register(Saver(loss).save)
        """,
        "atexit's callbacks",
        "atexit.register",
    ),
    "atexit's arguments, frozen": (
        """
        import atexit, gc
        def keep(loss):
            atexit.register(id, loss)
            gc.freeze()
        """,
        "atexit's callbacks",
        "atexit.register",
    ),
    "one object that only atexit holds": (
        """
        import atexit, weakref
        class Logger:
            def __init__(self):
                self.losses = []
                atexit.register(self.log, None)
            def log(self, loss): self.losses.append(loss)
        logger = weakref.ref(Logger())
        def keep(loss): logger().log(loss)
        """,
        "self.losses (Logger)",
        "self.losses.append",
    ),
    "an object in a library's private attribute": (
        """
        class Logger:
            def __init__(self): self.losses = []
            def log(self, loss): self.losses.append(loss)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
        scheduler._logger = Logger()
        def keep(loss): scheduler._logger.log(loss)
        """,
        "self.losses (Logger)",
        "self.losses.append",
    ),
    "a suspended generator": (
        """
        def collect():
            seen = []
            while True:
                seen.append((yield))
        next(collector := collect())
        keep = collector.send
        """,
        "seen in collect()",
        "seen.append",
    ),
    "a DataFrame's cell": (
        """
        import pandas
        table = pandas.DataFrame({"run": ["a"], "losses": [[]]})
        def keep(loss): table.at[0, "losses"].append(loss)
        """,
        "table",
        'table.at[0, "losses"]',
    ),
    "a greenlet that is switched out": (
        """
        import greenlet
        def collect(loss):
            seen = []
            while True:
                seen.append(greenlet.getcurrent().parent.switch())
        keep = greenlet.greenlet(collect).switch
        """,
        "seen in collect()",
        "seen.append",
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_holder_is_named(warm, name):
    before, holder, line = HIDDEN[name]
    watched = warm.watched(warm.write(textwrap.dedent(before) + LOOP))
    assert (watched.finding["kind"], watched.finding["holder"]) == ("graph-retained", holder), watched.stderr
    assert line in watched.blamed, watched.stderr


def test_a_holder_is_named_under_gevents_patches(run):
    prelude = "from gevent import monkey, spawn\nmonkey.patch_all()\n" + run.PRELUDE
    script = run.write(
        """
        def train():
            losses = []
            for step in range(70):
                learn(loss := model(torch.randn(4, 8)).sum())
                losses.append(loss)
        spawn(train).get()
        """,
        prelude,
    )
    watched = run.watched(script)
    assert (watched.finding["holder"], watched.report["warnings"]) == ("losses in train()", [])


def test_a_key_is_shown_only_if_it_is_part_of_the_code(warm):
    source = """
        import os
        logs = {os.environ["TOKEN"]: {int(os.environ["ACCOUNT"]): {"train/loss": {"all": []}}}}
        def keep(loss): logs[os.environ["TOKEN"]][int(os.environ["ACCOUNT"])]["train/loss"]["all"].append(loss)
    """
    watched = warm.watched(warm.write(textwrap.dedent(source) + LOOP), TOKEN="madeup4711", ACCOUNT="55501234")
    assert watched.finding["holder"] == 'logs[...][...]["train/loss"]["all"]'
    assert not any(secret in json.dumps(watched.report) for secret in ("madeup4711", "55501234"))


GARBAGE = """
    import gc
    # The collector is on, but will not come by itself within this run.
    gc.set_threshold(10**9)
    kept = []
    for step in range(240):
        learn(model(torch.randn(4, 8)).sum())
        cycle = [value := {value}]
        cycle.append(cycle)
        if step % 8 == 0 and {keeps_some}: kept.append(value)
"""


@pytest.mark.parametrize("value", ["model(torch.randn(4, 8))", "torch.ones(999)", "bytes(200_000)"])
def test_garbage_is_told_from_a_leak_without_collecting_it(warm, value):
    report = warm.watched(warm.write(GARBAGE.format(value=value, keeps_some=False)), record="run.jsonl").report
    assert "leak" not in [diagnosis["verdict"] for diagnosis in warm.events("diagnosis")]
    assert (report["verdict"], "garbage" in [note["kind"] for note in report["notes"]]) == ("healthy", True)


@pytest.mark.parametrize("value", ["torch.ones(999)", "bytes(200_000)"])
def test_garbage_hides_no_leak_at_the_same_line(warm, value):
    assert warm.watched(warm.write(GARBAGE.format(value=value, keeps_some=True))).finding["holder"] == "kept"


@pytest.mark.parametrize("value", ["bytes(100_000)", "numpy.ones(12_500)"])
def test_the_line_that_allocates_is_found_where_the_source_shows_none_that_stores(warm, value):
    script = warm.write(f"""
        import numpy
        keep = getattr([], "app" + "end")
        for step in range(120):
            learn(model(torch.randn(4, 8)).sum())
            scratch = [str(index) for index in range(2000)]
            keep({value})
    """)
    assert warm.watched(script).blamed == f"keep({value})"


def test_a_gradient_that_is_never_cleared_is_named(warm):
    script = warm.write("""
        table = nn.Embedding(100_000, 16, sparse=True)
        sparse = torch.optim.SGD(table.parameters(), lr=0.1)
        for step in range(70):
            table(torch.randint(100_000, (256,))).sum().backward()
            sparse.step()
    """)
    assert warm.watched(script).finding["holder"] == "table.weight.grad (Parameter)"


@pytest.mark.parametrize(("start", "newline"), [("\ufeff", "\r\n"), ("# é\n", "\n")])
def test_the_line_that_stores_is_found_however_the_file_was_saved(warm, start, newline):
    script = warm.write("kept = []\ndef keep(loss):\n\tnäme = 'é'; kept.append(loss)  # ü\n" + LOOP)
    script.write_bytes((start + script.read_text()).replace("\n", newline).encode())
    assert warm.watched(script).finding["edit"]["after"] == "näme = 'é'; kept.append(loss.item())  # ü"
