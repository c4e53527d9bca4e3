"""Tells the session of backward calls and optimizer steps, and keeps it out of torch's way.

torch.compile may trace these functions. Each then stays out of the session, so that it adds no graph break.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from leaktop import _state
from leaktop._loss import LossReader
from leaktop._uncompiled import never_compile, uncompiled

# These write into state that they make once per parameter, so watching their operators would add nothing but time.
_IN_PLACE_OPTIMIZERS = frozenset(
    getattr(torch.optim, name)
    for name in ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "NAdam", "RAdam", "RMSprop")
)
# The first steps are watched all the same: they show which lines drive training, and what state there was before.
_WATCHED_STEPS = 4


class _Thread(threading.local):
    # How many parameters had state when this thread was silenced for an optimizer's step.
    silenced_at: int | None = None
    steps_seen = 0


_thread = _Thread()
_installed = ExitStack()
# An address would not tell optimizers apart: a new one often gets that of an old one.
_serials: dict[int, int] = {}
_next_serial = itertools.count()


def install() -> None:
    _thread.steps_seen = 0
    _installed.callback(register_optimizer_step_pre_hook(_before_optimizer).remove)
    _installed.callback(register_optimizer_step_post_hook(_after_optimizer).remove)
    _wrap(torch.autograd, "_engine_run_backward", functools.partial(_run_backward, LossReader()))
    _wrap(torch._C, "_swap_tensor_impl", _swap)


def remove() -> None:
    _installed.close()


def _wrap(module: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(module, name)
    setattr(module, name, functools.partial(wrapper, original))
    _installed.callback(setattr, module, name, original)


def _show(tensor: torch.Tensor) -> None:
    """Has the probe see a tensor that was made out of its sight. This operator returns the tensor itself."""
    tensor.to(tensor.dtype)


def _before_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling():
        _state.has_compiled_optimizer = True
        return
    is_steady = (
        type(optimizer) in _IN_PLACE_OPTIMIZERS
        and len(args) + len(kwargs) == 1
        and not optimizer.defaults.get("differentiable")
        and not optimizer._optimizer_step_pre_hooks
        and not optimizer._optimizer_step_post_hooks
        and len(_global_optimizer_pre_hooks) + len(_global_optimizer_post_hooks) == 2
        and _thread.steps_seen >= _WATCHED_STEPS
    )
    if is_steady and _state.session is not None and _state.session.silence_thread(True):
        _thread.silenced_at = len(optimizer.state)


def _after_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling() or _state.session is None:
        return
    _thread.steps_seen += 1
    silenced_at = _end_silence()
    if silenced_at is not None and silenced_at != len(optimizer.state):
        for state in optimizer.state.values():
            for value in state.values():
                if isinstance(value, torch.Tensor):
                    _show(value)
    _end_step(optimizer)


@uncompiled
def _end_step(optimizer: Optimizer) -> None:
    address = id(optimizer)
    if address not in _serials:
        _serials[address] = next(_next_serial)
        weakref.finalize(optimizer, _serials.pop, address).atexit = False
    if _state.session is not None:
        _state.session.optimizer_stepped(_serials[address])


def _end_silence() -> int | None:
    silenced_at, _thread.silenced_at = _thread.silenced_at, None
    if silenced_at is not None and _state.session is not None:
        _state.session.silence_thread(False)
    return silenced_at


def _run_backward(losses: LossReader, run: Callable[..., Any], roots: Any, *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or _state.session is None or torch._C._current_graph_task_id() != -1:
        return run(roots, *args, **kwargs)
    # An optimizer step that raised never reached its second hook.
    _end_silence()
    gradients = run(roots, *args, **kwargs)
    _after_backward(losses, roots[0] if roots and kwargs.get("accumulate_grad") else None)
    return gradients


@uncompiled
def _after_backward(losses: LossReader, root: object) -> None:
    session = _state.session
    if session is None:
        return
    if type(root) is torch.Tensor:
        if type(root.grad_fn).__name__ == "CompiledFunctionBackward":
            _show(root)
        loss = losses.read(root)
        if loss is not None:
            session.scalar("loss", loss)
    session.backward_ended()


def _swap(swap: Callable[..., None], first: torch.Tensor, second: torch.Tensor) -> None:
    """libtorch refuses to swap tensors that have weak references, as the probe's are."""
    if _state.session is None:
        return swap(first, second)
    _state.session.forget_tensors([first._cdata, second._cdata])
    swap(first, second)
    _show(first)
    _show(second)


for _hook in (_before_optimizer, _after_optimizer, _end_silence, _run_backward, _swap, _show):
    never_compile(_hook)
