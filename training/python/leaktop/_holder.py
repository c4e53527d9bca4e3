"""Finds the variable that keeps some tensors alive, within a time bound."""

import gc
import sys
import time
import types
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from leaktop import _objects
from leaktop._objects import Root, is_instance

_SECONDS = 2.0
# How many references back from the tensors a module or a running function is looked for.
_MOST_HOPS = 12
_MOST_REFERRERS = 2000


class Holder(NamedTuple):
    # As the user would say it, and the bare name in that.
    path: str
    name: str
    holds_parameters: bool
    # How full the container is, if it has a limit.
    filled: float | None


@dataclass(slots=True, eq=False)
class _Visit:
    """An object, and the path by which the search first came to it."""

    value: Any
    text: str | None
    parent: "_Visit | None"
    root: Root
    # The ids of the wanted tensors at or below it, and the visits that lead to them.
    tensors: frozenset[int] = frozenset()
    children: "list[_Visit]" = field(default_factory=list)

    @property
    def found(self) -> int:
        return len(self.tensors)


def find(addresses: set[int], is_users: Callable[[str], bool]) -> Holder | bool:
    """The holder of the tensors or storages at `addresses`, or else whether it is certain that there is none."""
    deadline = time.monotonic() + _SECONDS
    roots = _objects.roots(is_users)
    with torch._C.DisableTorchFunction():
        holder, is_complete = _search(roots, addresses, deadline)
        if holder is not None or not is_complete:
            return holder or False
        del roots
        modules = _modules_behind(addresses, deadline)
        if not modules:
            return modules is not None
        roots = [root for module in modules for root in _objects.module_roots(module, is_users=False)]
        return _search(roots, addresses, deadline)[0] or False


def _is_wanted(value: Any, addresses: set[int]) -> bool:
    if not is_instance(value, torch.Tensor):
        return False
    storage = torch._C._storage_address(value) if torch._C._has_storage(value) else None  # type: ignore[attr-defined]
    return value._cdata in addresses or storage in addresses


def _search(roots: Iterable[Root], addresses: set[int], deadline: float) -> tuple[Holder | None, bool]:
    """Breadth first, the user's variables before those of libraries. Also gives whether it came to an end."""
    starts = [_Visit(root.value, root.name, None, root) for root in roots]
    seen: set[int] = set()
    holder = None
    try:
        for is_users in (True, False):
            pending = deque(visit for visit in starts if visit.root.is_users == is_users)
            while pending and time.monotonic() < deadline:
                visit = pending.popleft()
                if _is_wanted(visit.value, addresses):
                    _credit(visit)
                if id(visit.value) not in seen and not _objects.is_leaf(visit.value):
                    seen.add(id(visit.value))
                    edges = (edge for edge in _objects.edges(visit.value) if not _objects.is_leaf(edge.value))
                    pending.extend(_Visit(edge.value, edge.text, visit, visit.root) for edge in edges)
            holder = _best(starts, len(addresses))
            if holder is not None or pending:
                break
        return holder, not pending
    finally:
        # Parents and children form cycles, which would keep the program's objects until the collector runs.
        while starts:
            visit = starts.pop()
            starts.extend(visit.children)
            visit.children = []


def _credit(visit: _Visit) -> None:
    step: _Visit | None = visit
    while step is not None:
        if step.found == 0 and step.parent is not None:
            step.parent.children.append(step)
        step.tensors |= {id(visit.value)}
        step = step.parent


def _best(starts: list[_Visit], wanted: int) -> Holder | None:
    # The loop's own variables hold the newest of the tensors, but only the holder has many.
    if sum(visit.found for visit in starts) * 3 < wanted:
        return None
    path = [max(starts, key=lambda visit: (visit.found, bool(visit.children)))]
    while path[-1].children:
        path.append(max(path[-1].children, key=lambda visit: visit.found))
    queues = (visit.value for visit in path if type(visit.value) is deque)
    filled = next((len(queue) / queue.maxlen for queue in queues if queue.maxlen), None)
    has_parameters = is_instance(path[-1].value, torch.nn.Parameter)
    # The holder is the last object that most of the tensors are under.
    shared = [visit for visit in path if visit.found * 2 > path[0].found]
    text, name = _spell(shared)
    return Holder(text, name, has_parameters, filled)


def _spell(path: list[_Visit]) -> tuple[str, str]:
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
        return f"{owner.__name__}.{name}{keys}", name
    if type(owner) is types.FunctionType:
        return f"{name}{keys} in {owner.__name__}()", name
    return f"self.{name}{keys} ({type(owner).__name__})", name


def _modules_behind(addresses: set[int], deadline: float) -> list[types.ModuleType] | None:
    """Follows references backwards from the tensors. Gives the modules that they lead to, or None if unsure."""
    namespaces = {
        id(vars(module)): module for module in list(sys.modules.values()) if is_instance(module, types.ModuleType)
    }
    frontier = tuple(value for value in gc.get_objects() if _is_wanted(value, addresses))
    seen = {id(value) for value in frontier}
    for _ in range(_MOST_HOPS):
        if not frontier:
            return []
        if len(frontier) > _MOST_REFERRERS or time.monotonic() > deadline:
            break
        seen.add(id(frontier))
        frontier = tuple(value for value in gc.get_referrers(*frontier) if id(value) not in seen)
        seen.update(map(id, frontier))
        modules = [namespaces[id(value)] for value in frontier if id(value) in namespaces]
        if modules:
            return modules
    return None
