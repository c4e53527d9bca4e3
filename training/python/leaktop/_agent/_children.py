"""Tells the probe which of the user's lines start child processes."""

import subprocess
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

from leaktop import _native, _state
from leaktop._agent import _patches
from leaktop._agent._boundary import hook
from leaktop._agent._uncompiled import never_compile

_MOST_LINES = 3


def install() -> None:
    _patches.wrap(BaseProcess, "start", _start)
    _patches.wrap(subprocess.Popen, "_execute_child", _start)


def _start(start: Callable[..., None], process: Any, *args: Any, **kwargs: Any) -> None:
    start(process, *args, **kwargs)
    _report(process)


@hook
def _report(process: Any) -> None:
    if (session := _state.session) and type(process.pid) is int:
        _native.report_child(process.pid, _users_lines(session.is_users))


def _users_lines(is_users: Callable[[str], bool]) -> list[tuple[str, int]]:
    lines: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and len(lines) < _MOST_LINES:
        if frame.f_lineno and is_users(frame.f_code.co_filename):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return lines


never_compile(_start)
