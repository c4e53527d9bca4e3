"""The functions that a program may call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsFloat

from leaktop import _state
from leaktop._notebook import _cells
from leaktop._run import Run


def step() -> None:
    """Marks the end of a step. From the first call on, leaktop no longer looks for steps by itself."""
    if _state.wake is not None:
        _state.wake()
    if session := _state.session:
        session.step()


def scalar(name: str, value: SupportsFloat) -> None:
    """Records a number for this step and, until it is recorded again, for later ones."""
    if session := _state.session:
        session.scalar(name, float(value))


def latest() -> dict[str, float]:
    """The figures of the last step, for your own logger: `leaktop/tensor_bytes`, `leaktop/leaks` and so on.

    A figure that is unknown is left out. There are none before the first step, or when nothing is watching.
    """
    return dict(session.latest()) if (session := _state.session) else {}


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Names what this thread runs inside the block, for the screen and for fixes."""
    opened = session.scope(name) if (session := _state.session) else None
    try:
        yield
    finally:
        if opened is not None:
            opened.close()


def fix(plan: str = "auto", *, insist: bool = False) -> None:
    """Switches a fix on from the next step, or with `off` all of them off.

    `plan` is `auto`, `detach` or `no_grad` for the leaks that are found, or names a site as `--fix` does.
    """
    if session := _state.session:
        session.fix(None if plan == "off" else f"auto:{plan}" if plan in ("detach", "no_grad") else plan, insist)


@contextmanager
def watch() -> Iterator[Run]:
    """Watches the block. It reads the same LEAKTOP_* variables as the command, and never takes the terminal."""
    from leaktop._build import _shim

    # The agent cannot even be imported beside a torch that is too old.
    _shim.find_torch()
    from leaktop._agent import _session
    from leaktop._notebook import _kernel

    run, error = Run(), None
    notebook = _kernel.current() if hasattr(_cells.shell(), "kernel") else None
    if notebook:
        notebook.begin_block()
    else:
        _session.start_embedded("program")
    try:
        yield run
    except BaseException as raised:
        error = raised
        raise
    finally:
        if notebook:
            notebook.end_block(run, error)
        else:
            run._take(_session.end_block(error))
