"""The one boundary around leaktop's hooks, which turns a failure of ours into a warning."""

import functools
import signal
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

from leaktop import _state
from leaktop._agent._uncompiled import never_compile, set_eval_frame

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

# A hook that fails once will fail in every step.
_warned: set[str] = set()


def hook(function: Callable[_Args, _Result]) -> Callable[_Args, _Result | None]:
    """Makes a function give None where it would raise, and keeps torch.compile out of it.

    It must not call the function of the program's that it is a hook for, whose errors are the program's.
    """

    @functools.wraps(function)
    def run(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result | None:
        compiler = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        except RecursionError:
            # The program is at the limit of its stack, and there is no room to say so.
            return None
        except BaseException as error:
            if _interrupts_program(error):
                raise
            _warn(error)
            return None
        finally:
            set_eval_frame(compiler)

    never_compile(run)
    return run


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("leaktop.")


def _interrupts_program(error: BaseException) -> bool:
    """Whether a signal handler has raised it, or another thread has sent it. Either may land in any code."""
    is_panic = type(error).__module__ == "pyo3_runtime"
    if not isinstance(error, Exception):
        return not is_panic
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        if _is_handler(trace.tb_next, trace.tb_frame):
            return True
        trace = trace.tb_next
    # Our own code raises only Python's errors and torch's.
    return trace is not None and _is_ours(trace.tb_frame) and type(error).__module__ not in ("builtins", "torch")


def _is_handler(callee: TracebackType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts. One that has deleted its arguments is known by its code."""
    if _is_ours(callee.tb_frame):
        return False
    values = [*callee.tb_frame.f_locals.values()]
    arguments = values + [part for value in values if type(value) is tuple for part in value]
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = (getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers)
    return any(argument is caller for argument in arguments) or any(code is callee.tb_frame.f_code for code in codes)


def _warn(error: BaseException) -> None:
    """An error's text may quote the program's data, so only its type and its place go into the report."""
    frame, line = [each for each in traceback.walk_tb(error.__traceback__) if _is_ours(each[0])][-1]
    text = (
        f"a hook of leaktop's has failed, so steps or tensors may be missing. Training goes on. Please report it: "
        f"{type(error).__name__} in {frame.f_globals['__name__']}, line {line}."
    )
    if text not in _warned and (session := _state.session):
        _warned.add(text)
        session.warn(text)
