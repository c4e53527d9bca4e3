"""Says how a program, or a `watch` block, has ended.

An error's text may hold tokens or data, so a report gets only its type and its place. The text goes no further than the
native module, which reads an allocator's figures from it.
"""

import dis
import errno
import functools
import re
import signal
import sys
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import Literal, NamedTuple

_LONGEST_TEXT = 1 << 14
_MOST_ERRORS = 64
_RAISE = dis.opmap["RAISE_VARARGS"]
_KILLED_WORKER = re.compile(r"DataLoader worker \(pid \d+\) is killed by signal: Killed")


class Error(NamedTuple):
    """The fatal error, or one that it was raised from."""

    kind: Literal[
        "torch-out-of-memory", "other-out-of-memory", "host-memory", "killed-child", "handled-refusal", "other"
    ]
    # Native code made it, and not a `raise` statement.
    is_native: bool
    text: str


class End(NamedTuple):
    # As the report spells it.
    ended: str
    reason: str | None
    # The fatal error's traceback, innermost last.
    lines: tuple[tuple[str, int], ...] = ()
    errors: tuple[Error, ...] = ()


_of_target: End | None = None


def by(error: BaseException | None) -> End:
    """It never raises, whatever the error's class overrides."""
    if error is None:
        return End("finished", None)
    name = encodable(vars(type)["__name__"].__get__(type(error)))
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            return _with_code(error.code or 0)
        if isinstance(error, KeyboardInterrupt):
            # One that was never raised is how leaktop's own code gives its reason for stopping.
            return End("stopped", (error.__traceback__ is None and _text(error)) or "It was interrupted.")
        lines = [(encodable(entry.tb_frame.f_code.co_filename), entry.tb_lineno or 0) for entry in _entries(error)]
        return End("failed", name, tuple(lines), (*map(_describe, _with_causes(error)), *_handled_refusals(error)))
    except BaseException:
        return End("failed", name)


def _with_code(code: int) -> End:
    return End("failed", f"it exited with code {int(code)}") if code else End("finished", None)


def encodable(text: str) -> str:
    """Text that was decoded from bytes may have lone surrogates, which UTF-8 cannot encode."""
    return str.encode(text, errors="replace").decode()


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _with_causes(fatal: BaseException) -> list[BaseException]:
    """An error that was merely being handled is no cause, since the program had caught it."""
    errors = [fatal]
    for error in errors:
        is_group = "BaseExceptionGroup" in _class_names(error)
        for cause in (error.__cause__, *(error.exceptions if is_group else ())):  # type: ignore[attr-defined]
            if cause is not None and len(errors) < _MOST_ERRORS and not any(cause is known for known in errors):
                errors.append(cause)
    return errors


def _handled_refusals(fatal: BaseException) -> list[Error]:
    """Says whether the program tried again while it was still handling a refusal."""
    handled = fatal.__context__
    if handled is None or handled is fatal.__cause__:
        return []
    kind, _, text = _describe(handled)
    is_refusal = kind in ("torch-out-of-memory", "host-memory") or "DefaultCPUAllocator: can't allocate" in text
    return [Error("handled-refusal", False, "")] if is_refusal else []


def _class_names(error: BaseException) -> set[str]:
    return {base.__name__ for base in type(error).__mro__}


def _describe(error: BaseException) -> Error:
    # The innermost entry stays the same when an error is caught and raised again.
    entries = list(_entries(error))
    instruction = entries[-1].tb_frame.f_code.co_code[entries[-1].tb_lasti :][:1] if entries else bytes([_RAISE])
    is_native, text, names = _RAISE not in instruction, _text(error), _class_names(error)
    if isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
        return Error("torch-out-of-memory", is_native, text)
    if "OutOfMemoryError" in names:
        return Error("other-out-of-memory", is_native, text)
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return Error("host-memory", is_native, text)
    is_killed = (
        (is_native and _KILLED_WORKER.match(text))
        or ("CalledProcessError" in names and vars(error).get("returncode") in (-signal.SIGKILL, 128 + signal.SIGKILL))
        or ("ProcessExitedException" in names and vars(error).get("signal_name") == "SIGKILL")
    )
    return Error("killed-child" if is_killed else "other", is_native, text)


def _text(error: BaseException) -> str:
    """The program's own `__str__` is not run. numpy's is, since only that gives the size of the request."""
    is_numpys = isinstance(error, MemoryError) and type(error).__module__.startswith("numpy.")
    text = str(error) if is_numpys else next(iter(error.args), "")
    return encodable(text[:_LONGEST_TEXT]) if type(text) is str else ""


def of_program() -> End:
    """Call it at exit."""
    # Python leaves an uncaught exception here. So do pytest and the prompt, for ones that they have caught.
    trace, error = getattr(sys, "last_traceback", None), getattr(sys, "last_value", None)
    is_uncaught = isinstance(trace, TracebackType) and trace.tb_frame.f_back is None and not hasattr(sys, "ps1")
    return _of_target or by(error if is_uncaught else None)


def of_exit(status: int) -> End:
    """Call it ahead of `os._exit`."""
    return (_of_target or _with_code(status)) if status else by(None)


def follow_target() -> None:
    """In a process that multiprocessing starts, notes the target's error, which never reaches the interpreter."""
    run = BaseProcess.run

    @functools.wraps(run)
    def run_and_note(process: BaseProcess) -> None:
        global _of_target
        try:
            run(process)
        except BaseException as error:
            _of_target = by(error)
            # torch's spawn catches the error, sends it to the parent, and exits.
            if type(error) is SystemExit and _of_target.ended == "failed" and error.__context__ is not None:
                _of_target = by(error.__context__)
            raise

    BaseProcess.run = run_and_note  # type: ignore[method-assign, assignment]
