"""The timeline of one step, against the allocator and against sizes that are worked out on paper."""

import json

import pytest

MIB = 1 << 20

MODEL = """
    import json, sys
    device = sys.argv[1]
    layers = [layer for _ in range(3) for layer in (nn.Linear(512, 512, bias=False), nn.ReLU())]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters())
"""


def total(moment):
    return sum(moment["roles"].values())


def last_timeline(run):
    timeline = run.events("timeline")[-1]
    sites = {site["id"]: site for site in run.events("site")}
    for moment in timeline["moments"]:
        moment["op"] = sites[moment["site"]]["op"] if moment["site"] is not None else None
    return timeline


def phases(timeline):
    return list(dict.fromkeys(moment["phase"] for moment in timeline["moments"]))


def test_every_layer_is_within_two_percent_of_the_allocator(warm_gpu):
    script = warm_gpu.write(
        MODEL
        + """
    readings = []
    requested = lambda: torch.cuda.memory_stats()["requested_bytes.all.current"]
    for layer in layers[1::2]:
        layer.register_forward_hook(lambda *_: readings.append(requested()))
    for step in range(1, 41):
        readings.clear()
        learn(model(torch.randn(8192 if step == 30 else 64, 512, device=device)).sum())
        if step == 30:
            print(json.dumps([readings, torch.cuda.memory_stats()["requested_bytes.all.peak"]]))
    """
    )
    watched = warm_gpu.watched(script, "cuda", record="run.jsonl")
    (readings, peak), timeline = json.loads(watched.stdout), last_timeline(warm_gpu)
    assert (timeline["step"], watched.report["peak"]["step"], timeline["device"]) == (30, 30, "cuda:0")
    assert phases(timeline) == ["forward", "backward", "optimizer"]
    assert max(map(total, timeline["moments"])) == pytest.approx(peak, rel=0.02)
    for index, reading in zip((1, 3, 5), readings, strict=True):
        moment = [it for it in timeline["moments"] if it.get("module") == f"Sequential.{index}"][-1]
        assert (moment["op"], total(moment)) == ("aten::relu", pytest.approx(reading, rel=0.02))
    assert timeline["limit"] > peak


def test_the_roles_on_the_cpu_are_those_on_paper(warm):
    loop = """
    for step in range(5):
        loss = model(torch.randn(4096, 512)).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    """
    report = warm.watched(warm.write(MODEL + loop), "cpu", record="run.jsonl").report
    timeline = last_timeline(warm)
    assert max(map(total, timeline["moments"])) == pytest.approx(report["peak"]["bytes"], rel=0.02)
    in_mib = [
        {role: round(size / MIB) for role, size in it["roles"].items() if size > MIB / 2} for it in timeline["moments"]
    ]
    at_loss = in_mib[[moment["op"] for moment in timeline["moments"]].index("aten::sum")]
    assert at_loss == {"parameters": 3, "optimizer": 6, "activations": 3 * 8, "other": 8}
    assert in_mib[-1].items() >= {"parameters": 3, "gradients": 3, "optimizer": 6}.items()
    assert "activations" not in in_mib[-1]


def test_after_a_death_it_runs_up_to_the_failure(run, stand_in_gpu):
    script = run.write(
        MODEL
        + """
    torch.cuda.set_per_process_memory_fraction(256 * 2**20 / torch.cuda.get_device_properties(0).total_memory)
    learn(model(torch.randn(32768, 512, device=device)).sum())
    """
    )
    report = run.watched("--record", "run.jsonl", script, "cuda", under=stand_in_gpu, code=1).report
    timeline = last_timeline(run)
    assert timeline["has_failed"] and phases(timeline) == ["setup", "forward"]
    assert total(timeline["moments"][-1]) == pytest.approx(report["peak"]["bytes"], rel=0.02)
    assert timeline["limit"] == pytest.approx(256 * MIB, rel=0.02)


def test_the_largest_tensors_have_the_shapes_and_dtypes_that_the_program_sees(warm):
    script = warm.write("""
        import copy, io
        saved = io.BytesIO()
        torch.save(torch.ones(300, 1000, dtype=torch.float16), saved)
        saved.seek(0)
        kept = [
            torch.load(saved),
            copy.deepcopy(torch.ones(400, 1000, dtype=torch.int32)),
            nn.Linear(8, 500)(torch.ones(20, 30, 8)),
            torch.ones(700, 1000).to(torch.bfloat16),
            torch.tensor([[1.5] * 1000] * 100, dtype=torch.float64),
            torch.from_numpy(__import__("numpy").ones((900, 1000), dtype="int16"))[3],
        ]
        learn(model(torch.ones(4, 8)).sum() + torch.ones(1 << 22).sum())
    """)
    shapes = {it["bytes"]: it["shape"] for it in warm.watched(script).report["peak"]["tensors"]}
    assert [shapes.get(size) for size in (600_000, 1_600_000, 1_200_000, 1_400_000, 800_000)] == [
        "float16[300, 1000]",
        "int32[400, 1000]",
        "float32[20, 30, 500]",
        "bfloat16[700, 1000]",
        "float64[100, 1000]",
    ]
    assert shapes.get(1_800_000) in (None, "int16[900, 1000]")
