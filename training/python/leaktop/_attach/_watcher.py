"""Watches a job for as long as `leaktop attach` wants it, from a thread of its own, and then takes everything away."""

import atexit
import functools
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from leaktop import _native, _state
from leaktop._agent import _ending, _forks, _hooks, _session

_TICK_SECONDS, _POLL_SECONDS = 0.05, 0.002
_PATIENCE_SECONDS = 3.0

# A visit that is ending holds the next one up.
_visiting = threading.Lock()


def _forget_parents_visit() -> None:
    global _visiting
    _visiting = threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_visit)


def visit(shim: str, request: tuple[str, str], reply: Callable[[str], None]) -> None:
    """`reply` gets an empty text, or why the job cannot be watched."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not _visiting.acquire(timeout=_PATIENCE_SECONDS):
        return reply(_refusal() or "is being attached to already; try again")
    try:
        if refusal := _refusal():
            return reply(refusal)
        # The command waits for the thread of this name to go.
        with suppress(OSError):
            Path("/proc/thread-self/comm").write_text("leaktop-visit")
        _stay(Path(shim), request, reply)
    finally:
        _visiting.release()


def _refusal() -> str | None:
    if torch.utils.data.get_worker_info() is not None or "PoolWorker" in multiprocessing.current_process().name:
        return "is a worker of a data loader or a pool; attach to its parent"
    if not threading.main_thread().is_alive():
        return "is exiting"
    if _state.session is not None:
        return "is watched already, but has no socket here; give both the same LEAKTOP_RUNTIME_DIR"
    return None


def _stay(shim: Path, request: tuple[str, str], reply: Callable[[str], None]) -> None:
    ending = threading.Lock()

    def end_with_job(end: _ending.End | None = None) -> None:
        # A fork has no session, and may have got the lock while it was held.
        if _state.session is session:
            with ending:
                _session.finish_or_say(end or _ending.of_program())

    session = _session.start_visit(shim, request, _beside_foreign_hooks(own=0))
    atexit.register(end_with_job)
    if multiprocessing.parent_process():
        _forks.finish_before_exit(end_with_job)
    reply("")
    while _state.session is session and not session.is_deserted():
        time.sleep(_TICK_SECONDS)
    with _beside_foreign_hooks(own=1), ending:
        if _state.session is session:
            _hooks.remove()
    # What a hook has begun is left to end, unless it is a backward pass that takes long.
    _await_all_threads_out_of("leaktop.")
    with ending:
        if _state.session is session:
            _session.finish(None)
    atexit.unregister(end_with_job)


def _await_all_threads_out_of(module: str, patience: float = _PATIENCE_SECONDS) -> None:
    """Waits until each of the threads that are in the module has been seen outside it."""

    def inside() -> set[int]:
        return set(_native.threads_inside(module))

    deadline, awaited = time.monotonic() + patience, inside()
    while awaited and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        awaited &= inside()


@contextmanager
def _beside_foreign_hooks(own: int) -> Iterator[None]:
    """An optimizer would raise if its table of hooks changed between two of them.

    So inside this block, optimizers go through copies of the tables. It begins when no step has an original any more.
    """
    tables = _global_optimizer_pre_hooks, _global_optimizer_post_hooks
    for table in tables:
        # An OrderedDict's own attribute hides its method.
        vars(table)["values"] = functools.partial(list, table.values())
    try:
        if any(len(table) > own for table in tables):
            _await_all_threads_out_of("torch.optim.optimizer", patience=math.inf)
        yield
    finally:
        for table in tables:
            del vars(table)["values"]
