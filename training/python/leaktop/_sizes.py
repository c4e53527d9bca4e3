"""Estimates the heap that a container's newest entries take, without running the program's code."""

import datetime
import gc
import sys
import types
from collections import deque
from typing import Any, Literal

import torch

from leaktop import _objects
from leaktop._objects import is_instance

Contents = Literal["Numbers", "Objects", "Opaque"]

_MOST_ENTRIES = 16
# Of the objects behind one entry, and behind all that are looked at.
_MOST_OBJECTS, _MOST_IN_ALL = 1500, 4000
# A longer string or array is more than a logged value.
_SHORT = 256
_CACHED_INTEGERS = range(-5, 257)
_SHARED = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType, type(None), bool, torch.dtype)
_VALUES = (int, float, complex, str, bytes, bytearray, range, datetime.date, datetime.timedelta, torch.device)
_CODE = (types.FunctionType, types.MethodType, types.FrameType, types.GeneratorType, torch.Tensor)
# The flag of the types whose references the collector can list, and the header that it gives their objects.
_HAS_GC, _GC_HEADER = 1 << 14, 16


def own_size(value: Any) -> int:
    """What the nearest native `__sizeof__` says."""
    methods = (type.__getattribute__(kind, "__dict__").get("__sizeof__") for kind in _objects.bases(type(value)))
    native = next(method for method in methods if type(method) is types.MethodDescriptorType)
    return int(native(value)) + (_GC_HEADER if _has_gc(value) else 0)


def _has_gc(value: object) -> bool:
    return bool(type.__getattribute__(type(value), "__flags__") & _HAS_GC)


def of_newest(container: object, added: int) -> tuple[int, Contents]:
    """The bytes of the last `added` entries, and what they are."""
    count = min(added, _MOST_ENTRIES)
    scale = _Scale()
    # What an older entry refers to as well, such as the model, is shared.
    scale.weigh([item for _, item in _objects.entries(container, count, count + 1)])
    scale.contents = "Numbers"
    sizes: list[int] = []
    for index in reversed(range(count)):
        if not sizes or len(scale.seen) < _MOST_IN_ALL:
            sizes.append(scale.weigh([item for _, item in _objects.entries(container, index, index + 1)]))
    slot = own_size(container) / max(1, _objects.length(container))
    return int((sum(sizes) / len(sizes) + slot) * added), scale.contents


class _Scale:
    def __init__(self) -> None:
        self.seen: dict[int, object] = {}
        self.contents: Contents = "Numbers"

    def weigh(self, objects: list[object]) -> int:
        """The bytes of these objects, and of all behind them that has not been weighed before."""
        pending, total, count = deque(objects), 0, 0
        while pending and count < _MOST_OBJECTS:
            value = pending.popleft()
            if (
                id(value) in self.seen
                or is_instance(value, _SHARED)
                or (type(value) is int and value in _CACHED_INTEGERS)
            ):
                continue
            self.seen[id(value)], count = value, count + 1
            size = own_size(value)
            total += size
            self._classify(value, size)
            pending.extend(_referents(value)[: _MOST_OBJECTS * 4])
        if pending:
            # The rest is no smaller than its numbers would be.
            self.contents, total = "Opaque", total + len(pending) * sys.getsizeof(0.0)
        return total

    def _classify(self, value: object, size: int) -> None:
        is_value = is_instance(value, _VALUES) or _objects.module_of(type(value)) == "numpy"
        if not is_value and not _has_gc(value):
            self.contents = "Opaque"
        elif self.contents == "Numbers" and (is_instance(value, _CODE) or (is_value and size > _SHORT)):
            self.contents = "Objects"


def _referents(value: Any) -> list[object]:
    if type(value) is types.FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if type(value) is types.FrameType:
        return [item for _, item in _objects.links(value)]
    return [value.base] if _objects.is_array(value) else gc.get_referents(value)
