"""The tutorial's commands, run in order on a copy of its script, do what the tutorial says."""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "tutorial.md").read_text()
SCRIPT = (ROOT / "examples" / "leaky.py").read_text()
LEAK = "validation_loss += criterion(model(inputs), labels)"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def without_sizes(text):
    """Sizes vary with the allocator and with torch, and so do the step and the operator of the peak."""
    return re.sub(r"[\d.]+ [KMG]iB| in step \d+, at .*", "", text)


def assert_quoted(quote, done):
    printed = without_sizes(done.stdout + done.stderr).splitlines()
    assert [line for line in without_sizes(quote).splitlines() if line and line not in printed] == [], printed


def test_the_quoted_loop_is_the_scripts():
    (loop,) = blocks("python")
    assert loop in SCRIPT


def test_the_leak_is_found_patched_and_gated(run):
    _install, watch, fix, rerun, gate, gate_again = blocks("sh")
    fix_says, rerun_says, gate_again_says = blocks("text")[-3:]
    (run.folder / "examples").mkdir()
    script = run.write(SCRIPT, prelude="", name="examples/leaky.py")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(commands, code=0):
        done = run.call("bash", "-ec", commands, env=environment)
        assert done.returncode == code, done.stderr
        return done

    shell("git init -q; git add examples")
    place = f"leaky.py:{SCRIPT.splitlines().index(f'    {LEAK}') + 1}"
    assert f"`{place}`" in PAGE

    # With no terminal there is no `d` to press, so the same fix is asked for by its variable.
    log = shell(f"LEAKTOP_FIX=auto:detach {watch.strip()} --steps 120").stderr
    assert f"LEAK, graph-chain at {place}" in log
    assert re.search(rf"detach at {place}, from step \d+: stopped, .* reclaimed", log), log

    assert_quoted(fix_says, shell(fix))
    assert script.read_text() == SCRIPT.replace(LEAK, f"{LEAK}.detach()")

    assert_quoted(rerun_says, shell(rerun))
    assert "leaky.py: HEALTHY" in shell(gate).stderr
    assert (run.folder / "leaks.html").is_file()

    failed = shell(gate_again, code=3)
    assert "leaky.py: LEAK" in failed.stderr
    assert_quoted(gate_again_says, failed)


@pytest.mark.parametrize("fix", ["detach", "no_grad"])
@pytest.mark.parametrize("step", [8, 12, 20])
def test_a_fix_that_comes_before_the_verdict_is_seen_to_stop_the_leak(warm, fix, step):
    script = warm.write(SCRIPT, prelude="", name="leaky.py")
    line = SCRIPT.splitlines().index(f"    {LEAK}") + 1
    report = warm.watched(script, "--steps", 60, fix=f"{fix}:leaky.py:{line}@{step}").report
    assert [trial["outcome"] for trial in report["fixes"]] == ["stopped"]
