"""`watch`, `step`, `scope` and `scalar`, in this very process."""

import pytest
import torch

import leaktop


def train(steps, keep=lambda loss: None):
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        loss = model(torch.randn(4, 8)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        keep(loss)


def test_a_healthy_loop_passes_and_torch_is_left_as_it_was():
    before = torch.autograd._engine_run_backward
    with leaktop.watch() as run:
        train(100)
    run.assert_no_leak()
    assert (run.verdict, run.findings, run.report["steps"]) == ("healthy", [], 100)
    assert torch.autograd._engine_run_backward is before


def test_a_leak_fails_the_assertion_with_its_line_and_holder():
    losses = []
    with leaktop.watch() as run:
        train(100, losses.append)
    with pytest.raises(AssertionError, match=r"graph-retained at .*test_api.py:\d+ \(losses in test_a_leak"):
        run.assert_no_leak()


def test_the_peak_has_what_no_step_keeps():
    with leaktop.watch() as run:
        train(10, lambda loss: torch.ones(2**20).sum())
    assert run.peak["bytes"] == pytest.approx(4 * 2**20, rel=0.02)
    assert run.report["last"]["bytes"] < 2**20


def test_too_few_steps_do_not_pass_for_healthy():
    with leaktop.watch() as run:
        train(5)
        with pytest.raises(RuntimeError, match="after the block"):
            run.assert_no_leak()
    with pytest.raises(AssertionError, match="5 steps are too few"):
        run.assert_no_leak()


def test_a_program_may_mark_its_own_steps_scopes_and_scalars():
    kept = []
    with leaktop.watch() as run:
        for step in range(80):
            with leaktop.scope("collect"):
                kept.append(torch.zeros(100))
            leaktop.scalar("step", step)
            leaktop.step()
            train(2)
    assert (run.report["steps"], run.report["last"]["scalars"]["step"]) == (80, 79)
    assert run.findings[0]["sites"][0]["scope"] == "collect"
    growth = run.findings[0]["growth_per_step"]
    # Each tensor takes some heap beside its 400 bytes.
    assert (growth["tensors"], growth["nodes"]) == (1, 0) and 400 <= growth["bytes"] < 4000


def test_a_second_watch_is_refused_and_an_exception_passes_through():
    with pytest.raises(RuntimeError, match="already being watched"), leaktop.watch() as run, leaktop.watch():
        pass
    assert run.report["ended"] == "failed"


def test_unwatched_the_calls_do_nothing(run):
    calls = "with leaktop.scope('a'): leaktop.scalar('b', 1); leaktop.step()"
    assert run.alone("-c", f"import sys, leaktop\n{calls}\nprint('torch' in sys.modules)") == "False\n"
