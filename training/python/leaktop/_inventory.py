"""Counts the entries of the program's containers now and then, to find those that grow along with the heap."""

import gc
import mmap
import operator
import sys
import time
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import chain, compress, islice, tee
from typing import Any, NamedTuple

from leaktop import _holder, _objects, _roots, _runtime_holders, _sizes
from leaktop._keeper import Keeper, Keeping
from leaktop._objects import Edge
from leaktop._roots import Root
from leaktop._sizes import Contents
from leaktop._source import Source
from leaktop._walk import Visit, Walk, Wanted

# The shares of the time by which the walk and the weighing must be over, and the least that naming gets.
_WALK_SHARE, _WEIGHING_SHARE, _NAMING_SHARE = 0.2, 0.7, 0.5
# About what listing the collector's containers takes, per allocated block.
_SECONDS_PER_BLOCK = 40e-9
# Libraries have very many short containers. Of the program's own, shorter ones are counted too.
_LONG, _LONG_IF_NEAR, _LONG_BUFFER = 8, 1, 4096
# The least length by type. Few of the rarer types have any entries, and a library's registry is often one of them.
_ORDERED = {id(list): _LONG, id(dict): _LONG, id(defaultdict): _LONG, id(deque): 2, id(OrderedDict): 2}
_BUFFERS = frozenset(map(id, (str, bytes, bytearray)))
_MOST_NAMED, _MOST_COMPARED = 6, 200_000


class Grower(NamedTuple):
    keeper: Keeper | None
    length: int
    added: int
    size: int
    contents: Contents


class Count(NamedTuple):
    """A container, known by a key. The address of its newest entry tells it from another that has taken its place."""

    key: int
    length: int
    newest: int
    value: Any


class Inventory:
    """Between two counts it keeps only numbers, and those off the heap that is being measured."""

    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self._is_users = is_users
        self._last: mmap.mmap | None = None
        self._runtime: dict[Keeping, int] = {}
        self._taken = 0

    def take(self, least_bytes: int, collects: bool, seconds: float) -> list[Grower]:
        start = time.thread_time()
        self._taken += 1
        before, self._runtime = self._runtime, _runtime_holders.counts(collects, self._taken)
        grown = self._compare(_count(self._is_users, start + seconds * _WALK_SHARE, seconds))
        weighed = _weigh(grown, start + seconds * _WEIGHING_SHARE)
        del grown
        source = Source(self._is_users, seconds * _holder.SOURCE_SHARE)
        growers = [
            Grower(_runtime_holders.counted(keeping, source), count, count - before[keeping], 0, "Opaque")
            for keeping, count in self._runtime.items()
            if count > before.get(keeping, count)
        ]
        worthy = [value for value, grower in weighed if grower.size >= least_bytes or grower.contents != "Numbers"]
        del worthy[_MOST_NAMED:]
        left = max(start + seconds - time.thread_time(), seconds * _NAMING_SHARE)
        keepers = _holder.of_objects(worthy, source, left) if worthy else []
        named = {id(value): keeper for value, keeper in zip(worthy, keepers, strict=True) if isinstance(keeper, Keeper)}
        return growers + [grower._replace(keeper=named.get(id(value))) for value, grower in weighed]

    def _compare(self, counts: list[Count]) -> list[tuple[Any, int, int]]:
        """Remembers the counts. Gives each container that has grown, with its length and its gain."""
        numbers = array("q", self._last[:] if self._last else b"")
        before = dict(zip(numbers[::3], zip(numbers[1::3], numbers[2::3], strict=True), strict=True))
        data = array("q", chain.from_iterable(count[:3] for count in counts)).tobytes()
        self._last = mmap.mmap(-1, len(data), flags=mmap.MAP_PRIVATE) if data else None
        if self._last is not None:
            self._last.write(data)
        grown = {}
        for key, length, _, value in counts:
            old_length, old_newest = before.get(key, (length, 0))
            if length > old_length and (
                not old_newest or old_newest in islice(map(id, _newest_first(value)), _MOST_COMPARED)
            ):
                grown[id(value)] = (value, length, length - old_length)
        return list(grown.values())


def _newest_first(value: Any) -> Iterator[object]:
    kind: Any = next((kind for kind in (list, dict, deque) if issubclass(type(value), kind)), None)
    return iter(()) if kind is None else kind.__reversed__(value)


class _CountingWalk(Walk):
    """It also reaches what the collector does not list: dictionaries of plain values, sets, strings and arrays."""

    def __init__(self) -> None:
        super().__init__(Wanted({}))
        self.counts: dict[int, Count] = {}

    def _has_found_all(self) -> bool:
        return False

    def _reach(
        self, edges: list[Edge], parent: Visit | None, root: Root, cost: int, enters_tensors: bool = True
    ) -> None:
        for text, value in edges:
            # What is replaced by a longer copy of itself is known by its variable.
            slot = hash((id(parent.value) if parent else root.where, text)) if text and text[0] != "[" else None
            if (length := _objects.length(value)) >= _LONG_IF_NEAR:
                newest = id(next(_newest_first(value), None)) if not _objects.is_instance(value, (set, tuple)) else 0
                for key in (
                    (id(value), slot) if type(value) is list else (id(value),) if newest or type(value) is set else ()
                ):
                    self._note(key, length, newest, value)
            elif slot and (id(type(value)) in _BUFFERS or _objects.is_array(value)):
                if (size := _sizes.own_size(value)) >= _LONG_BUFFER:
                    self._note(slot, size, 0, value)
        super()._reach(edges, parent, root, cost, enters_tensors)

    def _note(self, key: int | None, length: int, newest: int, value: object) -> None:
        if key is not None:
            self.counts[key] = Count(key, length, newest, value)


def _count(is_users: Callable[[str], bool], deadline: float, seconds: float) -> list[Count]:
    walk = _CountingWalk()
    found = _long_containers() if sys.getallocatedblocks() * _SECONDS_PER_BLOCK < seconds / 2 else []
    deadline = max(deadline, time.thread_time() + seconds * _WALK_SHARE) + (0 if found else seconds * _WALK_SHARE)
    walk.add(_roots.roots(is_users))
    walk.run(deadline)
    newest = (id(next(reversed(value), None)) for value in found)
    return [*map(Count, map(id, found), map(len, found), newest, found), *walk.counts.values()]


def _long_containers() -> list[Any]:
    """It is all done within one native call, so no other thread finds its half-made objects referred to."""
    objects, kinds = tee(chain.from_iterable(map(gc.get_objects, [None])))
    containers, lengths, kinds = tee(compress(objects, map(_ORDERED.__contains__, map(id, map(type, kinds)))), 3)
    least = map(_ORDERED.__getitem__, map(id, map(type, kinds)))
    return list(compress(containers, map(operator.le, least, map(len, lengths))))


def _weigh(grown: list[tuple[Any, int, int]], deadline: float) -> list[tuple[object, Grower]]:
    """The heaviest first. Containers that grow alike, such as the hooks of each layer, are one."""
    groups: dict[object, tuple[object, Grower]] = {}
    for index, (value, length, added) in enumerate(sorted(grown, key=lambda each: -each[2])):
        if index >= _MOST_NAMED and time.thread_time() > deadline:
            break
        size, contents = _sizes.of_newest(value, added) if _objects.is_container(value) else (added, "Objects")
        # Each series of a log is small, however many there are.
        likeness = id(value) if contents == "Numbers" else (id(type(value)), length, added, size.bit_length())
        first, total = groups.get(likeness, (value, Grower(None, length, added, 0, contents)))
        groups[likeness] = (first, total._replace(size=total.size + size))
    return sorted(groups.values(), key=lambda each: -each[1].size)
