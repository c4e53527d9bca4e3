"""Python's objects as a graph with named edges. Nothing here runs the program's own code."""

import gc
import opcode
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from leaktop import _native

# `.name`, `["key"]` or `[2]`; None for a link that has no spelling.
Edge = tuple[str | None, object]

# By address, since hashing a class may call its metaclass.
_LEAVES = frozenset(
    map(id, (type(None), bool, int, float, complex, str, bytes, types.CodeType, types.BuiltinFunctionType))
)
_CONTAINERS = (list, dict, tuple, deque, set, frozenset)
# Modules have a dozen empty tables each.
_OFTEN_EMPTY = frozenset(map(id, (*_CONTAINERS, OrderedDict)))
_TENSOR_HOOKS = {name: vars(torch._C.TensorBase)[name] for name in ("_backward_hooks", "_post_accumulate_grad_hooks")}
_LONGEST_KEY = 60
_NATIVE_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_ATTRIBUTE_WRITES = [opcode.opmap["STORE_ATTR"], opcode.opmap["DELETE_ATTR"]]


def is_instance(value: object, kind: type | tuple[type, ...]) -> bool:
    """isinstance, without asking a proxy what it claims to be."""
    return issubclass(type(value), kind)


def is_leaf(value: object) -> bool:
    """Whether the walk ends here. What a module or one of torch's classes holds is found from the other end."""
    kind = type(value)
    if issubclass(kind, type):
        return str(type.__getattribute__(value, "__dict__").get("__module__")).startswith("torch.")
    return id(kind) in _LEAVES or (id(kind) in _OFTEN_EMPTY and not value) or issubclass(kind, types.ModuleType)


def name_of(kind: type) -> str:
    return str(type.__getattribute__(kind, "__name__"))


def module_of(kind: type) -> str:
    return str(vars(type)["__module__"].__get__(kind))


def bases(kind: type) -> tuple[type, ...]:
    found: tuple[type, ...] = type.__getattribute__(kind, "__mro__")
    return found


def is_array(value: object) -> bool:
    return name_of(type(value)) == "ndarray" and module_of(type(value)) == "numpy"


def is_container(value: object) -> bool:
    return issubclass(type(value), _CONTAINERS)


def gradient(leaf: torch.Tensor) -> object:
    """`leaf.grad`, which cannot be read as such: another thread may be clearing it."""
    return _native.gradient(leaf, sys._current_frames, _ATTRIBUTE_WRITES)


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
        values: list[Edge] = [(_subscript(key), item) for key, item in pairs]
        return values + [(None, key) for key, _ in pairs]
    if kind in (set, frozenset):
        return [(None, item) for item in list(islice(kind.__iter__(value), start, stop))]
    last = kind.__len__(value) - 1 - start
    items = tuple.__getitem__(value, slice(last, None, -1))[: stop - start] if kind is tuple else None
    newest_first = items if items is not None else list(islice(kind.__reversed__(value), start, stop))
    return [(f"[{last - index}]", item) for index, item in enumerate(newest_first)]


def _subscript(key: object) -> str:
    if type(key) is str and len(key) <= _LONGEST_KEY:
        return f'["{key}"]'
    return f"[{key}]" if type(key) is int and key.bit_length() < 64 else "[...]"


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
    namespaces = [type.__getattribute__(base, "__dict__") for base in bases(kind)]
    attributes = _instance_dict(value, namespaces)
    found = _attributes(attributes)
    if issubclass(kind, torch.nn.Module):
        # These are spelled as attributes of the module itself.
        for table in ("_parameters", "_buffers", "_modules"):
            found[:0] = _attributes(attributes[table]) if is_instance(attributes.get(table), dict) else []
        found = [edge for edge in found if edge[0] not in ("._parameters", "._buffers", "._modules")]
    elif issubclass(kind, torch.Tensor):
        found.extend((f".{name}", table.__get__(value)) for name, table in _TENSOR_HOOKS.items())
        if kind is torch.nn.Parameter and value.is_leaf:
            found.append((".grad", gradient(value)))
    elif is_array(value):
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
