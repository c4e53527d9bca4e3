"""Finds the variables that keep the tensors of some leaks alive, within one bound on time."""

import gc
import sys
import time
import types
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from leaktop import _roots
from leaktop._objects import is_instance, name_of, subclasses
from leaktop._walk import Kept, Visit, Walk, Wanted

# The shares of the time by which the first walk, and then the search of the libraries, must be over.
_WALK_SHARE, _REFERRERS_SHARE = 0.3, 0.95
# About what a pass over the whole heap takes, per allocated block.
_SECONDS_PER_BLOCK = 25e-9
# Each pass compares every reference with every object that it follows, so it starts from few.
_FIRST_REFERENTS, _MOST_REFERENTS = 3, 200


class Holder(NamedTuple):
    # As the user would say it, and the bare name in that.
    path: str
    name: str
    holds_parameters: bool
    # How full the container is, if it has a limit.
    filled: float | None


def find(leaks: list[list[Kept]], is_users: Callable[[str], bool], seconds: float) -> list[Holder | bool]:
    """For each leak its holder, or else whether it is certain that there is none."""
    start = time.thread_time()
    wanted = Wanted(leaks)

    def holders(walk: Walk) -> list[Holder | None]:
        return [_best(walk.hits.get(leak, []), len(sample)) for leak, sample in enumerate(leaks)]

    walk = Walk(wanted)
    walk.add(_roots.roots(is_users))
    walk.run(start + seconds * _WALK_SHARE)
    can_pass_over_heap = 4 * sys.getallocatedblocks() * _SECONDS_PER_BLOCK < seconds
    if not can_pass_over_heap and any(
        sample and not holder for sample, holder in zip(leaks, holders(walk), strict=True)
    ):
        walk.run(start + seconds)
    found, is_complete = holders(walk), walk.is_complete
    # The walk's own references must not pass for holders.
    del walk
    results: list[Holder | bool] = [holder or False for holder in found]
    for leak in (leak for leak, sample in enumerate(leaks) if sample and not found[leak] and can_pass_over_heap):
        modules = _modules_behind(Wanted([leaks[leak]]), start + seconds * _REFERRERS_SHARE)
        walk = Walk(wanted)
        walk.add(root for module in modules or () for root in _roots.module_roots(module, is_users=False))
        walk.add(_roots.roots(is_users) if modules != [] and not is_complete else ())
        walk.run(max(start + seconds, time.thread_time() + seconds * (1 - _REFERRERS_SHARE)))
        results[leak] = holders(walk)[leak] or (modules == [] and is_complete)
        del walk
        if time.thread_time() > start + seconds * _REFERRERS_SHARE:
            break
    return results


def _best(hits: list[tuple[Visit, int]], wanted: int) -> Holder | None:
    """The user's variables come before those of libraries."""
    return _holder_of([hit for hit in hits if hit[0].root.is_users], wanted) or _holder_of(hits, wanted)


def _holder_of(hits: list[tuple[Visit, int]], wanted: int) -> Holder | None:
    # By a visit's address: the tensors at or below it, and the visits that lead to them. The roots are under None.
    tensors: defaultdict[int, set[int]] = defaultdict(set)
    children: defaultdict[int, list[Visit]] = defaultdict(list)
    for hit, number in hits:
        visit: Visit | None = hit
        while visit is not None:
            if id(visit) not in tensors:
                children[id(visit.parent)].append(visit)
            tensors[id(visit)].add(number)
            visit = visit.parent

    def count(visit: Visit) -> int:
        return len(tensors[id(visit)])

    # The loop's own variables hold the newest of the tensors, but only the holder has many.
    if not hits or sum(map(count, children[id(None)])) * 3 < wanted:
        return None
    path = [max(children[id(None)], key=lambda visit: (count(visit), id(visit) in children))]
    while id(path[-1]) in children:
        path.append(max(children[id(path[-1])], key=count))
    queues = (visit.value for visit in path if type(visit.value) is deque)
    filled = next((len(queue) / queue.maxlen for queue in queues if queue.maxlen), None)
    has_parameters = is_instance(path[-1].value, torch.nn.Parameter)
    # The holder is the last object that most of the tensors are under.
    text, name = _spell([visit for visit in path if count(visit) * 2 > count(path[0])])
    return Holder(text, name, has_parameters, filled)


def _spell(path: list[Visit]) -> tuple[str, str]:
    """`self.history["loss"] (Trainer)` if an attribute is the holder, and otherwise `curve in main()`."""
    is_attribute = [(visit.text or "").startswith(".") and not (visit.text or "")[1:].isdigit() for visit in path]
    last = max((index for index, attribute in enumerate(is_attribute) if attribute), default=0)
    keys = ""
    for visit in path[last + 1 :]:
        if not (visit.text or "").startswith("["):
            break
        keys += visit.text or ""
    name = (path[last].text or "").lstrip(".")
    if last == 0:
        return f"{name}{keys} {path[0].root.where}".strip(), name
    owner = path[last - 1].value
    if is_instance(owner, type):
        return f"{name_of(owner)}.{name}{keys}", name
    if type(owner) is types.FunctionType:
        return f"{name}{keys} in {owner.__name__}()", name
    return f"self.{name}{keys} ({name_of(type(owner))})", name


def _all_tensors() -> list[torch.Tensor]:
    """Every object refers to its class. Each class slows the pass, so those for torch's tracing are left out."""
    kinds = [kind for kind in subclasses(torch.Tensor) if not kind.__module__.startswith(("torch._", "torch.fx"))]
    return [value for value in gc.get_referrers(*kinds) if issubclass(type(value), torch.Tensor)]


def _modules_behind(wanted: Wanted, deadline: float) -> list[types.ModuleType] | None:
    """Follows references backwards from some of the tensors. Gives the modules that they lead to, or None if unsure."""
    namespaces = {id(_roots.namespace(module)): module for module in _roots.modules()}
    began = time.thread_time()
    tensors = _all_tensors()
    numbered = sorted((number, id(tensor), tensor) for tensor in tensors if (number := wanted.number(tensor)))
    # The loop's own variables may have the newest.
    frontier: tuple[Any, ...] = tuple(tensor for _, _, tensor in numbered[:_FIRST_REFERENTS])
    del tensors, numbered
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
