"""Python's objects as a graph with named edges. Nothing here runs the program's own code."""

import gc
import inspect
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch

# Of a larger container, only the newest entries are looked at.
_MOST_ENTRIES = 100_000
_LEAVES = frozenset({type(None), bool, int, float, complex, str, bytes, types.CodeType, types.BuiltinFunctionType})


class Root(NamedTuple):
    """A variable."""

    name: str
    # `in main()`, `in module data`, or nothing for a global of the script.
    where: str
    value: object
    is_users: bool


class Edge(NamedTuple):
    # `.name` or `["key"]`; empty for a position in a container, and None for a link that has no spelling.
    text: str | None
    value: object


def is_instance(value: object, kind: type | tuple[type, ...]) -> bool:
    """isinstance, without asking a proxy what it claims to be."""
    return issubclass(type(value), kind)


def is_leaf(value: object) -> bool:
    return type(value) in _LEAVES or is_instance(value, types.ModuleType)


def module_roots(module: types.ModuleType, is_users: bool) -> Iterator[Root]:
    variables = dict(vars(module))
    where = "" if variables.get("__name__") == "__main__" else f"in module {variables.get('__name__')}"
    return (Root(name, where, value, is_users) for name, value in variables.items() if not name.startswith("__"))


def roots(is_users: Callable[[str], bool]) -> list[Root]:
    """The locals of every running function and the globals of the user's modules, the longest-lived first."""
    found: list[Root] = []
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if is_instance(module, types.ModuleType) else None
        if module is sys.modules.get("__main__") or (isinstance(file, str) and is_users(file)):
            found.extend(module_roots(module, is_users=True))
    # No variable here may hold this function's own frame: that cycle would keep all that was found.
    for stack in map(_programs_frames, sys._current_frames().values()):
        for frame in reversed(stack):
            code = frame.f_code
            where = f"in {code.co_name}()" if code.co_flags & inspect.CO_OPTIMIZED else ""
            found.extend(Root(name, where, value, is_users(code.co_filename)) for name, value in _locals(frame))
    return sorted(found, key=lambda root: not root.is_users)


def _programs_frames(frame: types.FrameType | None) -> list[types.FrameType]:
    stack = []
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("leaktop."):
            stack.append(frame)
        frame = frame.f_back
    return stack


def _locals(frame: types.FrameType) -> list[tuple[str, object]]:
    variables = frame.f_locals
    items = [(name, value) for name, value in variables.items() if not name.startswith("__")]
    # Before Python 3.13 this is a copy that the frame keeps, and it would keep every value alive.
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict and frame.f_trace is None:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return items


def edges(value: Any) -> list[Edge]:
    """What `value` refers to."""
    if is_instance(value, type):
        return _attributes(dict(type.__getattribute__(value, "__dict__")))
    if type(value) is types.FunctionType:
        return _closure(value)
    if type(value) is types.FrameType:
        # A traceback keeps a finished call's variables. Those of a running call are roots already.
        shared = (id(value.f_globals), id(value.f_builtins))
        return [Edge(None, item) for item in gc.get_referents(value) if id(item) not in shared]
    if type(value) in (list, tuple, deque):
        return [Edge("", item) for item in islice(reversed(value), _MOST_ENTRIES)]
    found = _entries(value) if is_instance(value, dict) else []
    attributes = _instance_dict(value)
    found.extend(_attributes(attributes))
    if is_instance(value, torch.nn.Module):
        # These are spelled as attributes of the module itself.
        for table in ("_parameters", "_buffers", "_modules"):
            found[:0] = _attributes(attributes.get(table, {}))
        found = [edge for edge in found if edge.text not in ("._parameters", "._buffers", "._modules")]
    elif type(value) is torch.nn.Parameter and value.is_leaf:
        found.append(Edge(".grad", value.grad))
    elif type(value).__name__ == "ndarray" and type(value).__module__ == "numpy":
        found.append(Edge(None, value.base))
    found.extend(_slots(value))
    named = {id(attributes), *(id(edge.value) for edge in found)}
    unnamed = (item for item in gc.get_referents(value)[-_MOST_ENTRIES:] if id(item) not in named)
    return found + [Edge(None, item) for item in unnamed]


def _instance_dict(value: object) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return attributes if type(attributes) is dict else {}


def _attributes(attributes: dict[str, Any]) -> list[Edge]:
    return [Edge(f".{name}", item) for name, item in list(attributes.items()) if type(name) is str]


def _slots(value: object) -> Iterator[Edge]:
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if type(slot) is types.MemberDescriptorType:
                    try:
                        yield Edge(f".{name}", slot.__get__(value))
                    except AttributeError:
                        continue


def _entries(table: dict[Any, Any]) -> list[Edge]:
    entries = list(islice(reversed(dict.items(table)), _MOST_ENTRIES))
    values = [Edge(f'["{key}"]' if type(key) is str else "", item) for key, item in entries]
    return values + [Edge("", key) for key, _ in entries]


def _closure(function: types.FunctionType) -> list[Edge]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    captured = [Edge(f".{name}", item) for name, cell in cells for item in gc.get_referents(cell)]
    defaults = function.__defaults__ or ()
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    given = dict(zip(reversed(names), reversed(defaults), strict=False))
    return captured + _attributes({**given, **(function.__kwdefaults__ or {}), **function.__dict__})
