"""Whatever happens in the middle of an attach, the job goes on or the message says that it does not."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref

import pytest
from conftest import LEAKTOP
from test_attach import JOB, needs_gdb, private_folder, started, stop  # noqa: F401 (the fixture is used by itself)

from leaktop._attach import _gdb, _rescue, _watcher

with_gdb = pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")

# gdb's call into this job has it signal gdb, so the signal comes at the worst moment.
SIGNALS_GDB = """
import _thread, os, re, sys, time
def signal_and_start(*args, start=_thread.start_new_thread):
    gdb = int(re.search(r"TracerPid:\\s*(\\d+)", open("/proc/self/status").read())[1])
    for number in sys.argv[1:]:
        os.kill(gdb, int(number))
    time.sleep(0.3)
    return start(*args)
_thread.start_new_thread = signal_and_start
print("ready", flush=True)
while not os.path.exists("stop"):
    time.sleep(0.01)
"""


@with_gdb
def test_no_signal_that_can_be_survived_takes_gdb_out_of_a_call(run):
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGSTOP]
    with started(run, sys.executable, "-c", SIGNALS_GDB, *map(int, numbers)) as job:
        _gdb.start_thread(_gdb.find(), job.pid, "print('arrived', flush=True)", 10)
        assert job.stdout.readline() == "arrived\n"
        stop(run, job)


@with_gdb
def test_a_job_that_dies_with_its_gdb_is_said_to_have(run):
    with started(run, sys.executable, "-c", SIGNALS_GDB, int(signal.SIGKILL)) as job:
        with pytest.raises(_gdb.HarmError, match="gdb was killed during a call"):
            _gdb.start_thread(_gdb.find(), job.pid, "pass", 10)
        assert job.wait() < 0


@with_gdb
def test_the_breakpoints_of_a_killed_gdb_are_taken_out_of_a_waiting_job(run, monkeypatch):
    read_until = _gdb._read_until

    def kill_first(gdb, pattern, *args):
        if _gdb._AT_SAFE_POINT in pattern:
            assert _rescue.patched_code(job.pid)
            gdb.kill()
        return read_until(gdb, pattern, *args)

    monkeypatch.setattr(_gdb, "_read_until", kill_first)
    os.mkfifo(run.folder / "fifo")
    waits = "print('ready', flush=True); open('fifo').read(); import zlib, _ssl; print('went on')"
    with started(run, sys.executable, "-c", waits) as job:
        with pytest.raises(_gdb.SetupError, match=r"gdb was ended by SIGKILL\. The job goes on"):
            _gdb.start_thread(_gdb.find(), job.pid, "pass", 10)
        (run.folder / "fifo").write_text("x")
        assert (job.stdout.read(), job.wait()) == ("went on\n", 0)


def test_a_rival_debugger_is_not_taken_for_a_missing_right():
    said = "warning: process 7 is already traced by process 9\nptrace: Operation not permitted.\n"
    assert isinstance(_gdb._failure(said), _gdb.TracedError)


@needs_gdb
def test_two_commands_at_once_both_attach_and_leave_the_switch_interval_alone(run):
    source = """
    from torch.optim.optimizer import register_optimizer_step_post_hook

    for _ in range(2):
        register_optimizer_step_post_hook(lambda *_: time.sleep(0.001))
    sys.setswitchinterval = lambda seconds: print("changed")
    train()
    """
    with started(run, sys.executable, run.write(JOB + source)) as job:
        command = [LEAKTOP, "attach", "--headless", str(job.pid)]
        viewers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        said = [viewer.stderr.readline() for viewer in viewers]
        for viewer in viewers:
            viewer.terminate()
            viewer.communicate()
        assert all("watching" in line for line in said), said
        assert stop(run, job) == []


def test_waiting_for_a_thread_keeps_none_of_its_variables_alive():
    """The thread's function returns at the first line of Python that the wait runs after it has seen the frames."""
    is_inside, may_return, kept = threading.Event(), threading.Event(), []

    def work():
        variable = set()
        kept.append(weakref.ref(variable))
        is_inside.set()
        may_return.wait()

    def after_call(frame, event, function):
        if event == "c_return" and function.__name__ in ("threads_inside", "_current_frames") and len(kept) == 1:
            may_return.set()
            thread.join()
            kept.append(kept[0]())

    (thread := threading.Thread(target=work)).start()
    is_inside.wait()
    sys.setprofile(after_call)
    try:
        _watcher._await_all_threads_out_of(__name__)
    finally:
        sys.setprofile(None)
    assert kept[1:] == [None]
