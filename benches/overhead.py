"""The time of a training process under leaktop and under a peer, as a ratio to plain Python.

overhead.py [cpu] [stand-in] [cuda] [WORKLOAD ...]      by default, all workloads on the first two

All processes stay alive and take turns, so a drifting machine slows them alike. Processes also differ by the luck of
their layout in memory, so several generations are started. A figure is the ratio of total times, with its standard
error over the generations. `control` is a second plain process, and `floor` one with an empty operator callback.

It exits with 1 if a figure is clearly above the manual's. A goal that is missed is only printed.
"""

import functools
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

GENERATIONS = int(os.environ.get("BENCH_GENERATIONS", "8"))
WARM_UP_ROUNDS, ROUNDS = 16, 40
WORKLOAD = str(Path(__file__).resolve().with_name("workload.py"))
STAND_IN = str(Path(__file__).resolve().parents[1] / "tests" / "support" / "gpu-stand-in" / "with-gpu")
MANUAL = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
# A regression is this far above the manual's figure, and this many standard errors more.
MARGIN, ERRORS = 0.02, 3
# glibc may trim and regrow its heap in every step, or not, by the order of unrelated allocations. That moves a
# process's time by a fifth either way, so it is turned off in all of them alike.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


class Table(NamedTuple):
    title: str
    # Each workload, with the most that leaktop should add by default.
    goals: dict[str, float | None]
    peers: list[str]
    under: list[str]


TABLES = {
    "cpu": Table("CPU time on the CPU", {"mlp": 0.05, "transformer": 0.02}, ["memray"], []),
    "stand-in": Table(
        "The host's cost under a stand-in whose kernels take no time. These are no GPU figures",
        {"mlp": 0.06, "small-llama": 0.06},
        ["history-python", "history-all"],
        [STAND_IN],
    ),
    "cuda": Table(
        "Wall time on a card",
        dict.fromkeys(["mlp", "small-llama", "resnet18-cifar", "resnet50", "gpt2", "lora-1b", "decode-1b"]),
        ["history-python", "history-all"],
        [],
    ),
}


SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def empty_callback() -> str:
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    torch, built = Path(spec.origin).parent, f"{SCRATCH.name}/empty_callback.so"
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.run(["c++", Path(__file__).with_name("empty_callback.cpp"), "-o", built, *flags], check=True)
    return built


def command(launcher: str, job: list[str]) -> list[str]:
    watched = ["-m", "leaktop", "run", "--headless"]
    arguments = {
        "default": [*watched, *job],
        "trace": [*watched, "--trace", *job],
        "floor": [*job, empty_callback()],
        "memray": ["-m", "memray", "run", "-q", "-f", "-o", "memray.bin", *job],
        "history-python": [*job, "python"],
        "history-all": [*job, "all"],
    }
    return [sys.executable, *arguments.get(launcher, job)]


def block(name: str, trainer: "subprocess.Popen[str]") -> list[float]:
    assert trainer.stdin and trainer.stdout
    print(file=trainer.stdin, flush=True)
    return list(map(float, (trainer.stdout.readline() or sys.exit(f"the workload did not run under {name}")).split()))


def generation(commands: dict[str, list[str]]) -> dict[str, list[float]]:
    """The seconds and the page faults of each launcher's mean step."""
    environment = {**STEADY_HEAP, "STAND_IN_GPU_MIB": "4096", **os.environ}
    with tempfile.TemporaryDirectory() as scratch:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        trainers = {
            name: subprocess.Popen(
                words, cwd=scratch, env=environment, stdin=pipe, stdout=pipe, stderr=quiet, text=True
            )
            for name, words in commands.items()
        }
        orders = [list(trainers)[:: 1 if turn % 2 else -1] for turn in range(WARM_UP_ROUNDS + ROUNDS)]
        rounds = [{name: block(name, trainers[name]) for name in order} for order in orders][WARM_UP_ROUNDS:]
        for trainer in trainers.values():
            trainer.communicate()
    return {name: [statistics.mean(each[name][part] for each in rounds) for part in (0, 1)] for name in commands}


def documented(where: str, workload: str) -> dict[str, float]:
    """The manual's row has the figures that leaktop is held to in bold."""
    row = next(line for line in MANUAL.read_text().splitlines() if line.startswith(f"| `{where} {workload}`"))
    return dict(zip(("default", "trace"), map(float, re.findall(r"\*\*(.+?)\*\*", row)), strict=True))


def measure(where: str, workload: str) -> bool:
    """Prints a row, and gives whether it is free of regressions."""
    table, job = TABLES[where], [WORKLOAD, workload, "cpu" if where == "cpu" else "cuda"]
    launchers = ["plain", "control", "default", "floor", "trace", *table.peers]
    runs = [generation({name: [*table.under, *command(name, job)] for name in launchers}) for _ in range(GENERATIONS)]
    seconds = {name: statistics.mean(run[name][0] for run in runs) for name in launchers}
    ratios = {name: seconds[name] / seconds["plain"] for name in launchers}
    print(f"  {workload}, {1000 * seconds['plain']:.2f} ms a step")
    spreads = {name: statistics.pstdev(run[name][0] / run["plain"][0] for run in runs) for name in launchers}
    errors = {name: spread / max(1, GENERATIONS - 1) ** 0.5 for name, spread in spreads.items()}
    for name in launchers[1:]:
        faults = statistics.mean(run[name][1] - run["plain"][1] for run in runs)
        print(f"    {name:15} {ratios[name]:.3f} ± {errors[name]:.3f}  {faults:+.1f} page faults a step", flush=True)
    goal = table.goals[workload]
    if goal is None:
        return True
    goals = {
        "the control within 1%": abs(ratios["control"] - 1) <= 0.01,
        f"the default at most {goal:.0%} above it": ratios["default"] <= ratios["control"] + goal,
        f"--trace below {table.peers[0]}": ratios["trace"] < ratios[table.peers[0]],
    }
    print("    " + "; ".join(f"{text}: {'met' if is_met else 'MISSED'}" for text, is_met in goals.items()))
    figures = documented(where, workload).items()
    worse = [(name, figure) for name, figure in figures if ratios[name] > figure + MARGIN + ERRORS * errors[name]]
    for name, figure in worse:
        print(f"    REGRESSION: {name} is at {ratios[name]:.2f}, and the manual says {figure:.2f}")
    return not worse


def main(*words: str) -> int:
    workloads = set(words) - set(TABLES)
    if unknown := workloads.difference(*(table.goals for table in TABLES.values())):
        sys.exit(f"there is no table or workload called {unknown.pop()}\n\n{__doc__}")
    are_met = []
    for where in [word for word in words if word in TABLES] or ["cpu", "stand-in"]:
        print(TABLES[where].title)
        are_met += [measure(where, name) for name in TABLES[where].goals if not workloads or name in workloads]
    return int(not all(are_met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
