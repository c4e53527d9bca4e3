"""Starts and ends the watching of this process."""

import atexit
import multiprocessing
import os
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from leaktop import _native, _state
from leaktop._agent import _children, _ending, _forks, _hooks, _seeds, _workers
from leaktop._agent._optimizers import optimizers
from leaktop._build import _shim

Origin = Literal["program", "fork", "notebook", "test", "attach"]


class Setting(NamedTuple):
    """The native module reads it."""

    program: str
    # It starts in the middle of a program, and leaves the terminal to it.
    embedded: bool
    origin: Origin
    # Of `leaktop attach`: the folder for the socket, and its options.
    request: tuple[str, str] | None
    # Of a test: the folder of its settings, and the growth that its marker calls intended.
    test: tuple[Path, Sequence[str]] | None


_is_block = False
_watches_forks = False
# Whether `leaktop run` watches the whole program, so that watching goes on after a block.
_watches_program = False


def attach_to_program() -> None:
    """Watches the whole of a program that `leaktop run` has started."""
    global _watches_program
    if "LEAKTOP_SOCKET" in os.environ and _state.session is None:
        _watches_program = True
        _seeds.seed_if_asked()
        _start(embedded=False)
        # multiprocessing has started this process, or is just doing so.
        if multiprocessing.parent_process() or hasattr(multiprocessing.current_process(), "_inheriting"):
            _ending.follow_target()
            _forks.finish_before_exit(finish_or_say)
        atexit.register(lambda: finish_or_say(_ending.of_program()))


def start_embedded(origin: Origin, test: tuple[Path, Sequence[str]] | None = None) -> _native.Session:
    """Starts the session of a `watch` block. It takes the place of one that covers the whole program."""
    global _is_block
    if _state.session is not None and _is_block:
        raise RuntimeError("this process is already being watched; end that `with leaktop.watch()` block first")
    finish(None)
    session = _start(embedded=True, origin=origin, test=test)
    _is_block = True
    return session


def end_block(error: BaseException | None) -> tuple[str, str] | None:
    """Ends the session of a `watch` block. Under `leaktop run`, a new one takes over for the rest of the program."""
    try:
        return finish(error)
    finally:
        if _watches_program:
            _resume()


def _resume() -> None:
    try:
        _start(embedded=True)
    except RuntimeError as error:
        print(f"leaktop: the rest of the program runs unwatched: {error}", file=sys.stderr)


def watch_kernel() -> _native.Session:
    """Watches a notebook until further notice."""
    finish(None)
    atexit.unregister(_finish_kernel)
    atexit.register(_finish_kernel)
    return _start(embedded=True, origin="notebook")


def _finish_kernel() -> None:
    finish_or_say(_ending.by(None))


def start_visit(shim: Path, request: tuple[str, str], guard: AbstractContextManager[None]) -> _native.Session:
    """Starts the session of `leaktop attach`, which has compiled the shim. `guard` goes around the hooks' coming."""
    return _start(embedded=True, origin="attach", shim=shim, request=request, guard=guard)


def _start(
    embedded: bool,
    origin: Origin = "program",
    shim: Path | None = None,
    request: tuple[str, str] | None = None,
    guard: AbstractContextManager[None] | None = None,
    test: tuple[Path, Sequence[str]] | None = None,
) -> _native.Session:
    global _is_block, _watches_forks
    _forks.before_session()
    package = Path(__file__).parents[1]
    # The demo, in a folder of the package, counts as a program of the user's.
    own = [path for path in package.iterdir() if path.name != "demo"]
    machinery = [Path(torch.__file__).parent, Path(sysconfig.get_path("stdlib")), *own]
    program = _ending.encodable(Path(sys.argv[0]).name) if sys.argv and sys.argv[0] else "python"
    setting = Setting("notebook" if origin == "notebook" else program, embedded, origin, request, test)
    session = _native.Session(shim or _shim.build(_shim.find_torch()), setting, machinery, optimizers)
    _state.session, _is_block, _watches_forks = session, False, origin != "attach"
    if caution := _shim.caution(_shim.find_torch()):
        session.warn(caution)
    with guard or nullcontext():
        _hooks.install()
    _children.install()
    _workers.install(machinery)
    return session


def finish(error: BaseException | None) -> tuple[str, str] | None:
    """Ends the session, if there is one, and gives its report as JSON and text. `error` is what has ended it."""
    return _finish(_ending.by(error))


def _finish(end: _ending.End) -> tuple[str, str] | None:
    session, _state.session = _state.session, None
    if session is None:
        return None
    _hooks.remove()
    _native.stop_tracing()
    return session.finish(*end)


def finish_or_say(end: _ending.End) -> None:
    try:
        _finish(end)
    except RuntimeError as error:
        print(f"leaktop: {error}", file=sys.stderr)


def _in_fork() -> None:
    is_watched = _state.session is not None and _watches_forks
    _state.leave_to_parent()
    # A worker that is forked during a look at the heap must not go on tracing.
    _native.stop_tracing()
    if is_watched:
        _forks.await_training(lambda: _start(embedded=True, origin="fork"), finish_or_say)


os.register_at_fork(after_in_child=_in_fork)
