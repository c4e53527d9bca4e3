"""Healthy: train, then collect predictions over a long evaluation and use them."""

import argparse

import torch
from torch import nn

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=100)
p.add_argument("--batches", type=int, default=1500)
a = p.parse_args()
torch.manual_seed(0)
m = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
opt = torch.optim.Adam(m.parameters())
for _ in range(a.steps):
    opt.zero_grad()
    m(torch.randn(32, 32)).square().mean().backward()
    opt.step()


@torch.no_grad()
def evaluate():
    preds = []
    for _ in range(a.batches):
        preds.append(m(torch.randn(32, 32)).argmax(1))
    return torch.cat(preds).float().mean().item()


print("score", evaluate())
