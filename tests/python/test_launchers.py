"""Programs behind a launch script, in forked children, and as the ranks of a job."""

import json
import os
import sys
import venv
from pathlib import Path

import pytest
import torch
from conftest import LEAKTOP

LEAK = """
    kept = []
    for _ in range(100):
        learn(model(torch.randn(4, 8)).square().mean())
        kept.append(model(torch.randn(4, 8)).sum())
"""

RANKS = """
    import os, sys, torch

    def work(rank):
        torch.manual_seed(rank)
        model = torch.nn.Linear(8, 1)
        optimizer, total = torch.optim.SGD(model.parameters(), 0.01), 0
        batches = torch.utils.data.DataLoader(torch.randn(400, 8), 4, num_workers=1, multiprocessing_context="fork")
        for batch in batches:
            loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss if rank else loss.item()
        if rank:
            print(repr(total.item()))
            assert "fail" not in sys.argv, "on purpose"

    if __name__ == "__main__":
        torch.ones(8).sum()
        torch.multiprocessing.start_processes(work, nprocs=2, start_method=sys.argv[1])
"""


@pytest.mark.parametrize("command", ["PYTHONPATH=. exec {python}", "exec {python} -I"])
def test_a_python_is_reached_whatever_becomes_of_its_path(run, command):
    line = f"{command.format(python=sys.executable)} {run.write(LEAK)}"
    assert run.watched("--", "sh", "-c", line).finding["holder"] == "kept"


@pytest.mark.parametrize(
    ("before", "flag", "why"),
    [
        ([], "-I", "with -I, Python ignores PYTHONPATH, and it has no leaktop package"),
        pytest.param([], "-S", "with -S, Python runs no start-up code", marks=pytest.mark.long),
        pytest.param(["env", "-i"], "-u", "has cleared the environment", marks=pytest.mark.long),
        pytest.param(["env", "PYTHONPATH=."], "-u", "has replaced PYTHONPATH", marks=pytest.mark.long),
    ],
)
def test_a_python_that_cannot_be_reached_is_explained(run, before, flag, why):
    venv.create(run.folder / "bare", symlinks=True)
    code = f"import sys, time; sys.path.append({str(Path(torch.__file__).parents[1])!r}); import torch; time.sleep(2)"
    assert why in run.watched("--", *before, run.folder / "bare/bin/python", flag, "-c", code).stderr


@pytest.mark.parametrize(
    "method",
    ["fork", pytest.param("spawn", marks=pytest.mark.long), pytest.param("forkserver", marks=pytest.mark.long)],
)
def test_ranks_are_watched_and_numbered_however_they_start_and_their_workers_are_not(run, method):
    script = run.write(RANKS, prelude="")
    watched = run.watched("--record", "job/", script, method)
    assert (watched.finding["ranks"], watched.finding["holder"]) == ([1], "total in work()")
    ranks = [(each["rank"], each["steps"], each["ended"]) for each in watched.report["processes"]]
    assert ranks == [(0, 100, "finished"), (1, 100, "finished")]
    assert sorted(os.listdir(run.folder / "job")) == ["rank-0.jsonl", "rank-1.jsonl"]
    assert watched.stdout == run.alone(script, method)


@pytest.mark.long
def test_a_forked_rank_that_raises_has_failed_with_its_error(run):
    report = run.watched(run.write(RANKS, prelude=""), "fork", "fail", code=1).report
    assert (report["ended"], report["reason"].partition(":")[0]) == ("failed", "AssertionError at train.py")


def test_forks_of_a_watched_block_write_files_of_their_own(warm):
    warm.watched(warm.write(RANKS, prelude=""), "fork")
    verdicts = [json.loads((warm.folder / f"report.rank-{rank}.json").read_text())["verdict"] for rank in (0, 1)]
    assert verdicts == ["healthy", "leak"]


def test_each_task_of_srun_has_its_rank_and_its_own_files(run):
    task = os.environ | {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "SLURM_PROCID": "3"}
    done = run.call(LEAKTOP, "run", "--report", "r.json", "--record", "r.jsonl", run.write(LEAK), env=task)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in run.folder.glob("r.*")) == ["r.rank-3.json", "r.rank-3.jsonl"]
    assert json.loads((run.folder / "r.rank-3.json").read_text())["findings"][0]["ranks"] == [3]
