"""Measures the tensors that a notebook keeps behind the user's back: in `Out`, in `_`, and in the last traceback."""

import functools
import gc
import inspect
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from leaktop import _native
from leaktop._agent._boundary import hook
from leaktop._notebook import _cells

# A notebook's graphs are followed after each cell, so only this far.
_MOST_NODES = 50_000
_LEAST_BYTES = 1 << 20
_MOST_NAMED = 3
_OF_LAST_ERROR = ("last_exc", "last_type", "last_value", "last_traceback")
_TRACEBACK = "the last traceback"


class _Storages:
    """Adds up the storages of one group of tensors after another, with what their graphs have saved, each once."""

    def __init__(self) -> None:
        self._nodes: set[object] = set()
        self._found: set[int] = set()
        self.is_complete = True

    def bytes_behind(self, tensors: list[torch.Tensor]) -> int:
        pending: list[Any] = [tensor.grad_fn for tensor in tensors]
        total, most = sum(map(self._bytes_of, tensors)), len(self._nodes) + _MOST_NODES
        while pending and len(self._nodes) < most:
            if (node := pending.pop()) is not None and node not in self._nodes:
                self._nodes.add(node)
                total += sum(map(self._bytes_of, _saved(node)))
                pending.extend(following for following, _ in node.next_functions)
        self.is_complete &= not pending
        return total

    def _bytes_of(self, tensor: Any) -> int:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
            return 0
        storage = tensor.untyped_storage()
        is_new = storage._cdata not in self._found
        self._found.add(storage._cdata)
        return int(storage.nbytes()) if is_new else 0


@functools.lru_cache(maxsize=1024)
def _names_of_saved(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _saved(node: object) -> Iterable[object]:
    """The raw form, since unpacking would run the program's hooks. Older torches do not show its data."""
    kind: type = node.__class__
    for name in _names_of_saved(kind):
        with suppress(RuntimeError):
            saved = getattr(node, name)
            yield from (getattr(each, "data", None) for each in (saved if type(saved) is tuple else [saved]))


def _frames_of(error: BaseException | None) -> Iterator[types.FrameType]:
    """Those of the calls that the error has ended, and of the errors behind it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            is_shells = str(frame.f_globals.get("__name__")).startswith("IPython.")
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED and not is_shells:
                yield frame
        error = error.__cause__ or error.__context__


class KeptResults:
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
        return holders | {_TRACEBACK: list(_frames_of(getattr(sys, "last_value", None)))}

    def _is_own(self, name: str, value: object) -> bool:
        hidden = self._shell.user_ns_hidden
        return not (name in hidden and hidden[name] is value) and not _cells.is_alias(name)

    def _measure(self) -> tuple[dict[str, int], bool]:
        """The bytes that each keeps and no variable does, and whether all variables were seen."""
        holders = self._holders()

        def sizes(own: list[object]) -> tuple[dict[str, int], bool]:
            storages = _Storages()
            of_variables, *of_holders = _native.tensors_behind([own, *holders.values()], self._shell)
            storages.bytes_behind(of_variables)
            is_exact = storages.is_complete
            return dict(zip(holders, map(storages.bytes_behind, of_holders), strict=True)), is_exact

        with torch._C.DisableTorchFunction():
            if sum(sizes([])[0].values()) < _LEAST_BYTES:
                return {}, True
            return sizes([value for name, value in self._shell.user_ns.copy().items() if self._is_own(name, value)])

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
                lines.append(f"{amount} of tensors is kept alive only by {name}. `%leaktop free` releases it.")
        return lines

    @hook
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
