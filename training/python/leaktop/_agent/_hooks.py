"""Tells the session of backward calls and optimizer steps, and keeps it out of torch's way.

torch.compile may trace the functions that torch calls. Each then stays out of the session, so that it adds no graph
break, and otherwise leaves its work to a `hook`, which cannot raise into the program.
"""

import signal
import threading
from collections.abc import Callable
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

from leaktop import _native, _state
from leaktop._agent import _compiled, _patches
from leaktop._agent._boundary import hook
from leaktop._agent._optimizers import optimizers, state_tensors
from leaktop._agent._uncompiled import never_compile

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
# A step cannot end within backward, where the graph is in use, so these wait for its end.
_stepped_in_backward: list[Optimizer] = []
_record = hook(optimizers.record)


def install() -> None:
    _thread.steps_seen = 0
    optimizers.restart()
    _patches.installed.callback(register_optimizer_step_pre_hook(_before_optimizer).remove)
    _patches.installed.callback(register_optimizer_step_post_hook(_after_optimizer).remove)
    _patches.wrap(torch.autograd, "_engine_run_backward", _run_backward)
    _patches.wrap(torch._C, "_swap_tensor_impl", _swap)
    # Each optimizer calls this as it is made or unpickled.
    _patches.wrap(Optimizer, "_patch_step_function", _optimizer_made)
    _compiled.install()


def remove() -> None:
    _patches.installed.close()
    _stepped_in_backward.clear()


@hook
def _show(*tensors: torch.Tensor) -> None:
    """Has the probe see tensors that were made out of its sight."""
    if session := _state.session:
        session.show(tensors)


def _optimizer_made(patch: Callable[[Optimizer], None], optimizer: Optimizer) -> None:
    patch(optimizer)
    if not is_compiling() and _state.session is not None:
        _record(optimizer)


def _before_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_compiling():
        optimizers.any_is_compiled = True
    elif (session := _state.session) and session.is_tracing():
        _optimizer_begins(optimizer, len(args) + len(kwargs) > 1)


@hook
def _optimizer_begins(optimizer: Optimizer, has_closure: bool) -> None:
    session = _state.session
    if session is None:
        return
    is_steady = (
        type(optimizer) in _IN_PLACE_OPTIMIZERS
        and not has_closure
        and not optimizer.defaults.get("differentiable")
        and not optimizer._optimizer_step_pre_hooks
        and not optimizer._optimizer_step_post_hooks
        and len(_global_optimizer_pre_hooks) + len(_global_optimizer_post_hooks) == 2
        and _thread.steps_seen >= _WATCHED_STEPS
        and not optimizers.has_sparse_state(optimizer)
    )
    if is_steady and session.begin_unwatched():
        _thread.unwatched_at = len(optimizer.state)


def _after_optimizer(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not is_compiling() and _state.session is not None:
        _optimizer_ended(optimizer)


@hook
def _optimizer_ended(optimizer: Optimizer) -> None:
    _thread.steps_seen += 1
    if _thread.unwatched_at is not None and _end_unwatched() != len(optimizer.state):
        _show(*state_tensors(optimizer))
    if torch._C._current_graph_task_id() == -1:
        _end_step(optimizer)
    else:
        _stepped_in_backward.append(optimizer)


def _end_step(optimizer: Optimizer) -> None:
    session = _state.session
    if session is None:
        return
    record = optimizers.record(optimizer)
    _compiled.optimizer_stepped(session, record.serial)
    record.last_step, is_interrupt_lost = session.optimizer_stepped(record.serial)
    # Python drops an interrupt that lands in a finalizer. A handler of the program's own has had its say.
    if is_interrupt_lost and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.raise_signal(signal.SIGINT)


def _end_unwatched() -> int | None:
    unwatched_at, _thread.unwatched_at = _thread.unwatched_at, None
    if unwatched_at is not None and (session := _state.session):
        session.end_unwatched()
    return unwatched_at


def _run_backward(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if is_compiling() or _state.session is None or torch._C._current_graph_task_id() != -1:
        return run(*args, **kwargs)
    # An optimizer step that raised never reached its second hook.
    if _thread.unwatched_at is not None:
        _backward_begins()
    try:
        gradients = run(*args, **kwargs)
    except BaseException as error:
        _backward_failed(args if isinstance(error, RuntimeError) else ())
        raise
    _backward_ended(args if kwargs.get("accumulate_grad") else ())
    return gradients


@hook
def _backward_begins() -> None:
    _end_unwatched()


@hook
def _backward_failed(args: tuple[Any, ...]) -> None:
    """The first and the fifth argument are the roots and the inputs. The engine refuses any that has no history."""
    if session := _state.session:
        session.backward_failed([end for group in args[:5:4] for end in group])


@hook
def _backward_ended(args: tuple[Any, ...]) -> None:
    root = args[0][0] if args and args[0] else None
    session, loss = _state.session, None
    if session is None:
        return
    if type(root) is torch.Tensor:
        if session.is_tracing():
            with torch._C.DisableTorchFunction():
                if type(root.grad_fn).__name__ == "CompiledFunctionBackward":
                    _show(root)
        # A copy that is captured would be made again with every replay.
        loss = None if _compiled.is_capturing() else root
    session.backward_ended(loss)
    while _stepped_in_backward:
        _end_step(_stepped_in_backward.pop(0))


def _swap(swap: Callable[..., None], first: torch.Tensor, second: torch.Tensor) -> None:
    """libtorch refuses to swap tensors that have weak references, as the probe's are."""
    _forget(first, second)
    try:
        _native.swap_tensors(swap, first, second)
    finally:
        _show(first, second)


@hook
def _forget(*tensors: torch.Tensor) -> None:
    if session := _state.session:
        session.forget_tensors(tensors)


for _wrapper in (_before_optimizer, _after_optimizer, _optimizer_made, _run_backward, _swap):
    never_compile(_wrapper)
