"""Tells the session of outermost module calls where light mode sees no operator, and nothing else ends a step."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.compiler import is_compiling

from leaktop import _patches, _state
from leaktop._uncompiled import never_compile


class _Thread(threading.local):
    is_in_call = False


_thread = _Thread()
_wrapped = ExitStack()


def listen(on: bool) -> bool:
    """Gives whether it now listens. It does not once anything is compiled, since that would be compiled again."""
    _wrapped.close()
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    if not on or counters.get("frames") or counters.get("stats"):
        return False
    _patches.wrap(torch.nn.Module, "__call__", _call, until=_wrapped)
    return True


def failed(error: BaseException) -> None:
    if session := _state.session:
        session.warn(f"light mode cannot find this program's steps, so it traces them all: {error!r}")


def _call(call: Callable[..., Any], module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or _thread.is_in_call or (session := _state.session) is None:
        return call(module, *args, **kwargs)
    session.module_called(id(module), torch.is_grad_enabled())
    _thread.is_in_call = True
    try:
        return call(module, *args, **kwargs)
    finally:
        _thread.is_in_call = False


never_compile(_call)
