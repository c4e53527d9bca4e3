"""The rank that only the program knows. The native module reads those that launchers put in the environment."""

import multiprocessing
import os

import torch


def own() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    process = vars(multiprocessing.current_process())
    is_spawned = getattr(process.get("_target"), "__module__", None) == "torch.multiprocessing.spawn"
    # Its arguments are the function and then the index, which on a later machine is not the rank.
    return int(process["_args"][1]) if is_spawned and "RANK" not in os.environ else None
