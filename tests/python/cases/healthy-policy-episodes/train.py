import argparse

import torch
from torch import nn


def make_batch(size=64):
    x = torch.randn(size, 32)
    return x, x[:, :4].argmax(dim=1)


def main(steps):
    policy = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 4))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
    for _ in range(steps // 5):
        log_chances = []
        for _ in range(int(torch.randint(20, 120, ()))):
            choice = torch.distributions.Categorical(logits=policy(make_batch(1)[0]))
            log_chances.append(choice.log_prob(choice.sample()))
        loss = -torch.cat(log_chances).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(repr(loss.item()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main(parser.parse_args().steps)
