"""DQN with a list ring buffer: healthy. --bug stores a Q value that has a graph."""

import argparse
import random

import torch
from torch import nn

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=5000)
p.add_argument("--cap", type=int, default=3000)
p.add_argument("--bug", action="store_true")
a = p.parse_args()
torch.manual_seed(0)
random.seed(0)


class Replay:
    def __init__(self, capacity):
        self.capacity, self.memory, self.pos = capacity, [], 0

    def push(self, *t):
        if len(self.memory) < self.capacity:
            self.memory.append(None)
        self.memory[self.pos] = t
        self.pos = (self.pos + 1) % self.capacity


q = nn.Sequential(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 4))
opt = torch.optim.Adam(q.parameters())
buf = Replay(a.cap)
s = torch.randn(256)
qlog = []
for _ in range(a.steps):
    with torch.no_grad():
        act = q(s).argmax()
    s2 = s * 0.9 + torch.randn(256)
    r = torch.tensor(random.random())
    buf.push(s, act, r, s2)
    s = s2
    if len(buf.memory) >= 16:
        S, A, R, S2 = map(torch.stack, zip(*random.sample(buf.memory, 16), strict=True))
        target = R + 0.9 * q(S2).max(1).values.detach()
        loss = (q(S).gather(1, A[:, None])[:, 0] - target).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if a.bug:
            qlog.append(q(S).mean())
