"""Deaths by memory, and growth within a step that would lead to one."""

import json
import re

import pytest

MIB = 1 << 20

# A layer has 4 MiB of weights, and saves 4 KiB for each row.
LAYERS = """
import os, resource, sys
device = sys.argv[1]

def build(layers):
    global model, optimizer
    model = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.Tanh()) for _ in range(layers))).to(device)
    optimizer = torch.optim.Adam(model.parameters())

def loss_of(rows):
    return model(torch.ones(rows, 1024, device=device)).mean()

def train(steps, rows=4):
    for _ in range(steps):
        learn(loss_of(rows))

"""

VALIDATION = """
    build(1)
    train(20)
    total = 0
    for _ in range(100):
        total += loss_of(2048)
    train(5)
"""

DEATHS = {
    "validation": (VALIDATION, "leak", "no_grad is missing"),
    "a leak of a few steps": (
        """
        build(1)
        kept = []
        for _ in range(100):
            train(1)
            kept.append(loss_of(4096))
        """,
        "leak",
        "`kept`",
    ),
    "the first step": ("build(8); train(1, 16384)", "step-too-large", "two half batches"),
    "a late batch": ("build(2); train(50); train(1, 1 << 20)", "step-too-large", "smaller batch"),
    "the last batch of an accumulation": (
        """
        build(8)
        for rows in [8] * 7 + [5000]:
            (loss_of(rows) * torch.ones(rows, 8192, device=device)).sum().backward()
        """,
        "step-too-large",
        "smaller batch",
    ),
    "one pass of inference": ("build(8); train(5); loss_of(16384)", "step-too-large", "no_grad is missing"),
    "the weights": ("build(100)", "model-too-large", "No batch size helps"),
    "the optimizer's state": ("build(24); train(1)", "model-too-large", "No batch size helps"),
    "holes": (
        """
        blocks = [torch.empty(5 << 20, dtype=torch.uint8, device=device) for _ in range(56)]
        del blocks[::2]
        torch.empty(60 << 20, dtype=torch.uint8, device=device)
        """,
        "fragmentation",
        "expandable_segments",
    ),
    "another process": (
        "build(2); train(20, 2048); os.truncate('other', 200 << 20); train(1, 6000)",
        "outside",
        "other processes",
    ),
}


def watch_on_gpu(warm_gpu, source, **options):
    (warm_gpu.folder / "other").touch()
    script = warm_gpu.write(source, prelude=warm_gpu.PRELUDE + LAYERS)
    return warm_gpu.watched(script, "cuda", STAND_IN_GPU_MIB="320", STAND_IN_OTHER_PROCESS="other", **options)


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_gets_its_cause_and_the_advice_that_follows(warm_gpu, death):
    source, cause, advice = DEATHS[death]
    watched = watch_on_gpu(warm_gpu, source, code=1)
    report = watched.report
    assert (report["ended"], report["oom"]["cause"]) == ("out-of-memory", cause), watched.stderr
    assert advice in report["reason"] and report["oom"]["requested"] > 0
    assert (report["verdict"] == "leak") == (cause == "leak")
    assert "OUT OF MEMORY" in watched.stderr and "HEALTHY" not in watched.stderr.rpartition("Error")[2]


@pytest.mark.parametrize(
    ("source", "cause"), [(VALIDATION, "leak"), ("build(8); train(1); train(1, 1 << 14)", "step-too-large")]
)
def test_the_hosts_allocator_gets_a_post_mortem_too(warm, source, cause):
    limit = "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
    limit += "resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20), -1))\n"
    report = warm.watched(warm.write(source, prelude=warm.PRELUDE + LAYERS + limit), "cpu", code=1).report
    assert (report["oom"]["cause"], report["peak"]["device"]) == (cause, "cpu"), report["reason"]
    assert report["peak"]["roles"]["activations"] > 100 * MIB


def test_auto_saves_a_validation_between_its_passes(warm_gpu):
    watched = watch_on_gpu(warm_gpu, VALIDATION, fix="auto", record="run.jsonl")
    assert (watched.finding["holder"], watched.blamed) == ("total", "total += loss_of(2048)")
    assert [fix["outcome"] for fix in watched.report["fixes"]] == ["stopped"]
    shown = [progress["bytes"] for progress in warm_gpu.events("progress") if progress.get("passes")]
    assert shown[:3] == sorted(set(shown[:3]))


@pytest.mark.parametrize("trained_before", [0, 20])
def test_a_long_unroll_that_fits_is_left_untouched(warm_gpu, trained_before):
    source = f"""
        build(1)
        train({trained_before})
        for _ in range(3):
            learn(sum(loss_of(256) for _ in range(90)))
    """
    watched = watch_on_gpu(warm_gpu, source, fix="auto", record="run.jsonl")
    assert watched.report["fixes"] == [] and watched.report["peak"]["bytes"] > 180 * MIB
    assert "leak" not in [diagnosis["verdict"] for diagnosis in warm_gpu.events("diagnosis")]


def test_failures_that_the_program_catches_are_no_death(warm_gpu):
    source = """
        build(2)
        for rows in (1 << 17, 1 << 16, 1 << 15, 1 << 10):
            try:
                train(1, rows)
            except torch.OutOfMemoryError:
                pass
        train(100)
    """
    report = watch_on_gpu(warm_gpu, source).report
    assert (report["ended"], report["verdict"], report["oom"]) == ("finished", "healthy", None)


def advice_on(warm_gpu, source):
    return watch_on_gpu(warm_gpu, source, code=1).report["oom"]["advice"]


@pytest.mark.parametrize("trained_before", [0, 30])
def test_a_checkpoint_that_is_merely_held_comes_first_by_its_name(warm_gpu, trained_before):
    source = f"""
        torch.save({{"weights": torch.ones(40 << 20)}}, "saved.pt")
        build(2)
        checkpoint = torch.load("saved.pt", map_location=device)
        train({trained_before})
        train(1, 12000)
    """
    assert advice_on(warm_gpu, source).startswith("`checkpoint`, set at train.py:")


def test_a_second_try_inside_except_is_told_to_leave_the_block(warm_gpu):
    source = """
        build(8)
        train(5)
        try:
            train(1, 16384)
        except torch.OutOfMemoryError:
            train(1, 4096)
    """
    advice = advice_on(warm_gpu, source)
    assert "except block" in advice and "smaller batch" not in advice


@pytest.mark.parametrize("rows", ["1000", "1000 + 200 * (step % 3)"])
def test_fewer_shapes_are_advised_only_where_shapes_vary(warm_gpu, rows):
    source = f"        build(1)\n        for step in range(60): train(1, {rows})" + DEATHS["holes"][0].replace(
        "56", "52"
    )
    advice = advice_on(warm_gpu, source)
    assert "expandable_segments" in advice and ("shapes" in advice) == ("step" in rows), advice


# Each block saves four tensors of the batch's size, of which a checkpoint keeps one.
BLOCKS = """
    from torch.utils.checkpoint import checkpoint
    def block():
        return nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(128, 128), nn.Tanh())))
    class Net(nn.ModuleList):
        def forward(self, x, way=None):
            for each in self:
                x = checkpoint(each, x, use_reentrant=False) if way == "checkpoint" else each(x)
            return x.mean()
    model = Net(block() for _ in range(8)).to(device)
    def peak_of(way):
        model.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        for batch in torch.ones(8192, 128, device=device).chunk(2 if way == "accumulation" else 1):
            with torch.autocast("cuda", torch.bfloat16, enabled=way == "bfloat16"):
                loss = model(batch, way)
            loss.backward()
        return torch.cuda.max_memory_allocated()
    peak_of("bfloat16")
    print([peak_of(None) - peak_of(way) for way in ("checkpoint", "accumulation", "bfloat16")])
    loss = model(torch.ones(8192, 128, device=device))
    (loss * torch.ones(60 << 20, device=device)).sum().backward()
"""


def test_each_saving_is_what_applying_it_saves_and_the_largest_comes_first(warm_gpu):
    watched = watch_on_gpu(warm_gpu, BLOCKS, code=1)
    said = re.findall(
        r"(checkpoint|accumulation|bfloat16)[^;]*? save (?:up to |about )?([\d.]+) MiB", watched.report["reason"]
    )
    figures = {way: float(size) * MIB for way, size in said}
    assert list(figures.values()) == sorted(figures.values(), reverse=True)
    measured = dict(zip(("checkpoint", "accumulation", "bfloat16"), json.loads(watched.stdout), strict=True))
    assert figures == pytest.approx(measured, rel=0.1), watched.report["reason"]
