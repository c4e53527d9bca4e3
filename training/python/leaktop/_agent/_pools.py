"""Measures how much of CUDA's private pools is in use, which the allocator's statistics leave out."""

import time
from collections import Counter
from contextlib import suppress

import torch

from leaktop import _state
from leaktop._agent._boundary import hook

# A snapshot lists every block, so the next one waits for this many times its duration.
_PAUSES = 200
_next_at = 0.0
last: list[tuple[int, int, int]] = []


@hook
def measure() -> None:
    """Call it outside a capture, as often as you like."""
    global _next_at, last
    session, began = _state.session, time.monotonic()
    if session is None or began < _next_at:
        return
    # cudaMallocAsync has no snapshots, and a program that records the allocator's history would find ours in it.
    with suppress(RuntimeError, AttributeError, KeyError):
        if not torch._C._cuda_isHistoryEnabled():
            last = _by_device()
            session.report_pools(last)
    now = time.monotonic()
    _next_at = now + (now - began) * _PAUSES


def _by_device() -> list[tuple[int, int, int]]:
    """Each device's ordinal, with what its pools have reserved and allocated."""
    reserved, allocated = Counter[int](), Counter[int]()
    for segment in torch.cuda.memory_snapshot():
        if any(segment["segment_pool_id"]):
            reserved[segment["device"]] += segment["total_size"]
            allocated[segment["device"]] += segment["allocated_size"]
    return [(device, reserved[device], allocated[device]) for device in reserved]
