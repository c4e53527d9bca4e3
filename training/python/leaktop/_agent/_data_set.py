"""Lists the containers that a data set's code uses. It runs none of the program's code, and touches no item."""

import dis
import functools
import linecache
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, GetSetDescriptorType
from typing import Any, NamedTuple

from torch.utils.data import Dataset

Line = tuple[str, int]

# Data sets wrap one another, and have transforms and readers. This many objects are looked at.
_MOST_OWNERS = 64
_PLAIN: tuple[Any, ...] = (list, dict, set, deque, tuple)
_CACHE = type(functools.cache(len))


class Container(NamedTuple):
    name: str
    length: int
    limit: int | None
    # The lines that name it.
    uses: list[Line]

    def storing_line(self) -> Line | None:
        name = re.escape(self.name.rpartition(".")[2])
        stores = re.compile(rf"\b{name}(\[.*\])?(\s*\+?=[^=]|\.(append|appendleft|extend|add|setdefault|update)\()")
        return next((line for line in self.uses if stores.search(linecache.getline(*line))), None)


def containers(data_set: object, is_own: Callable[[str], bool]) -> dict[int, Container]:
    """By address, those that are named in code for which `is_own` holds."""
    found: dict[int, Container] = {}
    for functions, attributes in _owners(data_set, is_own):
        for function in functions:
            for name, is_global, line in _names(function.__code__):
                value = (function.__globals__ if is_global else attributes).get(name)
                if (size := _size(value)) is not None:
                    container = Container(name if is_global else f"self.{name}", *size, [])
                    found.setdefault(id(value), container).uses.append(line)
    return found


def has_code(data_set: object, is_own: Callable[[str], bool]) -> bool:
    """Whether `is_own` holds for a method of the data set or of its parts."""
    return any(functions for functions, _ in _owners(data_set, is_own))


def _owners(data_set: object, is_own: Callable[[str], bool]) -> Iterator[tuple[list[FunctionType], dict[str, Any]]]:
    """The methods and the attributes of the data set, and of each of its parts."""
    owners, is_own = [data_set], functools.cache(is_own)
    for owner in owners:
        members = {name: value for each in reversed(type(owner).__mro__) for name, value in vars(each).items()}
        attributes = members | _attributes(owner, members)
        yield _functions(members, is_own), attributes
        for part in _parts(attributes, is_own):
            if len(owners) < _MOST_OWNERS and all(part is not known for known in owners):
                owners.append(part)


def _attributes(owner: object, members: dict[str, Any]) -> dict[str, Any]:
    descriptor = members.get("__dict__")
    return dict(descriptor.__get__(owner)) if type(descriptor) is GetSetDescriptorType else {}


def _functions(members: dict[str, Any], is_own: Callable[[str], bool]) -> list[FunctionType]:
    """The methods that may run for each sample, the likeliest first."""
    names = sorted(members.keys() - {"__init__", "__len__"}, key=lambda name: (not name.startswith("__"), name))
    methods = (members[name].__wrapped__ if type(members[name]) is _CACHE else members[name] for name in names)
    return [method for method in methods if type(method) is FunctionType and is_own(method.__code__.co_filename)]


def _names(code: CodeType) -> Iterator[tuple[str, bool, Line]]:
    """Each attribute or global that the code reads, whether it is a global, and where."""
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL"):
            yield instruction.argval, instruction.opname == "LOAD_GLOBAL", (code.co_filename, line)
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _names(inner)


def _size(value: Any) -> tuple[int, int | None] | None:
    """The number of Python objects in a container, and its limit."""
    kind = type(value)
    if kind is _CACHE:
        info = value.cache_info()
        return info.currsize, info.maxsize
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return (value.size, None) if value.dtype.hasobject else None
    base = next((base for base in _PLAIN if issubclass(kind, base)), None)
    return None if base is None else (base.__len__(value), base.maxlen.__get__(value) if base is deque else None)


def _parts(attributes: dict[str, Any], is_own: Callable[[str], bool]) -> Iterator[object]:
    for value in attributes.values():
        for part in value if type(value) is list and len(value) <= _MOST_OWNERS else [value]:
            classes = type(part).__mro__
            if any(each is Dataset for each in classes) or _functions(dict(vars(classes[0])), is_own):
                yield part
