"""The time of a training process under leaktop and under a peer, as a ratio to plain Python.

The peer is memray, or with --cuda torch's own memory history. All processes stay alive and take turns, so a drifting
machine slows them alike. A figure is the median of the rounds' ratios.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 31
GOALS = {"mlp": 1.08, "transformer": 1.03}
WORKLOAD = str(Path(__file__).resolve().with_name("workload.py"))


def commands(workload: str, device: str) -> dict[str, list[str]]:
    job = [WORKLOAD, workload, device]
    plain = [sys.executable, *job]
    memray = [sys.executable, "-m", "memray", "run", "-q", "-f", "-o", "memray.bin", *job]
    peer = {"memray": memray} if device == "cpu" else {"_record_memory_history": [*plain, "--record-history"]}
    return {"plain": plain, "leaktop": [sys.executable, "-m", "leaktop", "run", "--headless", *job], **peer}


def seconds_per_step(name: str, trainer: "subprocess.Popen[str]") -> float:
    assert trainer.stdin and trainer.stdout
    print(file=trainer.stdin, flush=True)
    return float(trainer.stdout.readline() or sys.exit(f"the workload did not run under {name}"))


def ratios(launchers: dict[str, list[str]]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        trainers = {
            name: subprocess.Popen(command, cwd=scratch, stdin=pipe, stdout=pipe, stderr=quiet, text=True)
            for name, command in launchers.items()
        }
        orders = [list(trainers)[:: 1 if turn % 2 else -1] for turn in range(ROUNDS + 1)]
        rounds = [{name: seconds_per_step(name, trainers[name]) for name in order} for order in orders][1:]
        for trainer in trainers.values():
            trainer.communicate()
    return {name: statistics.median(each[name] / each["plain"] for each in rounds) for name in list(launchers)[1:]}


def main() -> int:
    device = "cuda" if "--cuda" in sys.argv else "cpu"
    missed = False
    for workload, goal in GOALS.items():
        found = ratios(commands(workload, device))
        ours, peer = found.values()
        is_met = ours <= goal and ours < peer
        missed |= not is_met and device == "cpu"
        figures = ", ".join(f"{name} {ratio:.3f}" for name, ratio in found.items())
        verdict = f" (goal: at most {goal}, and below the peer: {'met' if is_met else 'MISSED'})"
        print(f"{workload} on {device}: {figures}{verdict if device == 'cpu' else ''}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
