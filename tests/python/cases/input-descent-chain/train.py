import argparse

import torch
import torch.nn.functional as F
from torch import nn


def make_batch(size=64):
    x = torch.randn(size, 32)
    return x, x[:, :4].argmax(dim=1)


def main(steps):
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 4)).requires_grad_(False)
    x, y = make_batch()
    x.requires_grad_()
    for _ in range(steps):
        loss = F.cross_entropy(model(x), y)
        (gradient,) = torch.autograd.grad(loss, x)
        x = x - 0.1 * gradient
    print(repr(loss.item()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
