"""What libtorch and Python keep by themselves, where no variable shows it."""

import ast
import gc
import sys
from typing import Any

import torch

from leaktop import _lifespan, _roots
from leaktop._describe import first_of
from leaktop._keeper import Keeper, Keeping, Store
from leaktop._source import Loop, Source, last_name


def _keeper(path: str, name: str, keeping: Keeping, store: Store | None) -> Keeper:
    return Keeper(path, name, name, path, keeping, store)


def autocast(source: Source) -> Keeper | None:
    """The autocast block around a loop that is running, if there is one."""
    for index, (name, line) in enumerate(source.running):
        file = source.file(name)
        node = file.at(line) if file else None
        if file is None or node is None:
            continue
        has_loop = any(map(source.is_in_loop, source.running[index + 1 :]))
        for around in file.ancestors(node):
            has_loop |= isinstance(around, Loop)
            blocks = [item.context_expr for item in getattr(around, "items", ())] + getattr(
                around, "decorator_list", []
            )
            for call in blocks:
                if has_loop and isinstance(call, ast.Call) and last_name(call) == "autocast":
                    text = file.text_of(call) or ""
                    separator = ", " if call.args or call.keywords else ""
                    edited = file.with_replaced(call, f"{text[:-1].rstrip(', ')}{separator}cache_enabled=False)")
                    can_edit = text and "cache_enabled" not in text
                    store = Store((name, call.lineno), edited if can_edit else None)
                    return _keeper("autocast's cache", "autocast", "Autocast", store)
    return None


def garbage(source: Source) -> Keeper:
    """For a program that has turned the collector off, and may run it by hand."""
    calls = [found for found in source.calls("collect") if _is_of_gc(found[1])]
    is_collected = any(_lifespan.is_regular(file, call, source, set()) for file, call in calls)
    found = _keeper("cyclic garbage, while the collector is off", "garbage", "Garbage", None)
    return found._replace(lifespan="Round" if is_collected else "Program")


def _is_of_gc(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and last_name(call.func.value) == "gc"


def counts(collects: bool, inventories: int) -> dict[Keeping, int]:
    """A number for each that rises for as long as it keeps more."""
    registry: Any = torch.jit._state._python_cu
    found: dict[Keeping, int] = {"TracedGraphs": len(registry.get_functions())}
    profiler = sys.modules.get("torch.autograd.profiler")
    if profiler is not None and _roots.namespace(profiler).get("_is_profiler_enabled") is True:
        found["Profiler"] = inventories
    if not collects:
        found["Garbage"] = gc.get_count()[0]
    return found


def counted(keeping: Keeping, source: Source) -> Keeper:
    if keeping == "Profiler":
        store = first_of(source.calls("profile", "emit_nvtx", "emit_itt", "PyTorchProfiler"))
        return _keeper("the profiler", "profiler", keeping, store)
    if keeping == "TracedGraphs":
        store = first_of(source.calls("trace", "trace_module", "script", "to_torchscript"))
        return _keeper("TorchScript's traced graphs", "TorchScript", keeping, store)
    return garbage(source)
