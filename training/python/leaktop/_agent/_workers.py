"""Lets a data loader's worker look into itself, between two batches, once the training process has seen it grow.

The probe's `job/inspections.rs` is the other end: a folder named after the worker and a question asks, and a file in it
answers.
"""

import ctypes
import json
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch.utils.data._utils import worker

from leaktop import _native
from leaktop._agent import _data_set, _patches
from leaktop._agent._boundary import hook
from leaktop._agent._data_set import Container, Line

_SECONDS_BETWEEN_CHECKS = 0.005
# Tracing slows a worker, so a look ends after this many batches or this much processor time.
_MOST_BATCHES = 12
_MOST_PROCESSOR_SECONDS = 0.5


class _Look:
    def __init__(self, machinery: list[Path]) -> None:
        self._machinery = machinery
        self._data_set = getattr(worker.get_worker_info(), "dataset", None)
        # If the data set is all a library's, that is where the line is.
        self._takes_libraries = False
        self._takes_libraries = not _data_set.has_code(self._data_set, self._is_own)
        self._before = _data_set.containers(self._data_set, self._is_own)
        self._trace = _native.WorkerTrace(machinery, self._takes_libraries)
        self._batches = 0
        self._ends_at = time.process_time() + _MOST_PROCESSOR_SECONDS

    def _is_own(self, file: str) -> bool:
        """The session could tell, but a forked child must not use it, since its locks may be held."""
        path = Path(file)
        within = (path.relative_to(folder) for folder in self._machinery if path.is_relative_to(folder))
        is_generated = file.startswith("<") and file not in ("<stdin>", "<string>")
        # The standard library's folder may have site-packages inside it.
        is_machinery = is_generated or not all(map(_is_installed, within))
        return not is_machinery and (self._takes_libraries or not _is_installed(path))

    def advance(self) -> bool:
        """Takes in the end of a batch. Gives whether the look goes on."""
        self._batches += 1
        is_last = self._batches > _MOST_BATCHES or time.process_time() > self._ends_at
        return self._trace.advance(is_last)

    def answer(self) -> dict[str, object]:
        answer: dict[str, object] = {"line": self._trace.finish()}
        now = _data_set.containers(self._data_set, self._is_own)
        gains = {key: now[key].length - before.length for key, before in self._before.items() if key in now}
        if gains and 2 * max(gains.values()) >= self._batches:
            growing = now[max(gains, key=gains.__getitem__)]
            answer["growing"] = _describe(growing, growing.storing_line())
        if now:
            largest = max(now.values(), key=lambda container: container.length)
            answer["largest"] = _describe(largest, largest.uses[0])
        return answer


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _describe(container: Container, line: Line | None) -> dict[str, object]:
    return {"name": container.name, "length": container.length, "limit": container.limit, "line": line}


class _MallInfo(ctypes.Structure):
    _fields_ = (("_before", ctypes.c_size_t * 8), ("fordblks", ctypes.c_size_t), ("keepcost", ctypes.c_size_t))


def _free_heap_bytes() -> int | None:
    """What glibc's malloc holds and has not handed out. It tells from version 2.33 on."""
    with suppress(AttributeError):
        return int(ctypes.PYFUNCTYPE(_MallInfo)(("mallinfo2", ctypes.pythonapi))().fordblks)
    return None


class _Listener:
    """Only a worker calls it, so each has its own, as it was made."""

    def __init__(self, machinery: list[Path]) -> None:
        self._machinery = machinery
        self._prefix = _native.inspection_prefix()
        self._next_check = 0.0
        self._look: _Look | None = None

    @hook
    def between_batches(self) -> None:
        if self._look is None and time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        prefix = f"{self._prefix}{os.getpid()}"
        if _is_asked(f"{prefix}-holes"):
            _answer(f"{prefix}-holes", _free_heap_bytes())
        self._go_on_looking(f"{prefix}-line")

    def _go_on_looking(self, folder: str) -> None:
        try:
            if not _is_asked(folder):
                return self._end()
            self._look = self._look or _Look(self._machinery)
            if self._look.advance():
                return
            answer = self._look.answer()
        except Exception:
            # The finding then says that the line is not known.
            answer = {}
        self._end()
        _answer(folder, answer)

    def _end(self) -> None:
        if self._look is not None:
            self._look = None
            _native.stop_tracing()


def _is_asked(folder: str) -> bool:
    try:
        found = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not Path(folder, "answer").exists()


def _answer(folder: str, answer: object) -> None:
    with suppress(OSError):
        Path(folder, "draft").write_text(json.dumps(answer))
        Path(folder, "draft").rename(Path(folder, "answer"))


def install(machinery: list[Path]) -> None:
    """Reaches the workers that this process forks, and this process if it becomes one."""
    listener = _Listener(machinery)

    def listen(is_alive: Callable[[object], bool], watchdog: object) -> bool:
        listener.between_batches()
        return is_alive(watchdog)

    # A worker asks this before each batch, and nothing else does. So no traceback gains a frame.
    _patches.wrap(worker.ManagerWatchdog, "is_alive", listen)
