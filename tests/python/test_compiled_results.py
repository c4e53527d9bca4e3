"""Compiled code's results are told from its inputs on every Python, however many references a call takes."""

from types import SimpleNamespace

import torch

from leaktop import _state
from leaktop._agent import _compiled


def test_an_input_that_compiled_code_returns_is_not_new(monkeypatch):
    shown, old = [], torch.ones(1)
    monkeypatch.setattr(_state, "session", SimpleNamespace(is_tracing=lambda: True, show_compiled=shown.extend))
    _compiled._run_graph(lambda: (torch.ones(1), None, old))
    assert [is_new for _, is_new in shown] == [True, False]
