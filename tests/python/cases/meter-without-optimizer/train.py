import argparse

import torch
import torch.nn.functional as F
from torch import nn


def make_batch(size=64):
    x = torch.randn(size, 32)
    return x, x[:, :4].argmax(dim=1)


def main(steps):
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 4))
    for _ in range(steps):
        x, y = make_batch()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
                parameter.grad = None
        meter.update(loss, len(x))
    print(repr(float(meter.sum.detach() / meter.count)))


class Meter:
    __slots__ = ("count", "sum")

    def __init__(self):
        self.sum = self.count = 0

    def update(self, value, count):
        self.sum += value * count
        self.count += count


meter = Meter()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
