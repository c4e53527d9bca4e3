"""Finds, explains and stops memory leaks in PyTorch training.

`leaktop run train.py` needs none of this. It is for programs that want to mark their own steps, for tests, and with
`%load_ext leaktop` for notebooks. When nothing is watching, `step`, `scope`, `scalar` and `fix` do nothing.

The package may be imported before pytest is, which would warn of that without this word: PYTEST_DONT_REWRITE.
"""

from typing import Any

from leaktop._api import fix, latest, scalar, scope, step, watch
from leaktop._run import Run

__all__ = ["Run", "fix", "latest", "scalar", "scope", "step", "watch"]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext leaktop` calls this."""
    from leaktop._notebook import _magics

    _magics.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    """`%unload_ext leaktop` calls this."""
    from leaktop._notebook import _magics

    _magics.unload()
