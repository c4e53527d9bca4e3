"""The example that `leaktop demo` trains: a conv classifier whose validation outputs are kept with their graphs."""

import argparse
import itertools
import os
import sys
import time

import torch
from torch import nn

import leaktop
from leaktop import _native, _state

CLASSES = 10
WATCHED_STEPS_PER_SECOND = 30
MOST_MEMORY = 4 << 30


def train(steps: int | None, device: torch.device, memory_limit: int | None) -> None:
    model = nn.Sequential(
        *(nn.Conv2d(1, 12, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(12, 16, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, CLASSES)),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    patterns = torch.randn(CLASSES, 1, 16, 16)

    def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.randint(CLASSES, (size,))
        return (patterns[labels] + 2 * torch.randn(size, 1, 16, 16)).to(device), labels.to(device)

    outputs = []
    guard = Guard(device, memory_limit)
    for _ in itertools.islice(itertools.count(), steps):
        with leaktop.scope("train"):
            images, labels = batch(32)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        with leaktop.scope("validate"):
            outputs.append(model(batch(96)[0]))
        guard.check()


class Guard:
    """Paces the demo for a person who is watching, and ends it before it endangers the machine."""

    def __init__(self, device: torch.device, limit_mib: int | None) -> None:
        free = _native.host_memory()[0]
        usual = MOST_MEMORY if free is None else min(MOST_MEMORY, free // 3)
        self._limit = usual if limit_mib is None else limit_mib << 20
        # The least room to leave on the host, whoever takes the rest.
        self._reserve = (free or 0) // 8
        # It is read after the first step, which loads much of libtorch.
        self._first_resident: int | None = None
        self._device = device
        self._pause = 1 / WATCHED_STEPS_PER_SECOND if os.environ.get("LEAKTOP_PACED") else 0
        self._last = time.monotonic()

    def check(self) -> None:
        if _state.session is not None and _state.session.stop_requested():
            self._stop("It was asked to stop.")
        if why := self._danger():
            self._stop(f"the demo stopped itself before it could use up this machine's memory: {why}")
        time.sleep(max(0, self._last + self._pause - time.monotonic()))
        self._last = time.monotonic()

    def _danger(self) -> str | None:
        free, resident = _native.host_memory()
        if self._first_resident is None:
            self._first_resident = resident or 0
        is_cuda = self._device.type == "cuda"
        on_device = torch.cuda.memory_allocated(self._device) if is_cuda else 0
        taken = max(on_device, (resident or 0) - self._first_resident)
        if taken >= self._limit:
            return f"it has taken {_native.format_bytes(taken)} (--memory-limit allows more)"
        if is_cuda and on_device > (free_on_device := torch.cuda.mem_get_info(self._device)[0]):
            return f"only {_native.format_bytes(free_on_device)} is left free on {self._device}"
        return f"only {_native.format_bytes(free)} is left free" if free is not None and free < self._reserve else None

    def _stop(self, reason: str) -> None:
        from leaktop._agent import _session

        _session.finish(KeyboardInterrupt(reason))
        sys.exit()


def choose_device(name: str) -> torch.device:
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["auto", "cpu", *(["cuda"] if cards else []), *cards]
    if name not in choices:
        print(f"leaktop: torch finds no device {name}; choose from {', '.join(choices)}", file=sys.stderr)
        sys.exit(2)
    return torch.device(("cuda" if cards else "cpu") if name == "auto" else name)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--memory-limit", type=int, metavar="MIB")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    # cuDNN's kernels need not give the same bits twice, and a comparison depends on that.
    torch.backends.cudnn.enabled = False
    train(args.steps, choose_device(args.device), args.memory_limit)


if __name__ == "__main__":
    main()
