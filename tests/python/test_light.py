"""Light mode: few steps are traced, and the answers are the same."""

import pytest

LIGHT = {"LEAKTOP_LIGHT": "1", "record": "run.jsonl"}

LATE = """
    kept, x = [], torch.randn(4, 8)
    for step in range({steps}):
        learn(loss := model(x).mean())
        if step >= {begins}:
            kept.append({kept})
    print(loss.item())
"""


def traced(warm):
    return [sample["step"] for sample in warm.events("sample") if sample["tracing"] != "off"]


def test_a_healthy_job_is_seldom_traced_and_what_was_not_counted_is_null(warm):
    script = warm.write(LATE.format(steps=3000, begins=3000, kept="0"))
    watched = warm.watched(script, **LIGHT)
    samples = warm.events("sample")
    assert (watched.report["verdict"], watched.report["steps"]) == ("healthy", 3000)
    assert watched.stdout == warm.alone(script)
    assert len(traced(warm)) < len(samples) / 10
    for sample in samples:
        assert (sample["tensors"] is None) == (sample["nodes"] is None) == (sample["tracing"] == "off")
        assert sample["ms"] > 0 and sample["rss"] > 0


def test_the_default_mode_counts_every_step(warm):
    warm.watched(warm.write(LATE.format(steps=300, begins=300, kept="0")), record="run.jsonl")
    assert all(sample["tensors"] and "tracing" not in sample for sample in warm.events("sample"))


@pytest.mark.parametrize("begins", [1000, pytest.param(100_000, marks=pytest.mark.long)])
def test_a_late_leak_is_traced_named_and_then_left_alone(warm, begins):
    watched = warm.watched(warm.write(LATE.format(steps=begins + 1500, begins=begins, kept="loss")), **LIGHT)
    assert (watched.finding["kind"], watched.finding["holder"]) == ("graph-retained", "kept")
    assert watched.blamed == "kept.append(loss)"
    assert begins < watched.finding["confirmed_step"] < begins + 500
    assert len([step for step in traced(warm) if step > begins]) < 500


def test_auto_stops_a_late_leak_and_changes_no_result(warm):
    script = warm.write(LATE.format(steps=1500, begins=500, kept="loss"))
    watched = warm.watched(script, fix="auto", **LIGHT)
    assert [fix["outcome"] for fix in watched.report["fixes"]] == ["stopped"]
    assert watched.stdout == warm.alone(script)


def test_a_program_with_no_optimizer_keeps_its_steps(warm):
    script = warm.write(
        """
        model, kept = torch.nn.Linear(8, 8), []
        for step in range(1500):
            output = model(torch.ones(8))
            if step >= 600:
                kept.append(output)
        """,
        prelude="import torch\n",
    )
    watched = warm.watched(script, **LIGHT)
    assert watched.report["steps"] == pytest.approx(1500, abs=20)
    assert watched.finding["holder"] == "kept" and len(traced(warm)) < 500


@pytest.mark.parametrize("fix", [None, "auto"])
def test_a_fast_leak_is_traced_before_the_device_fills(warm_gpu, fix):
    script = warm_gpu.write("""
        model.cuda()
        kept, room = [], torch.cuda.mem_get_info()[0]
        for step in range(400):
            learn(model(torch.randn(4, 8, device="cuda")).mean())
            if step >= 300:
                kept.append((model[0].weight.sum() * torch.ones(room // 160, device="cuda")).mean())
    """)
    watched = warm_gpu.watched(script, fix=fix, code=0 if fix else 1, **LIGHT)
    assert "kept.append" in watched.blamed
    assert (watched.report["oom"] or {}).get("cause") == (None if fix else "leak")


def test_a_death_in_a_step_that_was_not_traced_says_so(warm_gpu):
    script = warm_gpu.write("""
        model.cuda()
        for step in range(150):
            learn(model(torch.randn(4, 8, device="cuda")).mean())
        torch.empty(1 << 40, device="cuda")
    """)
    watched = warm_gpu.watched(script, code=1, **LIGHT)
    assert watched.report["oom"]["cause"] == "step-too-large"
    assert "not traced" in " ".join(watched.stderr.split())


@pytest.mark.parametrize("ring", ["collections.deque([torch.ones(999) for _ in range(300)], 300)", "[None] * 300"])
def test_a_full_buffer_does_not_pass_for_a_leak_when_tracing_resumes(warm, ring):
    store = "ring.append(torch.ones(999))" if "deque" in ring else "ring[step % 300] = torch.ones(999)"
    script = warm.write(f"""
        import collections
        ring = {ring}
        for step in range(3000):
            learn(model(torch.ones(4, 8)).mean())
            {store}
    """)
    report = warm.watched(script, **LIGHT).report
    assert (report["verdict"], report["withdrawn"]) == ("healthy", [])
