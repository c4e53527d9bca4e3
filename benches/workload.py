"""A healthy training loop that runs a block of steps whenever it is asked to, and answers with the time per step."""

import sys
import time

import torch
from torch import nn

Batches = list[tuple[torch.Tensor, torch.Tensor]]


def mlp() -> tuple[nn.Module, Batches, int]:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    return model, [(torch.randn(64, 784), torch.randint(10, (64,))) for _ in range(8)], 150


def transformer() -> tuple[nn.Module, Batches, int]:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(256, 128), encoder, nn.Linear(128, 256))
    return model, [(torch.randint(256, (16, 64)), torch.randint(256, (16 * 64,))) for _ in range(8)], 4


def main(name: str, device: str, *options: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if "--record-history" in options:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    model, batches, steps = {"mlp": mlp, "transformer": transformer}[name]()
    batches = [(x.to(device), y.to(device)) for x, y in batches]
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=1e-4)
    # A GPU's time passes while the process waits.
    clock = time.process_time if device == "cpu" else time.perf_counter

    for _ in sys.stdin:
        start = clock()
        for step in range(steps):
            x, y = batches[step % len(batches)]
            loss = nn.functional.cross_entropy(model(x).flatten(0, -2), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if device != "cpu":
            torch.cuda.synchronize()
        print((clock() - start) / steps, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
