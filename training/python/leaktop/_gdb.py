"""Has a running Python start a thread, through gdb."""

import os
import platform
import re
import select
import shutil
import subprocess
import time
from pathlib import Path

from leaktop import _trust
from leaktop._shim import SetupError

# Reading libtorch's symbols would hold the job for many seconds.
_SETUP = """\
set confirm off
set auto-load off
set auto-solib-add off
set print thread-events off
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
_RUN_TO_SAFE_POINT = "tbreak PyEval_SaveThread\ncontinue\n"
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


class StuckError(Exception):
    """No thread has come to the safe point."""


def find() -> Path:
    found = shutil.which("gdb")
    if found is None:
        raise SetupError("before Python 3.14 that takes gdb; install it (apt install gdb, or conda install gdb)")
    _trust.check([Path(found)])
    return Path(found)


def start_thread(gdb: Path, pid: int, code: str, patience: float) -> None:
    """Commands are sent one lot at a time, so that gdb is never ended in the middle of a call."""
    pipe = subprocess.PIPE
    # In a session of its own, Ctrl-C does not reach it. If we die, it reads the end of its input and detaches.
    with subprocess.Popen(
        [gdb, "-nx", "-q", "-readnever"],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
        env=os.environ | {"LC_ALL": "C"},
    ) as process:
        _ask(process, _SETUP)
        if platform.machine() == "x86_64":
            _ask(process, _BASIC_REGISTERS)
        said = _ask(process, _ATTACH.format(pid=pid))
        deadline = time.monotonic() + patience
        while True:
            try:
                said += (stop := _ask(process, _RUN_TO_SAFE_POINT, deadline - time.monotonic()))
            except BaseException:
                process.terminate()
                raise
            if not re.search(r"Temporary breakpoint \d+(\.\d+)?, ", stop):
                raise _failure(said)
            # Python may not be called while an exception is on its way.
            stop = _ask(process, 'printf "raising %d\\n", (void *) PyErr_Occurred() != 0\n')
            if "raising 0" in stop:
                break
            if "raising 1" not in stop:
                raise _failure(stop)
        said = _ask(process, _START_THREAD.format(code=f"exec(bytes.fromhex('{code.encode().hex()}'))"))
        if "started 1" not in said:
            raise _failure(said)


def _ask(gdb: "subprocess.Popen[bytes]", commands: str, seconds: float = _SLOWEST_COMMAND_SECONDS) -> str:
    assert gdb.stdin is not None and gdb.stdout is not None
    gdb.stdin.write(f"{commands}echo {_DONE}\\n\n".encode())
    said, deadline = "", time.monotonic() + seconds
    while _DONE not in said:
        if not select.select([gdb.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            raise StuckError
        more = gdb.stdout.read(1 << 16)
        if not more:
            raise _failure(said)
        said += more.decode(errors="replace")
    return said.replace(_DONE, "").replace("(gdb) ", "")


def _failure(said: str) -> Exception:
    if "ptrace: Operation not permitted" in said:
        return PermissionError()
    # A gdb that was built without XML cannot read our target description.
    if "write extended state status" in said:
        return SetupError("this gdb is too old for this CPU, and the job goes on; install gdb 14 or later")
    return SetupError(f"gdb failed, and the job goes on. It said: {' '.join(said.split())[-300:]}")
