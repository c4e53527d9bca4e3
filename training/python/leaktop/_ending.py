"""Says how a program, or a `watch` block, has ended."""

import functools
import sys
from multiprocessing.process import BaseProcess
from typing import NamedTuple


class End(NamedTuple):
    # As the report spells it.
    ended: str
    reason: str | None


_of_target: End | None = None


def by(error: BaseException | None) -> End:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return End("finished", None)
    if isinstance(error, KeyboardInterrupt):
        return End("stopped", str(error) or "It was interrupted.")
    return End("failed", f"{type(error).__name__}: {error}")


def of_program() -> End:
    """Call it at exit."""
    # Python leaves an uncaught exception here. So do pytest and the prompt, for ones that they have caught.
    trace = getattr(sys, "last_traceback", None)
    is_uncaught = trace is not None and trace.tb_frame.f_back is None and not hasattr(sys, "ps1")
    return _of_target or by(getattr(sys, "last_value", None) if is_uncaught else None)


def of_exit(status: int) -> End:
    """Call it ahead of `os._exit`."""
    return (_of_target or End("failed", f"it exited with code {status}")) if status else by(None)


def follow_target() -> None:
    """In a process that multiprocessing starts, notes the target's error, which never reaches the interpreter."""
    run = BaseProcess.run

    @functools.wraps(run)
    def run_and_note(process: BaseProcess) -> None:
        global _of_target
        try:
            run(process)
        except BaseException as error:
            # torch's spawn catches the error, sends it to the parent, and exits.
            is_exit_for_error = isinstance(error, SystemExit) and error.code and error.__context__
            _of_target = by(error.__context__ if is_exit_for_error else error)
            raise

    BaseProcess.run = run_and_note  # type: ignore[method-assign, assignment]
