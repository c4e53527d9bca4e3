"""Finds the limit of a container's length, so that one that is still filling is not called a leak."""

import ast
import operator
from collections import deque
from collections.abc import Iterator
from itertools import repeat

import torch

from leaktop import _objects
from leaktop._paths import Route
from leaktop._roots import Root
from leaktop._source import last_name
from leaktop._uses import Use, mentions

_REMOVES = ("pop", "popleft", "popitem", "remove", "heappop")


def filled(route: Route, name: str, uses: list[Use], roots: list[Root]) -> float | None:
    """How full the holder is, if it has a limit."""
    objects = [visit.value for visit in route.to_holder]
    for queue in (*objects, *(visit.value for visit in route.beyond)):
        if type(queue) is deque and queue.maxlen:
            return len(queue) / queue.maxlen
    names = [*objects[-2:-1], *(root.value for root in roots if root.is_users)]
    limits = [_value_of(limit, roots, names) for use in uses for limit in _limits_at(use, name)]
    length = _objects.length(objects[-1])
    for size in filter(None, (_ring_size(use, name) for use in uses)):
        is_own_length = isinstance(size, ast.Call) and last_name(size) == "len" and mentions(size, name)
        limits.append(length if is_own_length else _value_of(size, roots, names))
    limit = min(filter(None, [*limits, *map(_history_size, objects)]), default=None)
    # It is trimmed once it has one entry too many. Longer than that, it is evidently not.
    return (length - _vacant(objects[-1])) / (limit + 1) if limit and 0 < length <= limit else None


def _vacant(container: object) -> int:
    return sum(map(operator.is_, container, repeat(None))) if type(container) is list else 0


def _ring_size(use: Use, name: str) -> ast.expr | None:
    """The 80 of `kept[step % 80] = new`."""
    match use.node, use.assigned:
        case ast.Subscript(slice=ast.BinOp(op=ast.Mod(), right=size)), ast.expr() as value:
            return size if isinstance(use.parent, ast.Assign) and not mentions(value, name) else None
    return None


def _limits_at(use: Use, name: str) -> Iterator[ast.expr]:
    statement = use.file.statement_of(use.node)
    if (value := use.assigned) is not None and isinstance(statement, ast.Assign):
        # `kept = sorted(kept)[:5]` and `kept = [*kept[-80:], new]`.
        parts = [value, *(each.value for each in getattr(value, "elts", ()) if isinstance(each, ast.Starred))]
        key = getattr(use.node, "slice", None)
        if key is None or isinstance(key, ast.Slice):
            own = (part for part in parts if mentions(part, name))
            yield from (limit for part in own for limit in _kept_by(part))
    elif isinstance(statement, ast.Delete) and isinstance(key := getattr(use.node, "slice", None), ast.Slice):
        # `del kept[:-80]` and `del kept[5:]`.
        yield from _kept_by(ast.Subscript(use.node, ast.Slice(key.upper, key.lower)))
    elif isinstance(statement, ast.If | ast.While) and last_name(use.parent or use.node) == "len":
        # `if len(kept) > 80: kept.pop(0)`.
        test = statement.test
        is_full = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt | ast.GtE | ast.Eq)
        if isinstance(test, ast.Compare) and is_full and test.left is use.parent:
            if any(_removes(node, name) for line in statement.body for node in ast.walk(line)):
                yield test.comparators[0]


def _kept_by(value: ast.expr) -> Iterator[ast.expr]:
    match value:
        case ast.Subscript(slice=ast.Slice(lower=ast.UnaryOp(op=ast.USub(), operand=limit), upper=None)):
            yield limit
        case ast.Subscript(slice=ast.Slice(lower=None, upper=ast.expr() as limit)):
            yield limit


def _removes(node: ast.AST, name: str) -> bool:
    is_removal = isinstance(node, ast.Delete) or (isinstance(node, ast.Call) and last_name(node) in _REMOVES)
    return is_removal and mentions(node, name)


def _value_of(limit: ast.expr, roots: list[Root], owners: list[object]) -> int | None:
    """A number, a variable, or an attribute of the holder's owner or of a variable."""
    values: Iterator[object]
    match limit:
        case ast.Constant(value=value):
            values = iter([value])
        case ast.Name(id=name):
            values = (root.value for root in roots if root.name == name and root.is_users)
        case ast.Attribute(attr=name):
            values = (value for owner in owners for text, value in _objects.links(owner) if text == f".{name}")
        case _:
            return None
    return next((value for value in values if type(value) is int and value > 0), None)


def _history_size(owner: object) -> int | None:
    """L-BFGS keeps so many of its latest steps."""
    if not _objects.is_instance(owner, torch.optim.Optimizer):
        return None
    defaults = dict(_objects.links(owner)).get(".defaults")
    size = defaults.get("history_size") if type(defaults) is dict else None
    return size if type(size) is int else None
