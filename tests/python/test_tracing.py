"""Few steps are traced, and the counts and the answers are those of `--trace`."""

import os
import subprocess
import sys

import pytest

LATE = """
    kept, x = [], torch.randn(4, 8)
    for step in range({steps}):
        learn(loss := model(x).mean())
        if step >= {begins} and step % {period} == {period} - 1:
            kept.append({kept})
    print(loss.item())
"""

# Each is the set-up of a healthy program, and the body of its loop.
HEALTHY = {
    "plain": ("", "learn(loss := model(torch.ones(4, 8)).softmax(0).square().mean())"),
    "accumulation": ("", "[model(torch.ones(4, 8)).mean().backward() for _ in range(3)]; optimizer.step()"),
    "validation": (
        "evaluate = torch.no_grad()(lambda: [model(torch.ones(9, 8)) for _ in range(30)])",
        "learn(model(torch.ones(4, 8)).mean()); results = evaluate() if step % 40 == 39 else None",
    ),
    "batches of any size": ("", "learn((out := model(torch.ones(1 + step * 7 % 23, 8))).mean())"),
    "numpy, resize and set": (
        "import numpy",
        "x = torch.from_numpy(numpy.ones((1 + step % 3, 8), 'f')); y = torch.add(x, 1, out=torch.empty(0)); "
        "z = torch.empty(0).set_(torch.ones(5 + step % 2).untyped_storage()); learn(model(y).mean())",
    ),
    "threads": (
        "import threading",
        "outs = []; thread = threading.Thread(target=lambda: outs.append(model(torch.ones(4, 8)))); "
        "thread.start(); thread.join(); learn(outs[0].mean())",
    ),
    "compiled": ("run = torch.compile(model, backend='aot_eager')", "learn(loss := run(torch.ones(4, 8)).mean())"),
    "acting and learning in turns": (
        "act = torch.no_grad()(lambda: sum(model(torch.ones(8)).item() for _ in range(32)))",
        "step % 3 or act(); learn(model(torch.ones(4, 8)).mean())",
    ),
    "no optimizer": ("del optimizer", "out = model(torch.ones(4, 8))"),
}


def late(warm, steps, begins, kept="loss", period=1):
    return warm.write(LATE.format(steps=steps, begins=begins, kept=kept, period=period))


def sampled(warm, script, **options):
    watched = warm.watched(script, record="run.jsonl", **options)
    samples = warm.events("sample")
    (warm.folder / "run.jsonl").unlink()
    return watched, samples


def counts(samples):
    return [[sample[key] for key in ("step", "tensors", "bytes", "nodes", "backward_nodes")] for sample in samples]


def traced(samples):
    return [sample["step"] for sample in samples if sample["tracing"] != "off"]


@pytest.mark.parametrize("program", HEALTHY)
def test_a_healthy_job_is_seldom_traced_and_has_the_same_counts_on_every_step(warm, program):
    setup, body = HEALTHY[program]
    script = warm.write(f"{setup}\nfor step in range(300):\n    {body}\nprint(model[0].weight.sum().item())")
    (watched, samples), (whole, all_traced) = sampled(warm, script), sampled(warm, script, LEAKTOP_TRACE="1")
    assert (watched.report["verdict"], watched.stdout) == ("healthy", warm.alone(script))
    assert len(traced(samples)) < 100 and len(traced(all_traced)) == len(all_traced)
    assert counts(samples) == counts(all_traced)
    assert watched.report["peak"]["bytes"] == pytest.approx(whole.report["peak"]["bytes"], rel=0.02)
    assert all(device["peak"] >= device["tensor_bytes"] for sample in samples for device in sample["devices"])


@pytest.mark.parametrize(
    ("begins", "period", "kept"),
    [
        (300, 1, "loss"),
        (300, 1, "model(x)"),
        (300, 1, "torch.ones(999)"),
        (0, 100, "model(x)"),
        (30, 25, "torch.ones(9999)"),
        pytest.param(20_000, 1, "loss", marks=pytest.mark.long),
    ],
)
def test_a_leak_that_begins_untraced_gets_the_same_answer_as_soon(warm, begins, period, kept):
    script = late(warm, begins + 100 + 5 * period, begins, kept, period)
    (watched, samples), (whole, all_traced) = sampled(warm, script), sampled(warm, script, LEAKTOP_TRACE="1")
    assert len(traced(samples)) < len(samples)
    assert counts(samples) == counts(all_traced)
    for key in ("kind", "sites", "holder"):
        assert watched.finding[key] == whole.finding[key]
    assert watched.finding["confirmed_step"] <= whole.finding["confirmed_step"] + 16


def test_a_leak_below_an_early_peak_is_traced(warm):
    script = warm.write("""
        early, kept = [torch.ones(9999) for _ in range(999)], []
        for step in range(200):
            learn(model(torch.ones(4, 8)).mean())
            if step == 5: del early
            if step >= 100: kept.append(torch.ones(999))
    """)
    assert warm.watched(script).finding["confirmed_step"] < 100 + 60


def test_a_slow_leak_beneath_batches_of_any_size_is_traced(warm):
    script = warm.write("""
        history = torch.ones(1)
        for step in range(600):
            learn((out := model(x := torch.ones(9000 if step == 3 else 1 + step * 7919 % 3001, 8))).mean() * 0)
            if step >= 300: history = torch.cat([history, torch.ones(64)])
    """)
    assert [suspect["holder"] for suspect in warm.watched(script).report["suspects"]] == ["history"]


def test_a_leak_too_rare_to_be_waited_for_is_not_healthy_from_its_third_rise_on(warm):
    warm.watched(late(warm, 6100, 0, "model(torch.ones(4, 8))", 1200), record="run.jsonl")
    verdicts = [(diagnosis["step"], diagnosis["verdict"]) for diagnosis in warm.events("diagnosis")]
    assert 3500 < min(step for step, verdict in verdicts if verdict in ("growing", "leak")) < 3600 + 16
    assert "healthy" not in [verdict for step, verdict in verdicts if step > 3600 + 16]


def test_a_ring_that_evaluations_have_traced_now_and_then_stays_healthy(warm):
    script = warm.write("""
        ring = [None] * 600
        for step in range(1200):
            learn(model(torch.ones(4, 8)).mean())
            ring[step % 600] = torch.ones(999)
            if step > 700 and step % 20 == 0:
                with torch.no_grad():
                    for _ in range(40): model(torch.ones(4, 8))
    """)
    warm.watched(script, record="run.jsonl")
    assert {diagnosis["verdict"] for diagnosis in warm.events("diagnosis") if diagnosis["step"] > 700} <= {"healthy"}


def test_light_mode_stops_tracing_once_a_leak_is_explained_and_still_counts_it(warm):
    script = late(warm, 1500, 300)
    (watched, samples), (_, all_traced) = sampled(warm, script, LEAKTOP_LIGHT="1"), sampled(warm, script)
    assert (watched.finding["holder"], watched.blamed) == ("kept", "kept.append(loss)")
    assert len(traced(samples)) < 400 < len(traced(all_traced))
    assert counts(samples) == counts(all_traced)


def test_light_mode_finds_a_second_leak_beneath_one_that_is_ignored(warm):
    script = warm.write("""
        meant, kept = [], []
        for step in range(400):
            learn(model(torch.ones(4, 8)).mean())
            meant.append(torch.ones(9999))
            if step >= 300: kept.append(torch.ones(99))
    """)
    assert warm.watched(script, LEAKTOP_LIGHT="1", LEAKTOP_IGNORE="meant").finding["holder"] == "kept"


def test_auto_frees_a_late_leak_whole_and_changes_no_result(warm):
    script = late(warm, 500, 300)
    watched, samples = sampled(warm, script, fix="auto")
    assert [fix["outcome"] for fix in watched.report["fixes"]] == ["stopped"]
    assert samples[-1]["nodes"] <= samples[200]["nodes"]
    assert watched.stdout == warm.alone(script)


def test_a_program_with_no_optimizer_keeps_its_steps(warm):
    script = warm.write(
        """
        model, kept = torch.nn.Linear(8, 8), []
        for step in range(700):
            output = model(torch.ones(8))
            if step >= 600:
                kept.append(output)
        """,
        prelude="import torch\n",
    )
    watched, samples = sampled(warm, script)
    assert (watched.report["steps"], watched.finding["holder"]) == (699, "kept") and len(traced(samples)) < 150


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_larger_batch_in_a_step_that_began_untraced_has_its_peak_explained(request, device):
    warm = request.getfixturevalue("warm_gpu" if device == "cuda" else "warm")
    script = warm.write(f"""
        model.to("{device}")
        for step in range(150):
            learn(model(torch.ones(60_000 if step == 100 else 20_000, 8, device="{device}")).mean())
    """)
    peak, whole = (warm.watched(script, LEAKTOP_TRACE=trace).report["peak"] for trace in "01")
    assert (peak["step"], peak["site"]) == (101, whole["site"])
    assert peak["bytes"] == pytest.approx(whole["bytes"], rel=0.01)
    assert peak["roles"]["unattributed"] <= whole["roles"]["unattributed"] + peak["bytes"] / 10


@pytest.mark.parametrize("light", ["", "1"], ids=["default", "light"])
@pytest.mark.parametrize("fix", [None, "auto"])
def test_a_fast_leak_is_traced_before_the_device_fills(warm_gpu, fix, light):
    script = warm_gpu.write("""
        model.cuda()
        kept, room = [], torch.cuda.mem_get_info()[0]
        for step in range(400):
            learn(model(torch.randn(4, 8, device="cuda")).mean())
            if step >= 300:
                kept.append((model[0].weight.sum() * torch.ones(room // 160, device="cuda")).mean())
    """)
    watched = warm_gpu.watched(script, fix=fix, code=0 if fix else 1, LEAKTOP_LIGHT=light)
    assert "kept.append" in watched.blamed
    assert (watched.report["oom"] or {}).get("cause") == (None if fix else "leak")


def test_a_death_in_a_step_that_was_not_traced_has_its_line(warm_gpu):
    script = warm_gpu.write("""
        model.cuda()
        for step in range(150):
            learn(model(torch.randn(4, 8, device="cuda")).mean())
        torch.empty(1 << 40, device="cuda")
    """)
    died, whole = (warm_gpu.watched(script, code=1, LEAKTOP_TRACE=trace).report for trace in "01")
    assert (died["oom"]["requested"], died["peak"]["site"]) == (whole["oom"]["requested"], whole["peak"]["site"])
    assert died["oom"]["cause"] == whole["oom"]["cause"] == "step-too-large"


@pytest.mark.parametrize("ring", ["collections.deque([torch.ones(999) for _ in range(300)], 300)", "[None] * 300"])
def test_a_full_buffer_does_not_pass_for_a_leak_when_tracing_resumes(warm, ring):
    store = "ring.append(torch.ones(999))" if "deque" in ring else "ring[step % 300] = torch.ones(999)"
    script = warm.write(f"""
        import collections
        ring = {ring}
        for step in range(1500):
            learn(model(torch.ones(4, 8)).mean())
            {store}
            if step == 900: best = torch.ones(999)
    """)
    watched, samples = sampled(warm, script)
    assert 900 not in traced(samples) and 910 in traced(samples)
    assert (watched.report["verdict"], watched.report["withdrawn"]) == ("healthy", [])


def test_a_torch_that_cannot_be_hooked_has_every_step_traced_and_the_user_is_told(run):
    # The hooks ask the loader for the names of their functions.
    (run.folder / "nameless.c").write_text("int dladdr(const void* address, void* info) { return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "nameless.so", "nameless.c"], cwd=run.folder, check=True)
    environment = {**os.environ, "LD_PRELOAD": str(run.folder / "nameless.so")}
    watched = run.watched("--record", "run.jsonl", late(run, 200, 100), env=environment)
    assert watched.finding["holder"] == "kept" and len(traced(run.events("sample"))) == 200
    assert ["every step is traced" in warning for warning in watched.report["warnings"]] == [True]
    assert "every step is traced" in run.call(sys.executable, "-m", "leaktop", "doctor", env=environment).stdout
    assert "count a test autograd graph exactly" in run.call(sys.executable, "-m", "leaktop", "doctor").stdout


def test_a_slow_leak_that_no_variable_of_the_users_leads_to_is_found(warm):
    script = warm.write("""
        import mimetypes
        for step in range(900):
            learn(model(torch.ones(4, 8)).mean())
            mimetypes.knownfiles.append(bytearray(700))
    """)
    assert "knownfiles" in warm.watched(script).finding["holder"]
