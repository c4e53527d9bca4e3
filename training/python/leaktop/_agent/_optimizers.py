"""The program's live optimizers, and when each last stepped."""

import functools
import itertools
import weakref
from dataclasses import dataclass

import torch
from torch.optim import Optimizer

from leaktop import _native


@dataclass(slots=True)
class Record:
    optimizer: "weakref.ref[Optimizer]"
    # An address would not tell optimizers apart: a new one often gets that of an old one.
    serial: int
    last_step: int | None = None
    # How many parameters had state when that was last looked at, and whether any of it was sparse.
    states: int = 0
    is_sparse: bool = False


def state_tensors(optimizer: Optimizer) -> list[torch.Tensor]:
    """torch lets a program keep values of its own beside the dictionaries of the parameters."""
    states = (state for state in list(optimizer.state.values()) if isinstance(state, dict))
    return [value for state in states for value in list(state.values()) if isinstance(value, torch.Tensor)]


class Optimizers:
    """The native module reads `live`, its records' `optimizer` and `last_step`, and `any_is_compiled`."""

    def __init__(self) -> None:
        self.live: dict[int, Record] = {}
        # Whether torch.compile has traced an optimizer's step, which then tells the session nothing.
        self.any_is_compiled = False
        self._serials = itertools.count()

    def record(self, optimizer: Optimizer) -> Record:
        address = id(optimizer)
        if address not in self.live:
            # The callback is no Python function, in which a signal handler's exception would be lost.
            forget = functools.partial(self.live.pop, address)
            self.live[address] = Record(weakref.ref(optimizer, forget), next(self._serials))
        return self.live[address]

    def has_sparse_state(self, optimizer: Optimizer) -> bool:
        """A sparse tensor gets new storages with each write, so such an optimizer's operators must be watched."""
        record = self.record(optimizer)
        if record.states != len(optimizer.state):
            with torch._C.DisableTorchFunction():
                record.is_sparse = any(tensor.is_sparse for tensor in state_tensors(optimizer))
            record.states = len(optimizer.state)
        return record.is_sparse

    def restart(self) -> None:
        """Finds those that were made before the session."""
        self.live.clear()
        self.any_is_compiled = False
        for optimizer in _native.instances_of(Optimizer):
            self.record(optimizer)


optimizers = Optimizers()
