"""Finds out how a job is, and undoes what a gdb that was killed has left in it: breakpoints, and a stop."""

import mmap
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

# A mapping of code from a file, of which some pages have been written to.
_WRITTEN_CODE = re.compile(
    r"^(\w+)-(\w+) r.xp (\w+) \S+ \d+ +(/.*)\n(?:(?!Anonymous:).*\n)*Anonymous: +[1-9]", re.MULTILINE
)
# A job that meets a breakpoint with no debugger dies at once, but takes a moment to be gone.
_DYING_SECONDS = 1.0


def status(pid: int, name: str) -> str:
    """A field of /proc/PID/status, or nothing if the process is gone."""
    try:
        found = re.search(rf"^{name}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(errors="replace"), re.M)
    except OSError:
        return ""
    return found[1] if found else ""


def is_alive(pid: int) -> bool:
    # An exiting process has lost its memory before it becomes a zombie.
    return status(pid, "VmSize") != "" and status(pid, "CoreDumping") != "1"


def survives(pid: int) -> bool:
    time.sleep(_DYING_SECONDS)
    return is_alive(pid)


def patched_code(pid: int) -> dict[int, int]:
    """The addresses at which the job's code differs from its files, each with the file's byte."""
    patched: dict[int, int] = {}
    with suppress(OSError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        mappings = Path(f"/proc/{pid}/smaps").read_text(errors="surrogateescape")
        for start, end, offset, path in _WRITTEN_CODE.findall(mappings):
            with suppress(OSError), open(f"/proc/{pid}/root{path}", "rb") as file:
                file.seek(int(offset, 16))
                for page in range(int(start, 16), int(end, 16), mmap.PAGESIZE):
                    old, new = file.read(mmap.PAGESIZE), os.pread(memory.fileno(), mmap.PAGESIZE, page)
                    pairs = enumerate(zip(old, new, strict=False), page) if old != new else ()
                    patched |= {address: was for address, (was, now) in pairs if was != now}
    return patched


def release(pid: int, patched_before: dict[int, int]) -> None:
    """`patched_before` is what `patched_code` gave before gdb came."""
    with suppress(OSError), open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for address, original in patched_code(pid).items():
            if address not in patched_before:
                os.pwrite(memory.fileno(), bytes([original]), address)
    # gdb stops threads by SIGSTOP. One that it had not yet taken back stops the whole job.
    deadline = time.monotonic() + _DYING_SECONDS
    while is_alive(pid) and time.monotonic() < deadline:
        if status(pid, "State") == "T":
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.02)
