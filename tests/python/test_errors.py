"""A report has a fatal error's type and place but not its text. Only an allocator's refusal is a death by memory."""

import json
import subprocess

import pytest

from leaktop._agent import _ending

SECRET = "made-up-4711"
TRAINS = f"""
import os, subprocess, sys
SECRET = {SECRET[::-1]!r}[::-1]
model.to(device := sys.argv[1])
for _ in range(3):
    learn(model(torch.ones(8, device=device)))

def refused():
    try:
        torch.empty(1 << 46, device=device)
    except RuntimeError as error:
        return error

"""


def die(runner, source, device="cpu"):
    """Gives the report, and the place of the script's last line. No file may have the secret."""
    script = runner.write(source, prelude=runner.PRELUDE + TRAINS)
    report = runner.watched(script, device, record="run.jsonl", code=1).report
    assert SECRET not in json.dumps(report) + (runner.folder / "run.jsonl").read_text()
    return report, f"train.py:{len(script.read_text().splitlines())}"


FAILURES = {
    "subprocess.run(['false', SECRET], check=True)": "CalledProcessError",
    "raise RuntimeError(f'the server answered {SECRET}: CUDA out of memory.')": "RuntimeError",
    "raise RuntimeError(f'{refused()} {SECRET}')": "RuntimeError",
    "raise MemoryError(f'the queue {SECRET} is full')": "MemoryError",
    "raise torch.OutOfMemoryError(f'On worker {SECRET}: CUDA out of memory.')": "OutOfMemoryError",
    "int(f'MemoryError, bad_alloc, out of memory, {SECRET}')": "ValueError",
    "raise ValueError(os.fsdecode(b'\\xff') + SECRET)": "ValueError",
}


@pytest.mark.parametrize("source", FAILURES)
def test_an_error_is_reported_by_its_type_and_place_whatever_it_says(warm, source):
    report, place = die(warm, source)
    assert (report["ended"], report["reason"], report["oom"]) == ("failed", f"{FAILURES[source]} at {place}", None)


HOST_REFUSALS = {
    "torch.empty(1 << 46)": ("RuntimeError", 1 << 48),
    "bytearray(1 << 48)": ("MemoryError", None),
    "import numpy; numpy.empty(1 << 45)": ("MemoryError", 1 << 48),
    "raise ValueError(SECRET) from refused()": ("ValueError", 1 << 48),
}
DEVICE_REFUSALS = {
    "torch.empty(1 << 46, device=device)": ("OutOfMemoryError", 1 << 48),
    "raise ValueError(SECRET) from refused()": ("ValueError", 1 << 48),
    # As DataParallel passes on a replica's error.
    "raise type(refused())(f'Caught OutOfMemoryError in replica 0. {SECRET}')": ("OutOfMemoryError", None),
    # As cudaMallocAsync does before torch 2.10, and as CuPy does.
    "raise torch.OutOfMemoryError('Allocation on device ')": ("OutOfMemoryError", None),
    "raise type('OutOfMemoryError', (MemoryError,), {})('Out of memory allocating 8,192 bytes')": ("Error", 8192),
}


@pytest.mark.parametrize(
    ("device", "source"), [*(("cpu", each) for each in HOST_REFUSALS), *(("cuda:0", each) for each in DEVICE_REFUSALS)]
)
def test_an_allocators_refusal_gets_a_post_mortem_that_names_the_error(request, device, source):
    name, requested = (HOST_REFUSALS if device == "cpu" else DEVICE_REFUSALS)[source]
    report, place = die(request.getfixturevalue("warm" if device == "cpu" else "warm_gpu"), source, device)
    assert (report["ended"], report["oom"]["device"], report["oom"]["requested"]) == (
        "out-of-memory",
        device,
        requested,
    )
    assert f"{name} at {place}" in report["reason"]


def test_a_refusal_that_was_survived_does_not_make_a_remote_one_ours(warm_gpu):
    report, _ = die(warm_gpu, "refused(); raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')", "cuda")
    assert (report["ended"], report["oom"]) == ("failed", None)


def raised(error):
    try:
        raise error
    except BaseException:
        return error


def test_no_error_makes_the_ending_raise():
    def fail(*_):
        raise SystemExit

    class Mute(Exception):
        __str__ = __repr__ = fail

    class Hostile(Exception):
        __getattribute__ = fail

    circular = raised(ValueError())
    circular.__cause__ = circular
    for error in (Mute(), Hostile(), circular, SystemExit(Mute())):
        assert _ending.by(raised(error))[:2] == ("failed", type(error).__name__)


def test_an_exit_or_an_interrupt_keeps_its_text_to_itself():
    ends = [_ending.by(raised(error))[:2] for error in (SystemExit(SECRET), SystemExit(2), KeyboardInterrupt(SECRET))]
    assert ends == [("failed", "SystemExit"), ("failed", "it exited with code 2"), ("stopped", "It was interrupted.")]


def test_only_an_error_about_sigkill_points_at_the_kernel(warm):
    assert _ending.by(raised(subprocess.CalledProcessError(1, "kill"))).errors[0].kind == "other"
    source = "list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: os.kill(os.getpid(), 9)))"
    assert die(warm, source)[0]["reason"].endswith("after SIGKILL had ended one of its child processes")
