"""Trains a small classifier on the CPU, and leaks memory. It is the script of docs/tutorial.md."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=4000, help="how many batches to train on")
args = parser.parse_args()

torch.set_num_threads(1)  # the model is too small to gain from more
torch.manual_seed(0)
teacher = torch.randn(64, 10)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
criterion = nn.CrossEntropyLoss()


def batch(size):
    inputs = torch.randn(size, 64)
    return inputs, (inputs @ teacher).argmax(dim=1)


validation_loss = 0.0
for step in range(1, args.steps + 1):
    inputs, labels = batch(1024)
    optimizer.zero_grad()
    criterion(model(inputs), labels).backward()
    optimizer.step()

    inputs, labels = batch(64)
    validation_loss += criterion(model(inputs), labels)
    if step % 100 == 0:
        print(f"step {step}: mean validation loss {validation_loss / step:.4f}")
