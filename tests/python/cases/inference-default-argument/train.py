import argparse

import torch
from torch import nn


def make_batch(size=64):
    x = torch.randn(size, 32)
    return x, x[:, :4].argmax(dim=1)


def predict(model, x, history=[]):
    scores = model(x).softmax(dim=1)
    history.append(scores)
    return scores.argmax(dim=1)


def main(steps):
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 4)).eval()
    right = 0
    for _ in range(steps):
        x, y = make_batch()
        right += (predict(model, x) == y).sum().item()
    print(right)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
