"""Shows the probe the work that runs no operators: compiled code, and the replay of a CUDA graph."""

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from leaktop import _native, _state
from leaktop._agent import _patches, _pools
from leaktop._agent._boundary import hook
from leaktop._agent._uncompiled import never_compile

# For each CUDA graph, the optimizer whose step it has captured.
_captured: "weakref.WeakKeyDictionary[object, int | None]" = weakref.WeakKeyDictionary()
_capturing: list[int] | None = None
_wraps_graphs = False


def install() -> None:
    global _wraps_graphs
    _wraps_graphs = False
    _wrap_graphs()
    _patches.wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)
    for name, wrapper in (("capture_begin", _begin_capture), ("capture_end", _end_capture), ("replay", _replay)):
        _patches.wrap(torch.cuda.CUDAGraph, name, wrapper)


def is_capturing() -> bool:
    return _capturing is not None


def optimizer_stepped(session: _native.Session, serial: int) -> None:
    if _capturing is not None:
        _capturing.append(serial)
    elif _captured or _pools.last or session.has_seen_pools():
        _pools.measure()


@hook
def _wrap_graphs() -> None:
    """Importing the compiler takes seconds, so this waits until the program has."""
    global _wraps_graphs
    graphs = getattr(sys.modules.get("torch._inductor.output_code"), "CompiledFxGraph", None)
    if graphs is not None and not _wraps_graphs and _state.session is not None:
        _wraps_graphs = True
        _patches.wrap(graphs, "__call__", _run_graph)


def _compile(compile_graph: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    compiled = compile_graph(*args, **kwargs)
    _wrap_graphs()
    return compiled


def _reference_counts(items: Sequence[object]) -> list[int]:
    return list(map(sys.getrefcount, items))


# Python's releases differ in how many references the counting itself takes.
_COUNT_IF_UNSHARED = _reference_counts([object()])[0]


def _run_graph(run: Callable[..., Any], *args: Any) -> Any:
    results = run(*args)
    _show_results(results)
    return results


@hook
def _show_results(results: Any) -> None:
    if (session := _state.session) and session.is_tracing() and type(results) in (tuple, list):
        # An input may be among them. What is new has no reference but the tuple's.
        are_new = [count <= _COUNT_IF_UNSHARED for count in _reference_counts(results)]
        session.show_compiled([pair for pair in zip(results, are_new, strict=True) if type(pair[0]) is torch.Tensor])


def _begin_capture(begin: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    global _capturing
    begin(*args, **kwargs)
    _capturing = []


def _end_capture(end: Callable[..., None], graph: object, *args: Any, **kwargs: Any) -> None:
    _note_capture(graph)
    end(graph, *args, **kwargs)


@hook
def _note_capture(graph: object) -> None:
    global _capturing
    stepped, _capturing = _capturing, None
    _captured[graph] = stepped[0] if stepped else None


def _replay(replay: Callable[..., None], graph: object, *args: Any, **kwargs: Any) -> None:
    replay(graph, *args, **kwargs)
    _note_replay(graph, sys._getframe(2).f_globals.get("__name__"))


@hook
def _note_replay(graph: object, caller: object) -> None:
    _pools.measure()
    # torch.compile replays graphs of its own, within passes that are seen anyway.
    if (session := _state.session) and not str(caller).startswith("torch."):
        session.graph_replayed(id(graph), _captured.get(graph))


for _wrapper in (_compile, _run_graph, _begin_capture, _end_capture, _replay):
    never_compile(_wrapper)
