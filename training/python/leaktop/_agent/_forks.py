"""Watches a fork of the watched process once it starts to train. Any other fork, such as a worker, is left alone."""

import atexit
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.optim import Optimizer

from leaktop import _native, _state
from leaktop._agent import _ending, _hooks, _patches
from leaktop._agent._uncompiled import never_compile, uncompiled

# The process whose sessions have used the native module.
_user: int | None = None


def before_session() -> None:
    """In a fork, sheds what is left of the parent's sessions."""
    global _user
    _state.wake = None
    if _user not in (None, os.getpid()):
        _hooks.remove()
        _renew_native_module()
    _user = os.getpid()


def await_training(start: Callable[[], object], finish: Callable[[_ending.End], object]) -> None:
    """Call it in a new fork."""

    @uncompiled
    def wake() -> None:
        if _state.wake is None or torch.utils.data.get_worker_info() is not None:
            return
        try:
            start()
        except Exception as error:
            print(f"leaktop: the forked process {os.getpid()} runs unwatched: {error}", file=sys.stderr)
            return
        finish_before_exit(finish)
        atexit.register(lambda: finish(_ending.of_program()))

    def run_and_wake(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        if not is_compiling() and torch._C._current_graph_task_id() == -1:
            wake()
        return result

    never_compile(run_and_wake)
    _state.wake = wake
    _ending.follow_target()
    _patches.wrap(Optimizer, "_patch_step_function", run_and_wake)
    _patches.wrap(torch.autograd, "_engine_run_backward", run_and_wake)


def finish_before_exit(finish: Callable[[_ending.End], object]) -> None:
    """A fork leaves by `os._exit`, which runs no exit handlers."""

    def finish_and_exit(leave: Callable[[int], None], status: int) -> None:
        try:
            finish(_ending.of_exit(status))
        finally:
            leave(status)

    _patches.wrap(os, "_exit", finish_and_exit)


def _renew_native_module() -> None:
    """Loads a second copy, and puts it in place of the first, whose locks the parent's threads may have held."""
    # conda's Python has no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"leaktop", 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory")
    with open(descriptor, "wb") as copy:
        copy.write(Path(_native.__file__).read_bytes())
        copy.flush()
        # The loader knows a library by its path, so a fork of this fork needs another.
        loader = importlib.machinery.ExtensionFileLoader(_native.__name__, f"/proc/{os.getpid()}/fd/{copy.fileno()}")
        module = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
        )
        loader.exec_module(module)
    vars(_native).update({name: value for name, value in vars(module).items() if not name.startswith("__")})
