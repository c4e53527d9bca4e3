"""Starts and ends the watching of this process."""

import atexit
import os
import sys
import sysconfig
from pathlib import Path

import torch

from leaktop import _hooks, _shim, _state
from leaktop._native import Session
from leaktop._searches import Searches

_is_embedded = False
_searches = Searches()


def attach_to_program() -> None:
    """Watches the whole of a program that `leaktop run` has started."""
    if "LEAKTOP_SOCKET" in os.environ and _state.session is None:
        _start(embedded=False)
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
    _state.session = Session(_shim.build(_shim.find_torch()), program, embedded, machinery, _searches)
    _is_embedded = embedded
    _hooks.install()


def finish(error: BaseException | None) -> str | None:
    """Ends the session, if there is one, and gives its report. `error` is what ended the program or the block."""
    session, _state.session = _state.session, None
    if session is None:
        return None
    _hooks.remove()
    _searches.close()
    session.silence_thread(False)
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return session.finish("finished", None)
    if isinstance(error, KeyboardInterrupt):
        return session.finish("stopped", str(error) or "It was interrupted.")
    return session.finish("failed", f"{type(error).__name__}: {error}")


def _finish_program() -> None:
    try:
        # Python leaves an uncaught exception here, whatever hook has printed it.
        finish(getattr(sys, "last_value", None))
    except RuntimeError as error:
        print(f"leaktop: {error}", file=sys.stderr)
