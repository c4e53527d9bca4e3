"""Measures the tensors that a notebook keeps behind the user's back: in `Out`, in `_`, and in the last traceback."""

import gc
import inspect
import sys
import time
import traceback
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from leaktop import _cells, _native, _objects, _roots
from leaktop._objects import is_instance

_SECONDS_PER_WALK = 0.1
_MOST_ENTRIES = 20_000
_LEAST_BYTES = 1 << 20
_MOST_NAMED = 3
_OF_LAST_ERROR = ("last_exc", "last_type", "last_value", "last_traceback")
_TRACEBACK = "the last traceback"
_CODE = (type, types.FunctionType, types.MethodType, types.FrameType)
_NODE = torch._C._FunctionBase


class _Storages:
    """Finds the storages behind one group of objects after another, each storage once."""

    def __init__(self, never: Iterable[object]) -> None:
        self._seen = {id(value): value for value in never}
        self._found: set[int] = set()
        self.is_complete = True

    def bytes_behind(self, values: Iterable[object], deadline: float) -> int:
        pending, total = deque(values), 0
        while pending and time.thread_time() < deadline:
            value: Any = pending.popleft()
            if id(value) in self._seen or _objects.is_leaf(value) or is_instance(value, _CODE):
                continue
            self._seen[id(value)] = value
            if is_instance(value, torch.Tensor):
                total += self._bytes_of(value)
                pending.append(_objects.gradient(value) if value.is_leaf else value.grad_fn)
            elif is_instance(value, _NODE) or _objects.name_of(type(value)) in vars(torch._C._functions):
                pending.extend(_saved(value))
                pending.extend(node for node, _ in value.next_functions)
            else:
                self.is_complete &= _objects.length(value) <= _MOST_ENTRIES
                entries = _objects.entries(value, 0, _MOST_ENTRIES) if _objects.length(value) else []
                pending.extend(item for _, item in _objects.links(value) + entries)
        self.is_complete &= not pending
        return total

    def _bytes_of(self, tensor: torch.Tensor) -> int:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
            return 0
        storage = tensor.untyped_storage()
        is_new = storage._cdata not in self._found
        self._found.add(storage._cdata)
        return storage.nbytes() if is_new else 0


def _saved(node: object) -> Iterator[object]:
    """The raw form, since unpacking would run the program's hooks. Older torches do not show its data."""
    for name in dir(type(node)):
        if name.startswith("_raw_saved_"):
            with suppress(RuntimeError):
                saved = getattr(node, name)
                yield from (getattr(each, "data", None) for each in (saved if type(saved) is tuple else [saved]))


def _variables_of(error: BaseException | None) -> Iterator[object]:
    """Those of the calls that the error has ended, and of the errors behind it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            is_shells = str(frame.f_globals.get("__name__")).startswith("IPython.")
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED and not is_shells:
                yield from (value for _, value in _objects.links(frame))
        error = error.__cause__ or error.__context__


class Leftovers:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        # The bytes that were last told of.
        self._told = {"results": 0, _TRACEBACK: 0}

    def _holders(self) -> dict[str, list[object]]:
        variables = self._shell.user_ns
        results = dict(variables.get("_oh", {}))
        recent = {id(variables.get(name)): name for name in ("___", "__", "_") if name in self._shell.user_ns_hidden}
        holders: dict[str, list[object]] = {}
        for number, value in reversed(results.items()):
            alias = recent.pop(id(value), None)
            holders[f"Out[{number}]" + (f" (also {alias})" if alias else "")] = [value]
        holders.update({name: [variables.get(name)] for name in recent.values()})
        return holders | {_TRACEBACK: list(_variables_of(getattr(sys, "last_value", None)))}

    def _is_own(self, name: str, value: object) -> bool:
        hidden = self._shell.user_ns_hidden
        return not (name in hidden and hidden[name] is value) and not _cells.is_alias(name)

    def _measure(self) -> tuple[dict[str, int], bool]:
        """The bytes that each keeps and no variable does, and whether all variables were seen."""
        never = [self._shell, *map(_roots.namespace, _roots.modules())]
        holders = self._holders()

        def sizes(storages: _Storages) -> dict[str, int]:
            deadline = time.thread_time() + _SECONDS_PER_WALK
            return {name: storages.bytes_behind(values, deadline) for name, values in holders.items()}

        with torch._C.DisableTorchFunction():
            if sum(sizes(_Storages(never)).values()) < _LEAST_BYTES:
                return {}, True
            storages = _Storages(never)
            own = [value for name, value in self._shell.user_ns.copy().items() if self._is_own(name, value)]
            storages.bytes_behind(own, time.thread_time() + _SECONDS_PER_WALK)
            is_exact = storages.is_complete
            return sizes(storages), is_exact

    def describe(self, only_news: bool = False) -> list[str]:
        sizes, is_exact = self._measure()
        in_traceback = sizes.pop(_TRACEBACK, 0)
        largest = sorted(filter(sizes.__getitem__, sizes), key=sizes.__getitem__, reverse=True)
        others = [f"{len(largest) - _MOST_NAMED} more"] if len(largest) > _MOST_NAMED else []
        results = ", ".join(largest[:_MOST_NAMED] + others)
        lines = []
        for topic, name, size in (("results", results, sum(sizes.values())), (_TRACEBACK, _TRACEBACK, in_traceback)):
            told = self._told[topic] = min(self._told[topic], size)
            if size >= _LEAST_BYTES and not (only_news and size < 2 * told):
                self._told[topic] = size
                amount = ("" if is_exact else "up to ") + _native.format_bytes(size)
                lines.append(f"{amount} of tensors is kept alive only by {name}. `%leaktop free` lets go of it.")
        return lines

    def news(self) -> list[str]:
        """What has doubled since it was last told of."""
        return self.describe(only_news=True)

    def free(self) -> None:
        self._shell.displayhook.flush()
        self._shell.user_ns.update(dict.fromkeys(("_", "__", "___"), ""))
        self._shell.user_ns_hidden.update(dict.fromkeys(("_", "__", "___"), ""))
        for name in [name for name in self._shell.user_ns_hidden if name != "_oh" and _cells.is_alias(name)]:
            del self._shell.user_ns_hidden[name]
        if (trace := getattr(sys, "last_traceback", None)) is not None:
            traceback.clear_frames(trace)
        for name in _OF_LAST_ERROR:
            vars(sys).pop(name, None)
        self._shell.InteractiveTB.tb = self._shell.last_execution_result = None
        gc.collect()
