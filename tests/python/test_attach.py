"""`leaktop attach`, to processes that the tests start themselves."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch  # noqa: F401 (two tests take this process for a job)
from conftest import LEAKTOP

from leaktop._attach import _gdb, _inject, _trust
from leaktop._build import _shim

needs_gdb = pytest.mark.skipif(sys.version_info < (3, 14) and not shutil.which("gdb"), reason="gdb is not installed")

# It trains until told to stop, or for a number of steps, and then gives its weights.
JOB = """
    import hashlib, itertools, os, sys, time
    kept = []

    def train():
        for step in itertools.count():
            learn(model(torch.randn(4, 8)).square().mean())
            kept.append({"loss": model(torch.randn(64, 8)).square().mean(), "step": step})
            if step == 300:
                print("ready", flush=True)
            if sys.argv[1:] == [str(step)] or os.path.exists("stop"):
                return step
            if not sys.argv[1:]:
                time.sleep(0.002)

    def finish(steps):
        weights = hashlib.sha256(repr([each.tolist() for each in model.parameters()]).encode()).hexdigest()
        print(steps, weights, sum(entry["loss"].grad_fn is not None for entry in kept), flush=True)
"""
MAIN = JOB + "\n    finish(train())\n"


@pytest.fixture(autouse=True)
def private_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LEAKTOP_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))


@contextmanager
def started(run, *command, readies=1):
    pipe, words = subprocess.PIPE, [str(word) for word in command]
    with (
        (run.folder / "stderr").open("w") as stderr,
        subprocess.Popen(words, cwd=run.folder, stdout=pipe, stderr=stderr, text=True, start_new_session=True) as job,
    ):
        try:
            for _ in range(readies):
                assert "ready" in job.stdout.readline(), (run.folder / "stderr").read_text()
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def stop(run, job):
    (run.folder / "stop").touch()
    output = job.stdout.read().split()
    assert job.wait() == 0, (run.folder / "stderr").read_text()
    return output


def attach_until(run, pid, said, *options):
    """Leaves as on Ctrl-C, once the log has said something."""
    command = [LEAKTOP, "attach", "--headless", "--report", "report.json", *options, str(pid)]
    with subprocess.Popen(command, cwd=run.folder, stderr=subprocess.PIPE, text=True) as viewer:
        log = ""
        while not re.search(said, log, re.S):
            log += (line := viewer.stderr.readline())
            assert line, log
        viewer.terminate()
        log += viewer.stderr.read()
    assert viewer.returncode == 0, log
    return json.loads((run.folder / "report.json").read_text()), log


def our_threads(pid):
    names = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            names.append((thread / "comm").read_text())
    return [name for name in names if name.startswith("leaktop")]


def refusal(run, pid, **options):
    done = run.call(LEAKTOP, "attach", "--headless", "--duration", 1, pid, **options)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


@needs_gdb
def test_a_plain_job_is_diagnosed_left_as_it_was_and_then_mended(run):
    script = run.write(MAIN)
    with started(run, sys.executable, script) as job:
        assert re.search(rf" {job.pid}  plain .* python\S* train.py", run.call(LEAKTOP, "attach").stdout)
        if sys.version_info < (3, 14):
            assert "apt install gdb" in refusal(run, job.pid, env=os.environ | {"PATH": ""})
        report, _ = attach_until(run, job.pid, "LEAK")
        (finding,) = report["findings"]
        assert finding["holder"] == "kept" and finding["source"][0]["text"].startswith("kept.append(")
        assert (report["ended"], our_threads(job.pid), os.listdir(os.environ["LEAKTOP_RUNTIME_DIR"])) == (None, [], [])

        report, log = attach_until(run, job.pid, "detach at .*: stopped", "--fix", "auto")
        assert "stays on in the job" in log and our_threads(job.pid) and len(report["findings"]) == 1
        # Each graph has saved the hidden layer.
        assert report["fixes"][0]["reclaimed_bytes"] > (300 + report["fixes"][0]["step"]) * 64 * 32 * 4
        assert re.search(rf" {job.pid}  watched ", run.call(LEAKTOP, "attach").stdout)
        steps, weights, graphs = stop(run, job)
    assert int(graphs) <= 1 and (run.folder / "stderr").read_text() == ""
    (run.folder / "stop").unlink()
    assert run.alone(script, steps).split()[1:3] == [steps, weights]


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("gdb"), reason="it takes gdb on x86-64")
def test_gdb_leaves_the_extended_registers_alone(run, monkeypatch):
    """An old gdb fails on them only where the CPU has AMX, so this asks what it sees."""
    ask, seen = _gdb._ask, []

    def look_first(gdb, commands):
        if "start_new_thread" in commands:
            seen.append(ask(gdb, "whatis $ymm0\n").strip())
        return ask(gdb, commands)

    monkeypatch.setattr(_gdb, "_ask", look_first)
    idle = "import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.01)"
    with started(run, sys.executable, "-c", idle) as job:
        _gdb.start_thread(_gdb.find(), job.pid, "print('arrived', flush=True)", 10)
        assert job.stdout.readline() == "arrived\n"
    assert seen == ["type = void"]


def test_a_watched_job_gives_its_history_by_any_of_its_processes(run):
    with started(run, LEAKTOP, "run", "--headless", "--light", run.write(MAIN)) as job:
        report, _ = attach_until(run, job.pid, "LEAK", "--record", "seen.jsonl")
        events = [json.loads(line) for line in (run.folder / "seen.jsonl").read_text().splitlines()[1:]]
        steps = [event["step"] for event in events if event["event"] == "sample"]
        assert steps[0] < 50 and steps == sorted(set(steps)) and report["findings"][0]["holder"] == "kept"
        attach_until(run, events[0]["pid"], "detach at .*: stopped", "--fix", "auto")
        assert int(stop(run, job)[2]) <= 1


@needs_gdb
@pytest.mark.long
def test_fifty_visits_under_load_change_nothing(run):
    busy = """
    import signal, threading
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def churn():
        while steps is None:
            torch.ones(64).sum(), [str(number) for number in range(100)], time.sleep(0.001)

    # torch aborts if a daemon thread is in an operator when Python exits.
    steps = None
    threading.Thread(target=churn).start()
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    for _ in range(2):
        register_optimizer_step_post_hook(lambda *_: time.sleep(0))
    steps = train()
    signal.setitimer(signal.ITIMER_REAL, 0)
    finish(steps)
    """
    script = run.write(JOB + busy)
    with started(run, sys.executable, script) as job:
        descriptors = len(os.listdir(f"/proc/{job.pid}/fd"))
        for _ in range(50):
            done = run.call(LEAKTOP, "attach", "--headless", "--duration", 0.2, job.pid)
            assert job.poll() is None, (run.folder / "stderr").read_text()
            assert (done.returncode, our_threads(job.pid)) == (0, []), done.stderr
        assert len(os.listdir(f"/proc/{job.pid}/fd")) <= descriptors + 1
        output = stop(run, job)
    assert (run.folder / "stderr").read_text() == ""
    (run.folder / "stop").unlink()
    assert run.alone(script, output[0]).split()[1:] == output


@needs_gdb
@pytest.mark.long
def test_a_visit_waits_for_a_slow_optimizer_hook_of_the_programs(run):
    slow = """
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(lambda *_: time.sleep(5))
    register_optimizer_step_post_hook(lambda *_: None)
    print("ready", flush=True)
    while not os.path.exists("stop"):
        learn(model(torch.randn(4, 8)).square().mean())
        time.sleep(0.1)
    """
    with started(run, sys.executable, run.write(JOB + slow)) as job:
        done = run.call(LEAKTOP, "attach", "--headless", "--duration", 0.2, job.pid)
        while job.poll() is None and our_threads(job.pid):
            time.sleep(0.1)
        stop(run, job)
    assert done.returncode == 0, done.stderr


@needs_gdb
@pytest.mark.long
def test_a_launchers_ranks_all_appear_and_their_workers_are_left_alone(run):
    ranks = """
    def rank(index):
        batches = iter(torch.utils.data.DataLoader(range(9), num_workers=1))
        train()

    torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
    """
    with started(run, sys.executable, run.write(JOB + ranks), readies=2) as job:
        assert re.search(rf" {job.pid}  2 processes ", run.call(LEAKTOP, "attach").stdout)
        report, log = attach_until(run, job.pid, r"(?=.*rank 0: step \d+: LEAK)(?=.*rank 1: step \d+: LEAK)")
        assert (report["findings"][0]["ranks"], len(report["processes"]), "warning" in log) == ([0, 1], 2, False)
        stop(run, job)


@needs_gdb
@pytest.mark.long
def test_a_job_that_ends_during_the_visit_says_how(run):
    with started(run, sys.executable, run.write(JOB + "\n    train()\n    1 / 0")) as job:
        with subprocess.Popen([LEAKTOP, "attach", str(job.pid)], stderr=subprocess.PIPE, text=True) as viewer:
            assert any("watching" in line for line in viewer.stderr)
            (run.folder / "stop").touch()
            assert "ZeroDivisionError" in viewer.stderr.read()
        assert (job.wait(), viewer.returncode) == (1, 0)


@needs_gdb
@pytest.mark.long
def test_a_job_that_is_stuck_stopped_or_gone_is_told_so_and_unharmed(run):
    stuck = """
    import os, sys
    print("ready", flush=True)
    os.read(os.open("fifo", os.O_RDONLY), 1)
    print("leaktop" in sys.modules)
    """
    os.mkfifo(run.folder / "fifo")
    with started(run, sys.executable, run.write(stuck)) as job:
        assert "it is stuck or idle" in refusal(run, job.pid)
        job.send_signal(signal.SIGSTOP)
        assert f"kill -CONT {job.pid}" in refusal(run, job.pid)
        job.send_signal(signal.SIGCONT)
        (run.folder / "fifo").write_text("x")
        assert (job.stdout.read(), job.wait(), (run.folder / "stderr").read_text()) == ("False\n", 0, "")
    with started(run, sys.executable, run.write(stuck)) as job:
        with subprocess.Popen([LEAKTOP, "attach", str(job.pid)], stderr=subprocess.PIPE, text=True) as viewer:
            time.sleep(3)
            job.kill()
            assert re.search("has exited meanwhile|does not exist", viewer.stderr.read())


def test_a_python_without_torch_is_told_so(run):
    with started(run, sys.executable, "-c", "import time; print('ready', flush=True); time.sleep(900)") as job:
        assert "has not imported torch" in refusal(run, job.pid)


def test_no_right_to_trace_names_the_cure(monkeypatch, tmp_path):
    def refuse(job):
        raise PermissionError

    monkeypatch.setattr(_inject._Job, "_check_access", refuse)
    assert re.search("ptrace_scope=0|SYS_PTRACE", _inject._attach(_inject._Job(os.getpid(), tmp_path), "{}"))


def test_a_gdb_that_is_too_old_for_the_cpu_names_the_cure():
    assert "install gdb 14" in str(_gdb._failure("Couldn't write extended state status: Bad address.\n"))


def test_an_old_torch_is_refused_before_the_job_is_touched(monkeypatch, tmp_path):
    monkeypatch.setattr(_shim, "OLDEST", (9, 0))
    monkeypatch.setattr(_inject._gdb, "find", lambda: None)
    assert "is not supported" in _inject._attach(_inject._Job(os.getpid(), tmp_path), "{}")


def test_what_others_can_write_is_not_run(tmp_path):
    (folder := tmp_path / "package").mkdir(mode=0o755)
    (file := folder / "agent.py").touch(mode=0o644)
    (link := tmp_path / "link").symlink_to(file)
    _trust.check([link])
    for path in (file, folder):
        path.chmod(path.stat().st_mode | 0o002)
        with pytest.raises(_shim.SetupError, match=f"chmod go-w {path}$"):
            _trust.check([link])
        path.chmod(path.stat().st_mode & ~0o002)
