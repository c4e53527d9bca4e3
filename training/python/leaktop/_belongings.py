"""Says which storages are a model's parameters, their gradients and their optimizer state.

The native module calls this, on a thread of its own, when a census is labelled. It runs none of the program's code.
"""

from collections.abc import Iterator
from typing import Any

import torch

from leaktop import _objects, _state
from leaktop._optimizers import optimizers
from leaktop._searches import _unnoticed

# The addresses of storages, each with the number of its module.
Storages = list[tuple[int, int]]

# How many tensors of a parameter's size each kind of optimizer keeps, and the options that add one.
_STATE = {
    torch.optim.Adam: (2, ("amsgrad",)),
    torch.optim.AdamW: (2, ("amsgrad",)),
    torch.optim.Adamax: (2, ()),
    torch.optim.NAdam: (2, ()),
    torch.optim.RAdam: (2, ()),
    torch.optim.Adadelta: (2, ()),
    torch.optim.RMSprop: (1, ("momentum", "centered")),
    torch.optim.SGD: (0, ("momentum",)),
}


def find(modules: list[tuple[torch.nn.Module, int]]) -> tuple[tuple[Storages, Storages, Storages], int]:
    """The storages in each of the three roles, and the bytes of state that optimizers have yet to make."""
    with _unnoticed():
        parameters = {
            id(parameter): (parameter, number)
            for module, number in modules
            for parameter in _values(_attributes(module).get("_parameters"))
            if issubclass(type(parameter), torch.Tensor)
        }
        state: Storages = []
        to_come = 0
        for record in list(optimizers.live.values()):
            optimizer = record.optimizer()
            attributes = _attributes(optimizer) if optimizer is not None else {}
            states = attributes.get("state")
            made = {id(key): kept for key, kept in list(dict.items(states))} if isinstance(states, dict) else {}
            always, options = _STATE.get(type(optimizer), (0, ()))
            for group in attributes.get("param_groups", ()):
                for parameter in group["params"]:
                    _, number = parameters.setdefault(id(parameter), (parameter, 0))
                    kept = [part for value in _values(made.get(id(parameter))) for part in _parts(value)]
                    state += _storages(kept, number)
                    if not kept and parameter.requires_grad:
                        copies = always + sum(bool(group.get(option)) for option in options)
                        to_come += copies * sum(part.nbytes for part in _parts(parameter))
        weights: Storages = []
        gradients: Storages = []
        for parameter, number in parameters.values():
            weights += _storages(list(_parts(parameter)), number)
            gradients += _storages(list(_parts(_objects.gradient(parameter) if parameter.is_leaf else None)), number)
        return (weights, gradients, state), to_come


def failed(error: BaseException) -> None:
    if session := _state.session:
        session.warn(f"the peak's roles may be incomplete, and training goes on: {error!r}")


def _attributes(value: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return attributes


def _values(table: Any) -> list[Any]:
    return list(dict.values(table)) if issubclass(type(table), dict) else []


def _parts(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    """The plain tensors that have a tensor's data. A wrapper such as DTensor has them as attributes."""
    if not issubclass(type(value), torch.Tensor):
        return
    if not torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python):
        yield from [value] if torch._C._has_storage(value) else []
    elif depth:
        for attribute in [*_values(_attributes(value)), *_slots(value)]:
            yield from _parts(attribute, depth - 1)


def _slots(value: object) -> list[object]:
    names = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    return [getattr(value, name, None) for name in names]


def _storages(tensors: list[torch.Tensor], number: int) -> Storages:
    return [(torch._C._storage_address(tensor), number) for tensor in tensors]  # type: ignore[attr-defined]
