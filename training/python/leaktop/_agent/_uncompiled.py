"""Keeps torch.compile away from leaktop's own code, which may run beneath a compiled function."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

# torch.compiler.disable would import the whole compiler.
set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


def uncompiled(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    @functools.wraps(function)
    def run(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        compiler = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(compiler)

    never_compile(run)
    return run


def never_compile(function: Callable[..., object]) -> None:
    """Has the compiler pass over this function's frames. It may still trace the function from a caller."""
    frames = torch._C._dynamo.eval_frame
    # Before torch 2.7.
    if not hasattr(frames, "set_code_exec_strategy"):
        return vars(frames)["skip_code"](function.__code__)  # type: ignore[no-any-return]
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    )
