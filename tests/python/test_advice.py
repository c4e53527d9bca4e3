"""Advice says only what the run supports, so that following it does not break the program."""

import re

import pytest

TRAIN = """
def train():
    learn(loss := model(torch.randn(4, 8)).mean())
    return loss
"""

# Each program, with what its advice must say and what it must not.
PROGRAMS = {
    "tensors that are needed as tensors": (
        "kept = []\nfor _ in range(100): kept.append(train())\nprint((sum(kept) / 100).exp())",
        r"\.detach\(\)",
        r"item|no_grad\(\)",
    ),
    "data that is read at the end": (
        "kept = []\nfor _ in range(100): train(); kept.append(torch.ones(999))\nprint(max(kept, key=sum))",
        "reads `kept` later",
        "clear|latest",
    ),
    "a line that only stores": (
        "kept = []\nfor _ in range(100):\n    train()\n    out = model(torch.ones(8))\n    kept.append(out)",
        r"run train.py:22 under",
        r"train.py:23",
    ),
    "a sweep": (
        "kept = []\nfor _ in range(100): train(); kept.append(nn.Linear(64, 64))",
        "no longer needed",
        "once, before",
    ),
    "a cache of derivatives": (
        """
        known = {}
        def derivative(y, x):
            if y not in known:
                known[y] = torch.autograd.grad(y.sum(), x, create_graph=True)[0]
            return known[y]
        for _ in range(100):
            x = torch.randn(4, 8, requires_grad=True)
            learn(derivative(model(x).tanh(), x).square().mean())
        """,
        "Drop the entries",
        r"Keep tensor\.detach",
    ),
    "fast weights": (
        """
        fast = torch.ones(8, requires_grad=True)
        for _ in range(400):
            fast = fast - 0.01 * torch.autograd.grad(fast.square().sum(), fast)[0]
        """,
        r"\.detach\(\)\.requires_grad_\(\)",
        "item",
    ),
    "a hook's cycle": (
        """
        class Strategy:
            def __init__(self, x):
                self.labels, self.cache = x.clone(), model(x).tanh()
                self.cache.grad_fn.register_hook(self.forget)
            def forget(self, *gradients):
                self.cache = None
        for _ in range(100):
            train()
            Strategy(torch.randn(256, 8))
        """,
        "weakref",
        r"\.detach",
    ),
    "a view's cycle": (
        "for _ in range(100):\n    train()\n    base = torch.randn(400)\n    base.part = base[...]",
        r"\.clone\(\) of the view in `\.part`",
        "item",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_change_fits_the_program(warm, name):
    source, says, never_says = PROGRAMS[name]
    report = warm.watched(warm.write(source, prelude=warm.PRELUDE + TRAIN)).report
    [finding] = report["findings"] + report["suspects"]
    change = finding["advice"] + (finding["edit"] or {"after": ""})["after"]
    assert re.search(says, change) and not re.search(never_says, change), change
