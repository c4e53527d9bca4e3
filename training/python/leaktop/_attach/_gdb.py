"""Has a running Python start a thread, through gdb."""

import os
import platform
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leaktop._attach import _rescue, _trust
from leaktop._build._shim import SetupError

# Reading libtorch's symbols would hold the job for many seconds.
_SETUP = """\
set confirm off
set auto-load off
set auto-solib-add off
set print thread-events off
set print frame-arguments none
set debuginfod enabled off
set unwindonsignal on
handle all nostop noprint pass
handle SIGINT nostop noprint pass
"""
# Before version 14, gdb cannot write back the extended registers of a CPU with AMX, so each call fails half undone.
# None of them is live at the safe point, which is the start of a function.
_BASIC_REGISTERS = f"set tdesc filename {Path(__file__).with_name('_gdb_target.xml')}\n"
_ATTACH = """\
attach {pid}
sharedlibrary libpython
sharedlibrary /libc[.-]
"""
# A thread that is about to release Python's lock holds no other, and must expect any Python code to run.
# While the job runs in the background, gdb still reads its input, and so detaches as soon as that ends.
_RUN_TO_SAFE_POINT = "tbreak PyEval_SaveThread\ncontinue &\n"
_AT_SAFE_POINT = r"Temporary breakpoint \d+(\.\d+)?, "
_HAS_ENDED = r"\[Inferior \d+ .* exited|Program terminated|not being run"
# It runs no bytecode on the job's thread, where a signal handler's exception would be lost.
_START_THREAD = """\
set $module = (void *(*)(char *)) PyImport_AddModule
set $get = (void *(*)(void *, char *)) PyObject_GetAttrString
set $call = (void *(*)(void *, char *, void *, char *)) PyObject_CallFunction
set $id = $call($get($module("_thread"), "start_new_thread"), "O(s{{}})", $get($module("builtins"), "exec"), "{code}")
call (void) PyErr_Clear()
printf "started %d\\n", $id != 0
detach
"""
_DONE = "leaktop: done"
_SLOWEST_COMMAND_SECONDS = 60.0
_TICK_SECONDS = 0.2


class StuckError(Exception):
    """No thread has come to the safe point."""


class HarmError(Exception):
    """The job was, or may have been, harmed. The text is the rest of a sentence that starts with the process."""


class TracedError(Exception):
    """Another debugger has the job."""


def find() -> Path:
    found = shutil.which("gdb")
    if found is None:
        raise SetupError("before Python 3.14 that needs gdb; install it (apt install gdb, or conda install gdb)")
    _trust.check([Path(found)])
    return Path(found)


def start_thread(gdb: Path, pid: int, code: str, patience: float) -> None:
    """Commands are sent one lot at a time, so that gdb is never ended in the middle of a call."""
    with _started(gdb, pid) as process:
        _ask(process, _SETUP)
        if platform.machine() == "x86_64":
            _ask(process, _BASIC_REGISTERS)
        said = _ask(process, _ATTACH.format(pid=pid))
        deadline = time.monotonic() + patience
        while True:
            stop = _ask(process, _RUN_TO_SAFE_POINT)
            if not re.search(r"Temporary breakpoint \d+ at", stop):
                raise _failure(said + stop)
            stop = _read_until(process, f"{_AT_SAFE_POINT}|{_HAS_ENDED}", deadline - time.monotonic(), stop)
            if not re.search(_AT_SAFE_POINT, stop):
                raise _failure(said + stop)
            # Python may not be called while an exception is on its way.
            stop = _call(process, pid, 'printf "raising %d\\n", (void *) PyErr_Occurred() != 0\n')
            if "raising 0" in stop:
                break
            if "raising 1" not in stop:
                raise _failure(stop)
        said = _call(process, pid, _START_THREAD.format(code=f"exec(bytes.fromhex('{code.encode().hex()}'))"))
        if "started 1" not in said:
            raise _failure(said)


@contextmanager
def _started(gdb: Path, pid: int) -> Iterator["subprocess.Popen[bytes]"]:
    """gdb ends when its input does, which is safe at any moment, and also what happens if we die."""
    pipe, command = subprocess.PIPE, [str(gdb), "-nx", "-q", "-readnever"]
    patched_before = _rescue.patched_code(pid)
    # A signal would have gdb leave the job in the middle of a call. It inherits this mask, and needs only SIGCHLD.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    try:
        # In a session of its own, SIGKILL and SIGSTOP to our process group do not reach it either.
        process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"LC_ALL": "C"},
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield process
    except HarmError:
        _end(process, pid, patched_before)
        raise
    except Exception as error:
        if not _end(process, pid, patched_before):
            raise
        ending = f"gdb was ended by {signal.Signals(-process.returncode).name}"
        if _rescue.survives(pid):
            raise SetupError(f"{ending}. The job goes on; attach again") from error
        raise HarmError(f"has died, probably at a breakpoint that was left in it when {ending}") from error
    else:
        _end(process, pid, patched_before)


def _end(gdb: "subprocess.Popen[bytes]", pid: int, patched_before: dict[int, int]) -> bool:
    """Waits for gdb to detach. Gives whether it was killed instead, in which case this undoes what it can."""
    assert gdb.stdin is not None and gdb.stdout is not None
    gdb.stdin.close()
    with gdb.stdout:
        while _read(gdb) is not None:
            pass
    if gdb.wait() < 0:
        _rescue.release(pid, patched_before)
    return gdb.returncode < 0


def _call(gdb: "subprocess.Popen[bytes]", pid: int, commands: str) -> str:
    """Runs commands that call the job's functions. Only gdb can bring the job's thread back from such a call."""
    try:
        said = _ask(gdb, commands)
    except (SetupError, StuckError) as error:
        why = "did not come back from" if isinstance(error, StuckError) else "was killed during"
        fate = "may have been harmed, although it still runs" if _rescue.survives(pid) else "has died"
        raise HarmError(f"{fate}: gdb {why} a call into it") from error
    if re.search(_HAS_ENDED, said):
        raise HarmError("has died while gdb made a call into it, which may be the cause")
    return said


def _ask(gdb: "subprocess.Popen[bytes]", commands: str) -> str:
    assert gdb.stdin is not None
    # If gdb has died, the reading says so.
    with suppress(BrokenPipeError):
        gdb.stdin.write(f"{commands}echo {_DONE}\\n\n".encode())
    return _read_until(gdb, _DONE, _SLOWEST_COMMAND_SECONDS).replace(_DONE, "")


def _read_until(gdb: "subprocess.Popen[bytes]", pattern: str, seconds: float, said: str = "") -> str:
    deadline = time.monotonic() + seconds
    while not re.search(pattern, said):
        if time.monotonic() > deadline:
            raise StuckError
        if (more := _read(gdb)) is None:
            raise _failure(said)
        said += more
    return said.replace("(gdb) ", "")


def _read(gdb: "subprocess.Popen[bytes]") -> str | None:
    """What gdb says within a moment, or None if it has ended."""
    assert gdb.stdout is not None
    if select.select([gdb.stdout], [], [], _TICK_SECONDS)[0]:
        return gdb.stdout.read(1 << 16).decode(errors="replace") or None
    # A gdb that has been stopped would keep the job stopped too.
    gdb.send_signal(signal.SIGCONT)
    return ""


def _failure(said: str) -> Exception:
    if "is already traced" in said:
        return TracedError()
    if "ptrace: Operation not permitted" in said:
        return PermissionError()
    # A gdb that was built without XML cannot read our target description.
    if "write extended state status" in said:
        return SetupError("this gdb is too old for this CPU, and the job goes on; install gdb 14 or later")
    return SetupError(f"gdb failed. It said: {' '.join(said.split())[-300:]}")
