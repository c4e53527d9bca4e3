"""Finds what keeps the tensors of some leaks alive, or some other objects, within one bound on time."""

import gc
import sys
import time
import types
from collections.abc import Callable
from typing import Any

import torch

from leaktop import _describe, _paths, _roots, _runtime_holders
from leaktop._keeper import Keeper
from leaktop._objects import subclasses
from leaktop._paths import Route
from leaktop._roots import Line
from leaktop._source import Source
from leaktop._walk import Kept, Walk, Wanted

# A sample of its tensors, the lines that made them, whether they pile up, and whether they could be autocast's.
Leak = tuple[list[Kept], list[Line], bool, bool]

# The shares of the time by which the first walk, and then the search of the libraries, must be over.
_WALK_SHARE, _REFERRERS_SHARE = 0.3, 0.95
# The share of the time that parsing the user's source may take on top of that.
SOURCE_SHARE = 0.2
# A search that is cut short cannot tell a cycle, nor garbage while the collector is off, so there it gets this long.
_THOROUGH_SECONDS = 0.7
# About what a pass over the whole heap takes, per allocated block.
_SECONDS_PER_BLOCK = 25e-9
# Each pass compares every reference with every object that it follows, so it starts from few.
_FIRST_REFERENTS, _MOST_REFERENTS = 3, 200


def of_tensors(
    leaks: list[Leak], is_users: Callable[[str], bool], collects: bool, seconds: float
) -> list[Keeper | bool]:
    """For each leak its holder, or else whether it is certain that there is none."""

    def route(walk: Walk, leak: int) -> Route | None:
        sample, _, is_pile, _ = leaks[leak]
        hits, births = walk.hits.get(leak, []), [born for _, _, born in sample]
        # The user's variables come before those of libraries.
        own = [hit for hit in hits if hit[0].root.is_users]
        return _paths.route(own, births, is_pile) or _paths.route(hits, births, is_pile)

    def some_of(leak: int) -> tuple[Any, ...]:
        wanted = Wanted({leak: leaks[leak][0]})
        numbered = sorted(
            (number, id(tensor), tensor) for tensor in _all_tensors() if (number := wanted.number(tensor))
        )
        # The loop's own variables may have the newest.
        return tuple(tensor for _, _, tensor in numbered[:_FIRST_REFERENTS])

    seconds = seconds if collects else max(seconds, _THOROUGH_SECONDS)
    source = Source(is_users, seconds * SOURCE_SHARE)
    search = _Search({leak: sample for leak, (sample, *_) in enumerate(leaks) if sample}, route, some_of, source)
    results = search.run([(made, is_pile) for _, made, is_pile, _ in leaks], seconds)
    for leak, (_, _, _, are_casts) in enumerate(leaks):
        if isinstance(results[leak], bool) and are_casts:
            results[leak] = _runtime_holders.autocast(source) or results[leak]
        if results[leak] is True and not collects:
            results[leak] = _runtime_holders.garbage(source)
    return results


def of_objects(objects: list[object], source: Source, seconds: float) -> list[Keeper | bool]:
    """The same for objects that are holders themselves."""

    def route(walk: Walk, leak: int) -> Route | None:
        visits = [visit for visit, _ in walk.hits.get(leak, [])]
        return Route(visits[0].path(), []) if visits else None

    addresses: dict[int, list[Kept] | int] = dict(enumerate(map(id, objects)))
    return _Search(addresses, route, lambda leak: (objects[leak],), source).run([([], True)] * len(objects), seconds)


class _Search:
    def __init__(
        self,
        targets: dict[int, list[Kept] | int],
        route: Callable[[Walk, int], Route | None],
        some_of: Callable[[int], tuple[Any, ...]],
        source: Source,
    ) -> None:
        self._targets, self._route, self._some_of, self._source = targets, route, some_of, source

    def run(self, leaks: list[tuple[list[Line], bool]], seconds: float) -> list[Keeper | bool]:
        start, is_users = time.thread_time(), self._source.is_users
        roots = _roots.roots(is_users)

        def keeper(walk: Walk, leak: int) -> Keeper | None:
            route = self._route(walk, leak)
            return _describe.keeper(route, *leaks[leak], roots, self._source) if route else None

        walk = Walk(Wanted(self._targets))
        walk.add(roots)
        walk.run(start + seconds * _WALK_SHARE)
        can_pass_over_heap = 4 * sys.getallocatedblocks() * _SECONDS_PER_BLOCK < seconds
        if not can_pass_over_heap and not all(self._route(walk, leak) for leak in self._targets):
            walk.run(start + seconds)
        results: list[Keeper | bool] = [keeper(walk, leak) or False for leak in range(len(leaks))]
        is_complete = walk.is_complete
        # The walk's own references must not pass for holders.
        del walk
        seconds = max(seconds, _THOROUGH_SECONDS)
        for leak in (leak for leak in self._targets if not results[leak] and can_pass_over_heap):
            modules = _modules_behind(self._some_of(leak), start + seconds * _REFERRERS_SHARE)
            walk = Walk(Wanted({leak: self._targets[leak]}))
            walk.add(root for module in modules or () for root in _roots.module_roots(module, is_users=False))
            # A running function's variables are no referrers, so only a walk can rule them out.
            walk.add(() if is_complete else roots)
            walk.run(max(start + seconds, time.thread_time() + seconds * (1 - _REFERRERS_SHARE)))
            results[leak] = keeper(walk, leak) or (modules == [] and walk.is_complete)
            del walk
            if time.thread_time() > start + seconds * _REFERRERS_SHARE:
                break
        return results


def _all_tensors() -> list[torch.Tensor]:
    """Every object refers to its class. Each class slows the pass, so those for torch's tracing are left out."""
    kinds = [kind for kind in subclasses(torch.Tensor) if not kind.__module__.startswith(("torch._", "torch.fx"))]
    return [value for value in gc.get_referrers(*kinds) if issubclass(type(value), torch.Tensor)]


def _modules_behind(frontier: tuple[Any, ...], deadline: float) -> list[types.ModuleType] | None:
    """Follows references backwards from some objects. Gives the modules that they lead to, or None if unsure."""
    namespaces = {id(_roots.namespace(module)): module for module in _roots.modules()}
    began = time.thread_time()
    seen = {id(value) for value in frontier}
    while frontier:
        now = time.thread_time()
        if len(frontier) > _MOST_REFERENTS or now + (now - began) / 2 > deadline:
            return None
        began = now
        seen.add(id(frontier))
        frontier = tuple(value for value in gc.get_referrers(*frontier) if id(value) not in seen)
        seen.update(map(id, frontier))
        modules = [namespaces[id(value)] for value in frontier if id(value) in namespaces]
        if modules:
            return modules
    return []
