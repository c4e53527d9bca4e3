"""Finds, explains and stops memory leaks in PyTorch training.

`leaktop run train.py` needs none of this. It is for programs that want to mark their own steps, and for tests.
When nothing is watching, `step`, `scope` and `scalar` do nothing.
"""

from leaktop._api import Run, scalar, scope, step, watch

__all__ = ["Run", "scalar", "scope", "step", "watch"]
