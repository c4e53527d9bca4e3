"""Tells the session of backward calls and optimizer steps, and keeps it out of torch's way.

torch.compile may trace these functions. Each then stays out of the session, so that it adds no graph break.
"""

import functools
import signal
import threading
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
from leaktop._optimizers import optimizers
from leaktop._uncompiled import never_compile, uncompiled

# These write into state that they make once per parameter, so watching their operators would add nothing but time.
_IN_PLACE_OPTIMIZERS = frozenset(
    getattr(torch.optim, name)
    for name in ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "NAdam", "RAdam", "RMSprop")
)
# The first steps are watched all the same: they show which lines drive training, and what state there was before.
_WATCHED_STEPS = 4


class _Thread(threading.local):
    # How many parameters had state when an optimizer's unwatched step began on this thread.
    unwatched_at: int | None = None
    steps_seen = 0


_thread = _Thread()
_installed = ExitStack()
# A step cannot end within backward, where the graph is in use, so these wait for its end.
_stepped_in_backward: list[Optimizer] = []
_record = uncompiled(optimizers.record)


def install() -> None:
    _thread.steps_seen = 0
    optimizers.restart()
    _installed.callback(register_optimizer_step_pre_hook(_before_optimizer).remove)
    _installed.callback(register_optimizer_step_post_hook(_after_optimizer).remove)
    _wrap(torch.autograd, "_engine_run_backward", functools.partial(_run_backward, LossReader()))
    _wrap(torch._C, "_swap_tensor_impl", _swap)
    # Each optimizer calls this as it is made or unpickled.
    _wrap(Optimizer, "_patch_step_function", _optimizer_made)


def remove() -> None:
    _installed.close()
    _stepped_in_backward.clear()


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    def method(*args: Any) -> Any:
        return wrapper(original, *args)

    def unwrap() -> None:
        # If the program has wrapped it since, ours stays beneath, and does nothing without a session.
        if getattr(owner, name) is wrapped:
            setattr(owner, name, original)

    never_compile(method)
    wrapped = method if isinstance(owner, type) else functools.partial(wrapper, original)
    setattr(owner, name, wrapped)
    _installed.callback(unwrap)


def _show(tensor: torch.Tensor) -> None:
    """Has the probe see a tensor that was made out of its sight, unless a profiler would see that too."""
    if _state.session is not None and not _state.session.is_profiled():
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            # This operator returns the tensor itself.
            torch.Tensor.to(tensor, tensor.dtype)


def _optimizer_made(patch: Callable[[Optimizer], None], optimizer: Optimizer) -> None:
    patch(optimizer)
    if not is_compiling() and _state.session is not None:
        _record(optimizer)


def _before_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling():
        optimizers.any_is_compiled = True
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
    session = _state.session
    # Under a profiler, state that the step adds could not be shown to the probe afterwards.
    if is_steady and session is not None and not session.is_profiled() and session.begin_unwatched():
        _thread.unwatched_at = len(optimizer.state)


def _after_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling() or _state.session is None:
        return
    _thread.steps_seen += 1
    unwatched_at = _end_unwatched()
    if unwatched_at is not None and unwatched_at != len(optimizer.state):
        for state in optimizer.state.values():
            for value in state.values():
                if isinstance(value, torch.Tensor):
                    _show(value)
    if torch._C._current_graph_task_id() == -1:
        _end_step(optimizer)
    else:
        _stepped_in_backward.append(optimizer)


@uncompiled
def _end_step(optimizer: Optimizer) -> None:
    if _state.session is None:
        return
    record = optimizers.record(optimizer)
    record.last_step, is_interrupt_lost = _state.session.optimizer_stepped(record.serial)
    # Python drops an interrupt that lands in a finalizer. A handler of the program's own has had its say.
    if is_interrupt_lost and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.raise_signal(signal.SIGINT)


def _end_unwatched() -> int | None:
    unwatched_at, _thread.unwatched_at = _thread.unwatched_at, None
    if unwatched_at is not None and _state.session is not None:
        _state.session.end_unwatched()
    return unwatched_at


def _run_backward(losses: LossReader, run: Callable[..., Any], roots: Any, *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or _state.session is None or torch._C._current_graph_task_id() != -1:
        return run(roots, *args, **kwargs)
    # An optimizer step that raised never reached its second hook.
    _end_unwatched()
    try:
        gradients = run(roots, *args, **kwargs)
    except RuntimeError:
        _backward_failed([*roots, *(args[3] if len(args) > 3 else ())])
        raise
    _after_backward(losses, roots[0] if roots and kwargs.get("accumulate_grad") else None)
    return gradients


@uncompiled
def _backward_failed(ends: list[object]) -> None:
    """`ends` are the roots and inputs. The engine refuses any that has no history, before it runs a node."""
    if _state.session is not None:
        with torch._C.DisableTorchFunction():
            _state.session.backward_failed([end._cdata for end in ends if isinstance(end, torch.Tensor)])


@uncompiled
def _after_backward(losses: LossReader, root: object) -> None:
    session = _state.session
    if session is None:
        return
    if type(root) is torch.Tensor:
        with torch._C.DisableTorchFunction():
            if type(root.grad_fn).__name__ == "CompiledFunctionBackward":
                _show(root)
            loss = session.unrecorded(losses.read, root)
        if loss is not None:
            session.scalar("loss", loss)
    session.backward_ended()
    while _stepped_in_backward:
        _end_step(_stepped_in_backward.pop(0))


def _swap(swap: Callable[..., None], first: torch.Tensor, second: torch.Tensor) -> None:
    """libtorch refuses to swap tensors that have weak references, as the probe's are."""
    if _state.session is None:
        return swap(first, second)
    with torch._C.DisableTorchFunction():
        _state.session.forget_tensors([first._cdata, second._cdata])
    swap(first, second)
    _show(first)
    _show(second)


for _hook in (_before_optimizer, _after_optimizer, _optimizer_made, _end_unwatched, _run_backward, _swap, _show):
    never_compile(_hook)
