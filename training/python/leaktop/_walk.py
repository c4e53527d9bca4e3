"""Walks from the program's variables to the tensors of some leaks, the likeliest paths first.

A path costs more for each large container that it passes through, and more again the older the entry that it takes. So
a small history deep in a trainer is reached long before the millions of records in a data set.
"""

import heapq
import itertools
import time
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from leaktop import _objects
from leaktop._roots import Root

# The addresses of a tensor and of its storage. Without the first, any tensor on that storage is meant.
Kept = tuple[int | None, int | None]

# A container is read in slices from its newest end, each so many times longer than the last, up to a limit.
_FIRST_SLICE, _SLICE_GROWTH, _LONGEST_SLICE = 32, 4, 8192
_FREE_ENTRIES = 8
_CODE_COST, _LIBRARY_COST = 16, 64
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_address_of = vars(torch._C.TensorBase)["_cdata"].__get__
_layout_of = vars(torch._C.TensorBase)["layout"].__get__


class Visit(NamedTuple):
    """An object, and the path by which the walk came to it."""

    value: Any
    text: str | None
    parent: "Visit | None"
    root: Root


class Wanted:
    """Tells which leak a tensor belongs to, and which of that leak's sample it is."""

    def __init__(self, leaks: list[list[Kept]]) -> None:
        self.count = sum(map(len, leaks))
        numbered = [(kept, (leak, index)) for leak, sample in enumerate(leaks) for index, kept in enumerate(sample)]
        self._tensors = {tensor: number for (tensor, _), number in numbered if tensor is not None}
        self._storages = {storage: number for (_, storage), number in numbered}
        self._aliased = {storage: number for (tensor, storage), number in numbered if tensor is None}

    def number(self, tensor: torch.Tensor) -> tuple[int, int] | None:
        number = self._tensors.get(_address_of(tensor))
        if number is None and _layout_of(tensor) in _COMPRESSED:
            # The probe knows such a tensor by its values.
            with torch.no_grad(), torch._C._DisableTorchDispatch():
                return self._storages.get(_storage_of(torch.Tensor.values(tensor)))
        return self._aliased.get(_storage_of(tensor)) if number is None and self._aliased else number


def _storage_of(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_address(tensor)) if torch._C._has_storage(tensor) else 0  # type: ignore[attr-defined]


class Walk:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        # For each leak, the visits that ended at its tensors, each with the tensor's number in the sample.
        self.hits: dict[int, list[tuple[Visit, int]]] = {}
        self._found: set[tuple[int, int]] = set()
        self._seen: dict[int, object] = {}
        # Each has its cost, its turn, the cost of the path so far, the visit, and the entries already read.
        self._pending: list[tuple[int, int, int, Visit, int]] = []
        self._turns = itertools.count()

    @property
    def is_complete(self) -> bool:
        return not self._pending

    def add(self, roots: Iterable[Root]) -> None:
        for root in sorted(roots, key=lambda root: not root.is_users):
            self._reach([(root.name, root.value)], None, root, 1 if root.is_users else _LIBRARY_COST)

    def run(self, deadline: float) -> None:
        """Goes on until every tensor has been found, or this thread's CPU clock reaches the deadline."""
        while self._pending and len(self._found) < self._wanted.count and time.thread_time() < deadline:
            _, _, cost, visit, start = heapq.heappop(self._pending)
            length = _objects.length(visit.value)
            stop = min(length, max(_FIRST_SLICE, min(start * _SLICE_GROWTH, start + _LONGEST_SLICE)))
            if start == 0:
                self._reach(_objects.links(visit.value), visit, visit.root, cost)
            if stop > start:
                entry_cost = cost * max(1, stop // _FREE_ENTRIES)
                self._reach(_objects.entries(visit.value, start, stop), visit, visit.root, entry_cost, start == 0)
                if stop < length:
                    heapq.heappush(self._pending, (entry_cost, next(self._turns), cost, visit, stop))

    def _reach(
        self, edges: list[_objects.Edge], parent: Visit | None, root: Root, cost: int, enters_tensors: bool = True
    ) -> None:
        for text, value in edges:
            kind = type(value)
            if issubclass(kind, torch.Tensor):
                number = self._wanted.number(value)  # type: ignore[arg-type]
                if number is not None:
                    self._found.add(number)
                    self.hits.setdefault(number[0], []).append((Visit(value, text, parent, root), number[1]))
                if kind is torch.Tensor and not enters_tensors:
                    continue
            if id(value) not in self._seen and not _objects.is_leaf(value):
                self._seen[id(value)] = value
                is_code = kind is types.FunctionType or issubclass(kind, type)
                own = cost * _CODE_COST if is_code and parent is not None else cost
                heapq.heappush(self._pending, (own, next(self._turns), own, Visit(value, text, parent, root), 0))
