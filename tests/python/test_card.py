"""The programs of `jobs/card.py`, which only a real card can run."""

import os
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu
CARD = Path(__file__).with_name("jobs") / "card.py"

HEALTHY = "amp_fused_scaler batch_size_finder compiled_reduce_overhead cuda_graph fsdp2 growing_lengths pinning_loader"
LEAKS = {
    "native_allocator": ("graph-retained", "kept"),
    "expandable_segments": ("graph-retained", "kept"),
    "malloc_async": ("graph-retained", "kept"),
    "compiled_keeps_outputs": ("graph-retained", "kept"),
    "cudnn_lstm_state": ("graph-chain", "state"),
    "ddp_loss_total": ("graph-chain", "total"),
    "cuda_graph_keeps_copies": ("tensor-retained", "copies"),
    "compiled_inference_keeps_features": ("tensor-retained", "features"),
    "pinned_batches": ("tensor-retained", "staged"),
    "cupy_arrays": ("device-growth", ""),
    "stream_per_step": ("device-growth", ""),
}


def environment(name):
    return {**os.environ, **runpy.run_path(CARD)["CASES"][name][2]}


@pytest.mark.parametrize("name", HEALTHY.split())
def test_a_healthy_job_is_unchanged_and_its_peak_is_the_allocators(run, name):
    watched = run.watched(CARD, name, env=environment(name))
    assert watched.report["verdict"] == "healthy", watched.stderr
    assert watched.stdout == run.call(sys.executable, CARD, name, env=environment(name)).stdout
    truth = int(watched.stderr.partition("truth: ")[2].split()[3])
    assert watched.report["peak"]["bytes"] == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_one_finding_and_auto_stops_a_graph(run, name):
    if name == "cupy_arrays":
        pytest.importorskip("cupy")
    (kind, holder), report = LEAKS[name], run.watched(CARD, name, env=environment(name)).report
    assert [(each["kind"], (each["holder"] or "").partition(" ")[0]) for each in report["findings"]] == [(kind, holder)]
    if kind.startswith("graph"):
        fixes = run.watched("--fix", "auto", CARD, name, env=environment(name)).report["fixes"]
        assert [fix["outcome"] for fix in fixes] == ["stopped"]


@pytest.mark.parametrize("mode", [[], ["--light"]], ids=["default", "light"])
@pytest.mark.parametrize(("name", "holder"), [("fast_leak", "kept"), ("validation_without_no_grad", "total")])
def test_a_death_by_a_leak_is_explained_and_auto_prevents_it(run, name, holder, mode):
    died = run.watched(*mode, CARD, name, code=1)
    assert (died.report["oom"]["cause"], died.finding["holder"].split()[0]) == ("leak", holder)
    assert run.watched(*mode, "--fix", "auto", CARD, name).report["ended"] == "finished"


def test_a_first_step_that_is_too_large_names_the_layers_to_checkpoint(run):
    oom = run.watched(CARD, "first_step_too_big", code=1).report["oom"]
    assert oom["cause"] == "step-too-large" and "checkpoint" in oom["advice"]
