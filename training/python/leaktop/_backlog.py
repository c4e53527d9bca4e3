"""Finds the tensors that a leak kept before the session began. The probe's `engine/backlog.rs` says what for."""

import time
from collections.abc import Callable
from typing import Any

import torch

from leaktop import _objects, _paths, _roots
from leaktop._objects import is_instance
from leaktop._walk import Kept, Visit, Walk, Wanted

_WALK_SECONDS = 0.5


def find(leaks: list[list[Kept]], is_users: Callable[[str], bool]) -> list[torch.Tensor]:
    walk = Walk(Wanted(dict(enumerate(leaks))))
    walk.add(_roots.roots(is_users))
    walk.run(time.thread_time() + _WALK_SECONDS)
    found: list[torch.Tensor] = []
    for leak, hits in walk.hits.items():
        route = _paths.route(hits, [born for _, _, born in leaks[leak]], is_pile=True)
        if route is not None and route.beyond:
            found += _alike(route.to_holder[-1].value, route.beyond)
    return found


def _alike(holder: object, way: list[Visit]) -> list[torch.Tensor]:
    """Takes the way to one of the leak's tensors from every entry of the holder."""
    values: list[Any] = [item for _, item in _edges(holder)]
    for above, visit in zip(way, way[1:], strict=False):
        # A list within an entry, as one for each epoch, may be of any length.
        takes_all = is_instance(above.value, list)
        edges = (edge for value in values for edge in _edges(value))
        values = [item for text, item in edges if takes_all or text == visit.text]
    operator = type(way[-1].value.grad_fn)
    tensors = (value for value in values if is_instance(value, torch.Tensor))
    return [tensor for tensor in tensors if type(tensor.grad_fn) is operator]


def _edges(value: object) -> list[_objects.Edge]:
    length = _objects.length(value)
    return _objects.entries(value, 0, length) if length else _objects.links(value)
