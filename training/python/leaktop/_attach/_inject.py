"""The side of `leaktop attach` that gets the agent into plain Python processes.

Its arguments are the private folder, the options and the processes. For each process it prints a line: an empty one, or
the rest of a sentence that says why it is not watched. Whatever can be checked is, before the process is touched.
"""

import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from leaktop._attach import _gdb, _rescue, _trust
from leaktop._build import _shim
from leaktop._build._shim import SetupError

_PACKAGE = Path(__file__).parents[1]
_OLDEST_PYTHON, _FIRST_WITH_REMOTE_EXEC = (3, 10), (3, 14)
# For a process to run any Python, and then for the agent to start in it.
_STUCK_SECONDS, _START_SECONDS = 10.0, 20.0
# For another command to compile the shim and attach.
_TURN_SECONDS = 180.0
_TORCH = re.compile(r" (/.*)/_C\.cpython-3(\d+)(t?)-[^/\n]*\.so( \(deleted\))?$", re.M)
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"


class _Refusal(Exception):
    """The rest of a sentence that starts with the process."""


class _Job:
    def __init__(self, pid: int, folder: Path) -> None:
        self.pid, self._folder, self._proc = pid, folder, Path(f"/proc/{pid}")

    def attach(self, options: str) -> None:
        python, torch = self._identify()
        # Opening this takes the same right as ptrace. Two commands that attach at once take turns by its lock.
        with (self._proc / "mem").open("rb") as memory:
            self._await_turn(memory.fileno())
            if not (self._folder / f"{self.pid}.sock").exists():
                self._start_agent(python, torch, options)

    def _await_turn(self, descriptor: int) -> None:
        deadline = time.monotonic() + _TURN_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise _Refusal(
            "is being attached to by another leaktop attach, which is taking a while; try again when that is done"
        )

    def _start_agent(self, python: tuple[int, int], torch: Path, options: str) -> None:
        self._check_access()
        gdb = None if python >= _FIRST_WITH_REMOTE_EXEC else _gdb.find()
        shim = _shim.build(_shim.describe_torch(torch))
        _trust.check([shim, *_PACKAGE.rglob("*.*")])

        answer = self._folder / f"{self.pid}.answer"
        answer.unlink(missing_ok=True)
        deadline = time.time() + _STUCK_SECONDS + _START_SECONDS
        arguments = str(_PACKAGE), str(answer), deadline, str(shim.absolute()), (str(self._folder), options)
        code = (
            f"__name__ = 'leaktop._attach._entry'\n{(_PACKAGE / '_attach/_entry.py').read_text()}\narrive{arguments!a}"
        )
        if gdb is None:
            self._remote_exec(code)
        else:
            # Compiling the shim may have taken a while.
            self._check_access()
            _gdb.start_thread(gdb, self.pid, code, _STUCK_SECONDS)
        while not answer.exists():
            if time.time() > deadline or not _rescue.is_alive(self.pid):
                raise _gdb.StuckError
            time.sleep(0.02)
        refusal = answer.read_text(encoding="utf-8")
        answer.unlink()
        if refusal:
            raise _Refusal(refusal)

    def _identify(self) -> tuple[tuple[int, int], Path]:
        """Its Python and the folder of its torch, both from the name of torch's extension module."""
        found = _TORCH.findall((self._proc / "maps").read_text(errors="surrogateescape"))
        found = [each for each in found if each[0].endswith("/torch")]
        if not found:
            raise _Refusal("has not finished importing torch; try again in a moment")
        folder, minor, is_free_threaded, is_deleted = found[0]
        if is_deleted:
            raise _Refusal(f"runs a torch that has since been replaced in {folder}; restart it under leaktop run")
        if is_free_threaded:
            raise SetupError(_shim.FREE_THREADED)
        if (3, int(minor)) < _OLDEST_PYTHON:
            raise _Refusal(f"runs Python 3.{minor}, and leaktop needs 3.{_OLDEST_PYTHON[1]} or later")
        return (3, int(minor)), Path(folder)

    def _check_access(self) -> None:
        if (tracer := _rescue.status(self.pid, "TracerPid")) not in ("0", ""):
            raise _Refusal(f"is being traced by process {tracer}; quit that debugger first")
        if _rescue.status(self.pid, "State") == "T":
            raise _Refusal(f"is stopped; let it go on first, with fg or with kill -CONT {self.pid}")
        its_folder = self._proc / "root" / self._folder.relative_to("/")
        if not (its_folder.exists() and its_folder.samefile(self._folder)):
            cure = "run leaktop attach in its container or job step, as with docker exec or srun --overlap"
            raise _Refusal(f"does not see the folder {self._folder}; {cure}")

    def _remote_exec(self, code: str) -> None:
        """Only the same release of Python can call it, so the job's own does."""
        script = self._folder / f"{self.pid}.py"
        # The script stays until it has run, since Python would complain of a missing one.
        start = f"__import__('_thread').start_new_thread(exec, ({code!a}, {{}}))"
        script.write_text(f"{start}\n__import__('os').unlink({str(script)!a})\n")
        command = [os.readlink(self._proc / "exe"), "-I", "-S", "-c", _REMOTE_EXEC, str(self.pid), str(script)]
        done = subprocess.run(command, executable=self._proc / "exe", capture_output=True, text=True)
        if done.returncode:
            script.unlink()
            complaint = done.stderr.strip().rpartition("\n")[2]
            raise PermissionError if "PermissionError" in complaint else SetupError(f"Python refuses: {complaint}")


def _lacks_right() -> str:
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and scope.read_text().strip() in ("1", "2"):
        cure = "have an administrator run: sysctl kernel.yama.ptrace_scope=0"
    else:
        cure = "start the container with --cap-add SYS_PTRACE"
    return f"may not be traced (ptrace); {cure}. A job under `leaktop run` can be attached to without that"


def _attach(job: _Job, options: str) -> str:
    try:
        job.attach(options)
    except _gdb.HarmError as error:
        return str(error)
    except (_Refusal, _gdb.StuckError, _gdb.TracedError, SetupError, OSError) as error:
        # A process that is on its way out still looks alive for a moment.
        time.sleep(0.2)
        if not _rescue.is_alive(job.pid):
            return "has exited meanwhile"
        if isinstance(error, _gdb.StuckError):
            return (
                "is not running Python code: it is stuck or idle in a long call. It is unharmed; retry once it trains"
            )
        if isinstance(error, _gdb.TracedError):
            return "was taken by another debugger just now; attach again when it has detached"
        if isinstance(error, PermissionError):
            return _lacks_right()
        return str(error) if isinstance(error, _Refusal) else f"cannot be attached to: {error}"
    return ""


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Ctrl-Z would otherwise stop us, and with us the job, while gdb holds it.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    folder, options, *pids = sys.argv[1:]
    with ThreadPoolExecutor() as pool:
        for line in pool.map(lambda pid: _attach(_Job(int(pid), Path(folder)), options), pids):
            print(" ".join(line.split()))
