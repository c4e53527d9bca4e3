"""How long diagnosis holds up programs of awkward shapes, against the same program unwatched in the same run.

The times are those of the whole process, so work on the monitor's own threads counts.
"""

import gc
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

MOST_RATIO, MOST_EXTRA_SECONDS, MOST_LONGER_STEP = 2.0, 1.0, 0.3
# Beside a large heap, a step that is this much longer than the usual one is a pause.
PAUSE_SECONDS, MOST_PAUSES_PER_FINDING = 0.1, 2
MOST_COLLECTIONS, MOST_BYTES_PER_OBJECT = 1.5, 40
STEPS = {"many-lines": 80, "many-tensors": 100, "busy-python": 300, "recursion": 400, "large-heap": 200}
STEPS |= {"large-heap-cycle": 200, "large-heap-log": 200}
# A dictionary, a list and two numbers for each record.
RECORDS, OBJECTS = 2_500_000, 10_000_000


class Times(NamedTuple):
    steps: list[float]
    # The median of three full collections afterwards.
    collection: float
    # How far resident memory has risen above its level after the first step.
    extra_bytes: int


def train(shape: str) -> Times:
    import torch

    torch.set_num_threads(1)
    random.seed(0)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    kept: list[Any] = []
    generated: dict[str, Any] = {"kept": kept}
    exec(compile("def keep(x):\n" + "    kept.append(x * 2)\n" * 300, "generated.py", "exec"), generated)
    records = [{"ids": [index + 1000, index + 2000]} for index in range(RECORDS * shape.startswith("large-heap"))]

    def tree(depth: int) -> torch.Tensor:
        if depth == 0 or random.random() < 0.42:
            return torch.ones(1)
        left = tree(depth - 1)
        return left + tree(depth - 1)

    def own_itself(tensor: torch.Tensor) -> None:
        tensor += tensor.max()

    shapes: dict[str, Callable[[torch.Tensor], object]] = {
        "many-lines": generated["keep"],
        "many-tensors": lambda loss: kept.extend([loss * 2 for _ in range(5000)]),
        "busy-python": lambda _: kept.append([str(index) for index in range(100_000)][:200]),
        "recursion": lambda _: [tree(18) for _ in range(20)],
        "large-heap": lambda loss: kept.append((loss, len(records))),
        # Both need the whole heap to be walked: to show that nothing holds a leak, and to count every container.
        "large-heap-cycle": lambda loss: own_itself(loss * 2),
        "large-heap-log": lambda _: kept.append(bytes(100_000)),
    }

    def step() -> None:
        loss = model(torch.randn(4, 8)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        shapes[shape](loss)

    first, before = seconds_of(step), peak_bytes()
    steps = [first, *(seconds_of(step) for _ in range(STEPS[shape] - 1))]
    return Times(steps, statistics.median(seconds_of(gc.collect) for _ in range(3)), peak_bytes() - before)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def seconds_of(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(shape: str, *launcher: str) -> tuple[Times, int]:
    """Also gives how many findings were logged."""
    done = subprocess.run([sys.executable, *launcher, __file__, shape], capture_output=True, text=True, check=True)
    return Times(*json.loads(done.stdout)), done.stderr.count(": LEAK, ")


def figures(shape: str) -> list[tuple[str, float, float]]:
    """Each with the most that it may be. The first step pays for set-up, watched or not, and is no pause."""
    (plain, _), (watched, findings) = measure(shape), measure(shape, "-m", "leaktop", "run", "--headless")
    longest, usual = max(watched.steps[1:]), sorted(plain.steps)[len(plain.steps) // 2]
    if shape.startswith("large-heap"):
        pauses = sum(step > usual + PAUSE_SECONDS for step in watched.steps[1:])
        collection = watched.collection
        return [
            ("longest pause over a full collection", longest / collection, MOST_COLLECTIONS),
            ("bytes per object", (watched.extra_bytes - plain.extra_bytes) / OBJECTS, MOST_BYTES_PER_OBJECT),
            ("pauses per finding", pauses / findings, MOST_PAUSES_PER_FINDING),
        ]
    total = sum(plain.steps)
    return [
        ("CPU time over plain", sum(watched.steps) / total, MOST_RATIO + MOST_EXTRA_SECONDS / total),
        ("seconds by which the longest step is longer", longest - max(plain.steps[1:]), MOST_LONGER_STEP),
    ]


# The manual's figures that miss their goals. Only clearly more than these is a regression.
KNOWN_MISSES = {("many-lines", "CPU time over plain"): 4.5, ("large-heap-log", "pauses per finding"): 4.0}
MARGIN = 1.15


def main() -> int:
    has_regressed = False
    for shape in STEPS:
        for name, value, goal in figures(shape):
            is_worse = value > max(goal, MARGIN * KNOWN_MISSES.get((shape, name), 0))
            outcome = "REGRESSION" if is_worse else "ok" if value <= goal else "goal missed"
            print(f"{outcome:11} {shape + ': ' + name:68} {value:8.3f} (the goal is {goal:.2f})")
            has_regressed |= is_worse
    return int(has_regressed)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(train(sys.argv[1])))
    else:
        sys.exit(main())
