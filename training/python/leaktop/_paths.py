"""Picks the object that grows from the paths to a leak's tensors, and spells its path as the user would."""

import sys
import types
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from leaktop import _objects, _roots
from leaktop._objects import is_instance, name_of
from leaktop._walk import Visit

# Fewer entries, or threads, than this are no pile.
FEWEST = 3


class Route(NamedTuple):
    """The way from a variable to the holder, and on from there to one of the tensors."""

    to_holder: list[Visit]
    beyond: list[Visit]
    # How many threads have such a variable.
    threads: int = 1


def route(hits: list[tuple[Visit, int]], births: list[int], is_pile: bool) -> Route | None:
    """`births` has the step of each tensor of the sample."""
    # By a visit's address: the tensors at or below it, and the visits that lead to them. The roots are under None.
    tensors: defaultdict[int, set[int]] = defaultdict(set)
    children: defaultdict[int, list[Visit]] = defaultdict(list)
    for hit, number in hits:
        for visit in hit.path():
            if id(visit) not in tensors:
                children[id(visit.parent)].append(visit)
            tensors[id(visit)].add(number)

    def count(visit: Visit) -> int:
        return len(tensors[id(visit)])

    def span(visit: Visit) -> int:
        steps = [births[number] for number in tensors[id(visit)]]
        return max(steps) - min(steps)

    roots = children[id(None)]
    # The loop's own variables hold the newest of the tensors, but only the holder has many.
    if not hits or sum(map(count, roots)) * 3 < len(births):
        return None
    heaviest = max(roots, key=lambda visit: (count(visit), id(visit) in children))
    # Threads that pile up each have the same variable of the same function.
    alike: defaultdict[object, dict[int, Visit]] = defaultdict(dict)
    for visit in roots:
        if visit.root.call is not None:
            alike[id(visit.root.call.code), visit.root.name][visit.root.call.thread] = visit
    in_calls = max(alike.values(), key=len, default={})
    in_threads = len(in_calls) >= FEWEST - 1 and sum(map(count, in_calls.values())) > count(heaviest)
    path = [max(in_calls.values(), key=count) if in_threads else heaviest]
    while id(path[-1]) in children:
        path.append(max(children[id(path[-1])], key=count))

    if in_threads:
        end = max((index for index, visit in enumerate(path) if _is_attribute(visit)), default=0)
    elif not is_pile:
        end = len(path) - 1
        while end and not _is_attribute(path[end]) and count(path[end]) * 2 <= count(path[end - 1]):
            end -= 1
    elif span(path[0]) > 1:
        # Entries are added over time, so the holder is the last object that has tensors of all ages below it.
        end = sum(span(visit) * 2 > span(path[0]) for visit in path) - 1
    else:
        # All are new, as when each of many hooks keeps the latest activation.
        end = max(range(len(path)), key=lambda at: (is_hooks(path[at]), _objects.length(path[at].value), -at))
    end = _before_repeats(path, end)
    return Route(path[: end + 1], path[end + 1 :], len(in_calls) if in_threads else 1)


def _before_repeats(path: list[Visit], end: int) -> int:
    """A linked list is held by its head."""
    links = [(visit.text, id(type(visit.value))) if _is_attribute(visit) else None for visit in path]
    return next((at for at in range(1, end + 1) if links[at] and links.count(links[at]) > FEWEST), end)


def _is_attribute(visit: Visit) -> bool:
    return (visit.text or "").startswith(".") and not (visit.text or "")[1:].isdigit()


def is_hooks(visit: Visit) -> bool:
    return (visit.text or "").endswith("_hooks") and is_instance(visit.value, dict)


class Spelling(NamedTuple):
    # `trainer.history["loss"]`, and what a finding shows after it: `(Trainer)` or `in main()`.
    path: str
    where: str
    # `history`, and the subscripts after it.
    name: str
    keys: list[str]
    # The classes of the object whose attribute it is. Empty for a variable.
    owners: tuple[str, ...]
    is_users: bool


def spell(path: list[Visit], is_users: Callable[[str], bool]) -> Spelling:
    while len(path) > 1 and path[-1].text is None:
        path = path[:-1]
    texts = [f"[{text[1:]}]" if text[1:].isdigit() else text for text in (visit.text or "" for visit in path)]
    last = max((index for index, visit in enumerate(path) if _is_attribute(visit)), default=0)
    root, owner = path[0].root, path[last - 1].value if last else None
    name, keys = texts[last].lstrip("."), texts[last + 1 :]
    if type(owner) is types.FunctionType:
        is_own = is_users(owner.__code__.co_filename)
        return Spelling(name + "".join(keys), f"in {owner.__name__}()", name, keys, (), is_own)
    if last == 0:
        return Spelling("".join(texts), root.where, name, keys, (), root.is_users)

    def class_of(value: object) -> type:
        return value if is_instance(value, type) else type(value)  # type: ignore[return-value]

    # A path starts anew after a link that has no spelling, and at the user's own object within a library's.
    start = max((index for index in range(1, last) if not texts[index]), default=0)
    if not root.is_users:
        start = next((at for at in range(start, last) if _is_users_class(class_of(path[at].value), is_users)), start)
    # A class's attribute is the same by whatever way it was reached.
    start = last - 1 if is_instance(owner, type) else start
    first = path[start].value
    # What a library's function calls the user's object means nothing to the user.
    is_lent = not root.is_users and root.call is not None and _is_users_class(type(first), is_users)
    if is_instance(first, type):
        head, where = name_of(class_of(first)), ""
    elif start or is_lent or root.name == "self":
        head, where = "self", f"({name_of(type(first))})"
    else:
        is_local = root.is_users and root.call is not None
        head, where = root.name, f"({name_of(class_of(owner))}) {'' if is_local else root.where}".strip()
    owners = tuple(map(name_of, _objects.bases(class_of(owner))))
    is_own = _is_users_class(class_of(owner), is_users) or (root.is_users and type(owner) is types.SimpleNamespace)
    return Spelling(head + "".join(texts[start + 1 :]), where, name, keys, owners, is_own)


def _is_users_class(kind: type, is_users: Callable[[str], bool]) -> bool:
    name = _objects.module_of(kind)
    module = sys.modules.get(name)
    file = (
        _roots.namespace(module).get("__file__")
        if module is not None and is_instance(module, types.ModuleType)
        else None
    )
    return name == "__main__" or (type(file) is str and is_users(file))
