"""Makes the runs of `leaktop fix` start alike, for a program that does not seed its generators itself."""

import os
import random
import sys

import torch


def seed_if_asked() -> None:
    if "LEAKTOP_SEED" not in os.environ:
        return
    rank = os.environ.get("RANK", "")
    seed = int(os.environ["LEAKTOP_SEED"]) + (int(rank) if rank.isdigit() else 0)
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
