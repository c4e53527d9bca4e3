"""The source chooses between `leak` and `growing`, by what the code does and not by how it is written."""

import random
import re

import pytest

PROGRAM = """\
import collections, heapq, random
{setup}
def main():
    kept = {made}
    for step in range(100):
        learn(model(torch.randn(4, 8)).mean())
        new = torch.ones(999)
        {store}
main()
"""

BUFFER = """
class Buffer:
    def __init__(self): self.items, self.size = [], 500
    def __len__(self): return len(self.items)
    def add(self, item):
        {}
"""

OPTIONS = "import argparse; args = argparse.Namespace(trim='no')"

# The set-up, the holder's first value, the statement that stores, and the limit that the advice should give.
BOUNDED = {
    "tested": ("", "[]", "kept.append(new)\n        if len(kept) > 500: kept.pop(0)", 500),
    "sliced": ("", "[]", "kept = [*kept[-500:], new]", 500),
    "deleted": ("limit = 500", "[]", "kept.append(new); del kept[:-limit]", 500),
    "guarded": ("", "[]", "if len(kept) < 500: kept.append(new)", 500),
    "wrapped": ("", "{}", "kept[step % 500] = new", 500),
    "heap": ("", "[]", "heapq.heappush(kept, (step, new))\n        if len(kept) > 500: heapq.heappop(kept)", 500),
    "helper": ("def trim(them):\n    while len(them) > 500: del them[0]", "[]", "kept.append(new); trim(kept)", 500),
    "returns": (
        BUFFER.format("if len(self.items) >= self.size: return\n        self.items.append(item)"),
        "Buffer()",
        "kept.add(new)",
        500,
    ),
    "own-length": (
        BUFFER.format("self.items.append(item)\n        if len(self) > self.size: self.items.pop(0)"),
        "Buffer()",
        "kept.add(new)",
        None,
    ),
    "ring": ("", "[]", "if step >= 500: kept[step - 500] = new\n        else: kept.append(new)", None),
    "first-steps": ("", "[]", "if step < 500: kept.append(new)", None),
    "flushed": ("", "[]", "kept.append(new)\n        if step % 500 == 499 and len(kept) >= 16: kept.clear()", None),
    "switched-on": (OPTIONS, "[]", "kept.append(new)\n        if args.trim == 'no' and step > 500: kept.clear()", None),
    "flag": ("done = False", "[]", "done = step > 500; kept.append(new)\n        if done: kept.clear()", None),
    "cache": ("", "{}", "if step not in kept: kept[step] = new", None),
    "cleared": ("", "[]", "kept.append(new)\n        if step % 500 == 499: kept.clear()", None),
    "library": ("import window", "window.Window(500)", "kept.add(new)", 500),
}
PLAIN = {
    "list": ("", "[]", "kept.append(new)"),
    "logged": ("", "[]", "kept.append(new)\n        if len(kept) > 5: kept[-1].sum()"),
    "later-steps": ("", "[]", "if step > -1: kept.append(new)"),
    "switched-off": (OPTIONS, "[]", "kept.append(new)\n        if args.trim != 'no' and step > 500: kept.clear()"),
    "no-argument": ("", "[]", "kept.append(new)\n        if 'trim' in sys.argv[1:]: kept.clear()"),
    "passed": ("", "[]", "kept.extend([new, new])\n        if len(kept) == 21: kept.clear()"),
    "never-reset": (
        BUFFER.format("self.items.append(item)\n    def reset(self): self.items = []"),
        "Buffer()",
        "kept.add(new)",
    ),
    "cleared-at-the-end": ("", "[]", "kept.append(new)\n    kept.clear()"),
}

WINDOW = """\
class Window:
    def __init__(self, size): self.size, self.recent = size, []
    def add(self, value):
        self.recent.append(value)
        if len(self.recent) > self.size: self.recent.pop(0)
"""

MIRRORED = {"<": ">", ">": "<", ">=": "<=", "==": "=="}


def rewrite(source, rng):
    """Changes names, comments, dead code and the order of operands, and keeps each line's number."""
    main = rng.choice(["main", "train_epochs", "run_episode", "rollout", "reset"])
    name = rng.choice(["kept", "cache", "buffer", "history"])
    source = re.sub(r"\bkept\b", name, re.sub(r"\bmain\b", main, source))
    if rng.random() < 0.5:
        source = re.sub(r"(len\([\w.]+\)) (<|>=|>|==) ([\w.]+)", lambda m: f"{m[3]} {MIRRORED[m[2]]} {m[1]}", source)
    comments = ["", "", f"  # {name}.clear() each epoch", "  # maxlen=10, p.grad"]
    source = "".join(line + rng.choice(comments) + "\n" for line in source.splitlines())
    dead = [
        f"def unused({name}):\n    for _ in range(3): {name}.clear()\n",
        f"def other():\n    for _ in range(3):\n        {name} = []\n        {name}.pop()\n",
        f"if False:\n    while True: {name}.clear()\n",
    ]
    return source + "".join(rng.sample(dead, 2)), name


def answer(warm, source, name="kept"):
    library = warm.folder / "site-packages"
    library.mkdir(exist_ok=True)
    (library / "window.py").write_text(WINDOW)
    report = warm.watched(warm.write("import sys; sys.path.append('site-packages')\n" + source)).report
    [found] = report["findings"] + report["suspects"]
    holder = found["holder"].split()[0].replace(name, "kept")
    line = found["sites"][0]["line"]
    return (report["verdict"], found["kind"], line, holder, found["confirmed_step"]), found["advice"]


@pytest.mark.parametrize("buffer", BOUNDED)
def test_a_buffer_that_the_source_bounds_is_growing_while_it_fills(warm, buffer):
    setup, made, store, limit = BOUNDED[buffer]
    (verdict, *_), advice = answer(warm, PROGRAM.format(setup=setup, made=made, store=store))
    assert verdict == "growing"
    assert limit is None or f"full at {limit} entries" in advice, advice


@pytest.mark.parametrize("leak", PLAIN)
def test_code_that_bounds_nothing_leaves_it_a_leak(warm, leak):
    setup, made, store = PLAIN[leak]
    (verdict, *_, step), _ = answer(warm, PROGRAM.format(setup=setup, made=made, store=store))
    assert (verdict, step) == ("leak", 44)


@pytest.mark.parametrize("program", ["list", "never-reset", "tested", "guarded", "returns"])
def test_harmless_rewrites_leave_the_answer_as_it_is(warm, program):
    setup, made, store, *_ = (PLAIN | BOUNDED)[program]
    source = PROGRAM.format(setup=setup, made=made, store=store)
    rewritten = [answer(warm, *rewrite(source, random.Random(f"{program} {seed}")))[0] for seed in range(3)]
    assert rewritten == [answer(warm, source)[0]] * 3
