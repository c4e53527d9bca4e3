import argparse

import torch
import torch.nn.functional as F
from torch import nn


def make_batch(size=64):
    x = torch.randn(size, 32)
    return x, x[:, :4].argmax(dim=1)


def main(steps):
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    averages = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    for _ in range(steps):
        x, y = make_batch()
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for name, parameter in model.named_parameters():
            averages[name] = 0.99 * averages[name] + 0.01 * parameter
    print(repr(loss.item()), repr(averages["0.bias"].sum().item()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
