"""Reports what expressions evaluate to. `leaktop fix` calls it from a private copy of the user's source."""

import itertools
import json
import os
from typing import TypeVar

import torch
from torch.utils._pytree import tree_leaves

from leaktop._agent._boundary import hook

_Value = TypeVar("_Value")

# A longer container is a holder, and not something that one step keeps.
_MOST_ENTRIES = 1000
_reported: set[str] = set()


def see(index: int, value: _Value) -> _Value:
    _report(index, value)
    return value


@hook
def _report(index: int, value: object) -> None:
    with torch._C.DisableTorchFunction():
        line = json.dumps([index, _describe(value)]) + "\n"
    if line not in _reported:
        _reported.add(line)
        with open(os.environ["LEAKTOP_VALUES"], "a") as file:
            file.write(line)


def _describe(value: object) -> dict[str, object]:
    """The fields of the patch crate's `Value`."""
    entries: list[object] = [value]
    form = "tensor"
    if isinstance(value, tuple | list | dict):
        entries = list(itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ENTRIES))
        leaves = tree_leaves(entries if type(value) in (tuple, list, dict) else value)
        is_flat = type(value) in (tuple, list, dict) and _count_tensors(leaves) == _count_tensors(entries)
        form, entries = (type(value).__name__, entries) if is_flat else ("nested", leaves)
    tensors = [entry for entry in entries if isinstance(entry, torch.Tensor)]
    return {
        "form": form if tensors else "other",
        "is_mixed": len(tensors) < len(entries),
        "requires_grad": any(tensor.requires_grad for tensor in tensors),
        "is_scalar": bool(tensors) and all(tensor.dim() == 0 for tensor in tensors),
        "is_view": any(tensor._is_view() for tensor in tensors),
        "pins": any(map(_pins, tensors)),
    }


def _count_tensors(entries: list[object]) -> int:
    return sum(isinstance(entry, torch.Tensor) for entry in entries)


def _pins(tensor: torch.Tensor) -> bool:
    has_storage = torch._C._has_storage(tensor) and tensor.layout == torch.strided
    # Asking for the storage's size would give it a Python object, which the survey's run can afford.
    return has_storage and tensor.untyped_storage().nbytes() > tensor.numel() * tensor.element_size()
