"""Starts and ends the watching of this process."""

import atexit
import os
import sys
import sysconfig
from pathlib import Path

import torch

from leaktop import _children, _ending, _hooks, _shim, _state, _workers
from leaktop._native import Session
from leaktop._optimizers import optimizers
from leaktop._searches import Searches

_is_embedded = False
_searches = Searches()
# A worker that is forked during a look at the heap must not go on tracing.
os.register_at_fork(after_in_child=_searches.close)


def attach_to_program() -> None:
    """Watches the whole of a program that `leaktop run` has started."""
    if "LEAKTOP_SOCKET" in os.environ and _state.session is None:
        _start(embedded=False)
        _ending.follow_spawned_target()
        atexit.register(_finish_program)


def start_embedded() -> None:
    """Starts the session of a `watch` block. It takes the place of the one that `leaktop run` gave the program."""
    if _state.session is not None and _is_embedded:
        raise RuntimeError("this process is already being watched; end that `with leaktop.watch()` block first")
    finish(None)
    _start(embedded=True)


def _start(embedded: bool) -> None:
    global _is_embedded
    package = Path(__file__).parent
    machinery = [Path(torch.__file__).parent, Path(sysconfig.get_path("stdlib")), *package.glob("*.py")]
    program = Path(sys.argv[0]).name if sys.argv and sys.argv[0] else "python"
    _state.session = Session(_shim.build(_shim.find_torch()), program, embedded, machinery, _searches, optimizers)
    _is_embedded = embedded
    _hooks.install()
    _children.install()
    _workers.install(machinery)


def finish(error: BaseException | None) -> str | None:
    """Ends the session, if there is one, and gives its report. `error` is what ended the program or the block."""
    return _finish(_ending.by(error))


def _finish(end: _ending.End) -> str | None:
    session, _state.session = _state.session, None
    if session is None:
        return None
    _hooks.remove()
    _searches.close()
    return session.finish(*end)


def _finish_program() -> None:
    try:
        _finish(_ending.of_program())
    except RuntimeError as error:
        print(f"leaktop: {error}", file=sys.stderr)
