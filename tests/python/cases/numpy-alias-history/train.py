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
    predictions = []
    for _ in range(steps):
        x, y = make_batch(512)
        logits = model(x)
        loss = F.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        predictions.append(logits.detach().numpy())
    print(repr(loss.item()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
