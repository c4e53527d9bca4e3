"""Walks from the program's variables to some tensors or other objects, the likeliest paths first.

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

# The addresses of a tensor and of its storage, and its step. Without the first, any tensor on that storage is meant.
Kept = tuple[int | None, int | None, int]
# Which leak, and which of its sample.
Number = tuple[int, int]

# A container is read in slices from its newest end, each so many times longer than the last, up to a limit.
_FIRST_SLICE, _SLICE_GROWTH, _LONGEST_SLICE = 32, 4, 8192
_FREE_ENTRIES = 8
_INNER_CALL_COST, _CODE_COST, _LIBRARY_COST = 4, 16, 64
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_address_of = vars(torch._C.TensorBase)["_cdata"].__get__
_layout_of = vars(torch._C.TensorBase)["layout"].__get__


class Visit(NamedTuple):
    """An object, and the path by which the walk came to it."""

    value: Any
    text: str | None
    parent: "Visit | None"
    root: Root

    def path(self) -> list["Visit"]:
        visits = [self]
        while (parent := visits[-1].parent) is not None:
            visits.append(parent)
        return visits[::-1]


class Wanted:
    """Tells which leak an object belongs to. A leak is a sample of tensors, or the address of one other object."""

    def __init__(self, leaks: dict[int, list[Kept] | int]) -> None:
        self.objects = {address: (leak, 0) for leak, address in leaks.items() if isinstance(address, int)}
        samples = {leak: sample for leak, sample in leaks.items() if isinstance(sample, list)}
        numbered = [(kept, (leak, index)) for leak, sample in samples.items() for index, kept in enumerate(sample)]
        self.count = len(self.objects) + len(numbered)
        self._tensors = {tensor: number for (tensor, _, _), number in numbered if tensor is not None}
        self._storages = {storage: number for (_, storage, _), number in numbered if storage is not None}
        self._aliased = {storage: number for (tensor, storage, _), number in numbered if tensor is None}

    def number(self, tensor: torch.Tensor) -> Number | None:
        number = self._tensors.get(_address_of(tensor))
        if number is None and self._storages and (parts := _sparse_parts(tensor)):
            # The probe knows such a tensor by its parts.
            return next(filter(None, (self._storages.get(_storage_of(part)) for part in parts)), None)
        return self._aliased.get(_storage_of(tensor)) if number is None and self._aliased else number


def is_scalar(tensor: torch.Tensor) -> bool:
    with torch._C._DisableTorchDispatch():
        return torch.Tensor.dim(tensor) == 0


def is_uncoalesced(value: Any) -> bool:
    is_sparse = _objects.is_instance(value, torch.Tensor) and _layout_of(value) == torch.sparse_coo
    with torch._C._DisableTorchDispatch():
        return is_sparse and not torch.Tensor.is_coalesced(value)


def _sparse_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    layout = _layout_of(tensor)
    if layout is torch.strided:
        return []
    with torch.no_grad(), torch._C._DisableTorchDispatch():
        if layout == torch.sparse_coo:
            return [torch.Tensor._values(tensor), torch.Tensor._indices(tensor)]
        return [torch.Tensor.values(tensor)] if layout in _COMPRESSED else []


def _storage_of(tensor: torch.Tensor) -> int:
    return int(torch._C._storage_address(tensor)) if torch._C._has_storage(tensor) else 0  # type: ignore[attr-defined]


def _cost_of(root: Root) -> int:
    """An inner function's variables are mostly other names for what lives longer."""
    if not root.is_users:
        return _LIBRARY_COST
    return _INNER_CALL_COST if root.call is not None and len(root.call.callers) > 1 else 1


class Walk:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        # For each leak, the visits that ended at its objects, each with its number in the sample.
        self.hits: dict[int, list[tuple[Visit, int]]] = {}
        self._found: set[Number] = set()
        self._seen: dict[int, object] = {}
        # Each has its cost, its turn, the cost of the path so far, the visit, and the entries already read.
        self._pending: list[tuple[int, int, int, Visit, int]] = []
        self._turns = itertools.count()

    @property
    def is_complete(self) -> bool:
        return not self._pending

    def add(self, roots: Iterable[Root]) -> None:
        for root in sorted(roots, key=lambda root: not root.is_users):
            self._reach([(root.name, root.value)], None, root, _cost_of(root))

    def run(self, deadline: float) -> None:
        """Goes on until everything has been found, or this thread's CPU clock reaches the deadline."""
        while self._pending and not self._has_found_all() and time.thread_time() < deadline:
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

    def _has_found_all(self) -> bool:
        return len(self._found) >= self._wanted.count

    def _hit(self, number: Number | None, visit: Visit) -> None:
        if number is not None:
            self._found.add(number)
            self.hits.setdefault(number[0], []).append((visit, number[1]))

    def _reach(
        self, edges: list[_objects.Edge], parent: Visit | None, root: Root, cost: int, enters_tensors: bool = True
    ) -> None:
        for text, value in edges:
            kind = type(value)
            if id(value) in self._wanted.objects:
                self._hit(self._wanted.objects[id(value)], Visit(value, text, parent, root))
            elif issubclass(kind, torch.Tensor):
                self._hit(self._wanted.number(value), Visit(value, text, parent, root))  # type: ignore[arg-type]
                if kind is torch.Tensor and not enters_tensors:
                    continue
            if id(value) not in self._seen and not _objects.is_leaf(value):
                self._seen[id(value)] = value
                is_code = kind is types.FunctionType or issubclass(kind, type)
                own = cost * _CODE_COST if is_code and parent is not None else cost
                heapq.heappush(self._pending, (own, next(self._turns), own, Visit(value, text, parent, root), 0))
