"""The program's variables, read without the program noticing."""

import _thread
import ctypes
import gc
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from leaktop import _cells, _native
from leaktop._objects import is_instance

_append_variable = ctypes.PYFUNCTYPE(
    None, ctypes.py_object, ctypes.py_object, ctypes.c_size_t, ctypes.c_size_t, ctypes.py_object
)(_native.frame_reader())


Line = tuple[str, int]


class Call(NamedTuple):
    """A running function."""

    code: types.CodeType
    line: int
    thread: int
    # The lines of the user's functions that are waiting for it, the outermost first.
    callers: tuple[Line, ...]


class Root(NamedTuple):
    """A variable."""

    name: str
    # `in main()`, `in module data`, or nothing for a global of the script.
    where: str
    value: object
    is_users: bool
    # None for a global.
    call: Call | None = None


def namespace(module: types.ModuleType) -> dict[str, Any]:
    """`vars` would make a lazy module load itself."""
    variables: dict[str, Any] = vars(types.ModuleType)["__dict__"].__get__(module)
    return variables


def modules() -> list[types.ModuleType]:
    return [module for module in list(sys.modules.values()) if is_instance(module, types.ModuleType)]


def _users_modules(is_users: Callable[[str], bool]) -> Iterator[types.ModuleType]:
    for module in modules():
        file = namespace(module).get("__file__")
        if module is sys.modules.get("__main__") or (type(file) is str and is_users(file)):
            yield module


def users_files(is_users: Callable[[str], bool]) -> set[str]:
    """The source files of the user's modules and running functions."""
    imported = (namespace(module) for module in _users_modules(is_users))
    # Some of torch's modules name a file that does not exist, and have no spec.
    files = {variables.get("__file__", "") for variables in imported if variables.get("__spec__") is not None}
    files.update(frame.f_code.co_filename for _, stack in _programs_stacks() for frame in stack)
    files.update(_cells.files())
    return {file for file in files if file and is_users(file)}


def module_roots(module: types.ModuleType, is_users: bool) -> Iterator[Root]:
    variables = namespace(module).copy()
    where = "" if variables.get("__name__") == "__main__" else f"in module {variables.get('__name__')}"
    return (Root(name, where or _cells.meaning(name), value, is_users) for name, value in _named(variables))


def roots(is_users: Callable[[str], bool]) -> list[Root]:
    """The locals of every running function and the globals of the user's modules, the longest-lived first."""
    found = [root for module in _users_modules(is_users) for root in module_roots(module, is_users=True)]
    for frame, call in _calls(is_users):
        is_function = bool(call.code.co_flags & inspect.CO_OPTIMIZED)
        where, is_own = f"in {call.code.co_name}()" if is_function else "", is_users(call.code.co_filename)
        variables = _named(_locals(frame))
        found.extend(Root(name, where, value, is_own, call if is_function else None) for name, value in variables)
    return [root for root in found if root.call is not None or not _cells.is_alias(root.name)]


def running_lines(is_users: Callable[[str], bool]) -> list[Line]:
    """Where the user's functions are now."""
    return [(call.code.co_filename, call.line) for _, call in _calls(is_users) if is_users(call.code.co_filename)]


def _calls(is_users: Callable[[str], bool]) -> Iterator[tuple[types.FrameType, Call]]:
    for thread, stack in _programs_stacks():
        callers: tuple[Line, ...] = ()
        for frame in stack:
            file, line = frame.f_code.co_filename, frame.f_lineno or 0
            yield frame, Call(frame.f_code, line, thread, callers)
            callers += ((file, line),) if is_users(file) and (file, line) not in callers else ()


def _named(variables: dict[Any, object]) -> list[tuple[str, object]]:
    return [(name, value) for name, value in variables.items() if type(name) is str and not name.startswith("__")]


def _programs_stacks() -> list[tuple[int, list[types.FrameType]]]:
    """The frames of each thread, the outermost first."""
    threads = sys._current_frames()
    # No variable here may hold this function's own frame: that cycle would keep every other frame alive.
    del threads[_thread.get_ident()]
    stacks = []
    # The main thread is the oldest, and comes last.
    for thread, innermost in reversed(threads.items()):
        stack = reversed([frame for frame, _ in traceback.walk_stack(innermost)])
        stacks.append((thread, [f for f in stack if not str(f.f_globals.get("__name__")).startswith("leaktop.")]))
    return stacks


def _locals(frame: types.FrameType) -> dict[str, object]:
    code = frame.f_code
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return frame.f_globals.copy()
    # An argument that a closure captures has two slots in Python 3.10, and one after that.
    cells = [name for name in code.co_cellvars if sys.version_info < (3, 11) or name not in code.co_varnames]
    variables = {}
    for index, name in enumerate((*code.co_varnames, *cells, *code.co_freevars)):
        values: list[object] = []
        _append_variable(frame, code, sys.version_info.minor, index, values)
        if values and type(values[0]) is types.CellType:
            values = gc.get_referents(values[0])
        if values:
            variables[name] = values[0]
    return variables
