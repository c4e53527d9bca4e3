"""Python's objects as a graph with named edges. Nothing here runs the program's own code."""

import gc
import types
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

# `.name` or `["key"]`; empty for a position in a container, and None for a link that has no spelling.
Edge = tuple[str | None, object]

# By address, since hashing a class may call its metaclass.
_LEAVES = frozenset(
    map(id, (type(None), bool, int, float, complex, str, bytes, types.CodeType, types.BuiltinFunctionType))
)
_CONTAINERS = (list, dict, tuple, deque, set, frozenset)
_NATIVE_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def is_instance(value: object, kind: type | tuple[type, ...]) -> bool:
    """isinstance, without asking a proxy what it claims to be."""
    return issubclass(type(value), kind)


def is_leaf(value: object) -> bool:
    """Whether the walk ends here. What a module or one of torch's classes holds is found from the other end."""
    kind = type(value)
    if issubclass(kind, type):
        return str(type.__getattribute__(value, "__dict__").get("__module__")).startswith("torch.")
    return id(kind) in _LEAVES or issubclass(kind, types.ModuleType)


def name_of(kind: type) -> str:
    return str(type.__getattribute__(kind, "__name__"))


def subclasses(kind: type) -> Iterator[type]:
    """The class, and all that derive from it."""
    yield kind
    derived: list[type] = type.__subclasses__(kind)
    for subclass in derived:
        yield from subclasses(subclass)


def _container_type(value: object) -> Any:
    """The built-in whose methods read the container, whatever a subclass overrides."""
    return next((kind for kind in _CONTAINERS if issubclass(type(value), kind)), None)


def length(value: object) -> int:
    """How many entries a container has. Anything else has none."""
    return int(_container_type(value).__len__(value)) if issubclass(type(value), _CONTAINERS) else 0


def entries(value: Any, start: int, stop: int) -> list[Edge]:
    """Some of a container's entries, counted from the newest."""
    kind = _container_type(value)
    if kind is dict:
        pairs = list(islice(reversed(dict.items(value)), start, stop))
        values: list[Edge] = [(f'["{key}"]' if type(key) is str else "", item) for key, item in pairs]
        return values + [("", key) for key, _ in pairs]
    newest_first = kind.__reversed__(value) if kind in (list, deque) else kind.__iter__(value)
    return [("", item) for item in list(islice(newest_first, start, stop))]


def links(value: Any) -> list[Edge]:
    """What `value` refers to, other than its entries."""
    kind = type(value)
    if any(kind is container for container in _CONTAINERS):
        return []
    if issubclass(kind, type):
        return _attributes(dict(type.__getattribute__(value, "__dict__")))
    if kind is types.FunctionType:
        return _closure(value)
    if kind is types.FrameType:
        # A traceback keeps a finished call's variables. Those of a running call are roots already.
        shared = (id(value.f_globals), id(value.f_builtins))
        return [(None, item) for item in gc.get_referents(value) if id(item) not in shared]
    namespaces = [type.__getattribute__(base, "__dict__") for base in type.__getattribute__(kind, "__mro__")]
    attributes = _instance_dict(value, namespaces)
    found = _attributes(attributes)
    if issubclass(kind, torch.nn.Module):
        # These are spelled as attributes of the module itself.
        for table in ("_parameters", "_buffers", "_modules"):
            found[:0] = _attributes(attributes[table]) if is_instance(attributes.get(table), dict) else []
        found = [edge for edge in found if edge[0] not in ("._parameters", "._buffers", "._modules")]
    elif kind is torch.nn.Parameter and value.is_leaf:
        found.append((".grad", value.grad))
    elif name_of(kind) == "ndarray" and kind.__module__ == "numpy":
        found.append((None, value.base))
    found.extend(_slots(value, namespaces))
    if issubclass(kind, _CONTAINERS):
        return found
    named = {id(attributes), *(id(item) for _, item in found)}
    return found + [(None, item) for item in gc.get_referents(value) if id(item) not in named]


def _instance_dict(value: object, namespaces: list[Any]) -> dict[str, Any]:
    """A proxy may define `__dict__` as a property, which is passed over."""
    descriptors = (namespace.get("__dict__") for namespace in namespaces)
    native: Any = next((found for found in descriptors if is_instance(found, _NATIVE_DESCRIPTORS)), None)
    try:
        attributes = native.__get__(value)
    except (AttributeError, TypeError):
        return {}
    return attributes if type(attributes) is dict else {}


def _attributes(attributes: dict[str, Any]) -> list[Edge]:
    return [(f".{name}", item) for name, item in list(dict.items(attributes)) if type(name) is str]


def _slots(value: object, namespaces: list[Any]) -> Iterator[Edge]:
    for namespace in namespaces:
        if "__slots__" in namespace:
            for name, slot in list(namespace.items()):
                if type(slot) is types.MemberDescriptorType:
                    try:
                        yield f".{name}", slot.__get__(value)
                    except (AttributeError, TypeError):
                        continue


def _closure(function: types.FunctionType) -> list[Edge]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    captured: list[Edge] = [(f".{name}", item) for name, cell in cells for item in gc.get_referents(cell)]
    defaults = function.__defaults__ or ()
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    given = dict(zip(reversed(names), reversed(defaults), strict=False))
    return captured + _attributes({**given, **(function.__kwdefaults__ or {}), **function.__dict__})
