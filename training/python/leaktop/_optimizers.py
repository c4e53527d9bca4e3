"""The program's live optimizers, and when each last stepped."""

import functools
import gc
import itertools
import weakref
from dataclasses import dataclass

import torch
from torch.optim import Optimizer

from leaktop._objects import subclasses


@dataclass(slots=True)
class Record:
    optimizer: "weakref.ref[Optimizer]"
    # An address would not tell optimizers apart: a new one often gets that of an old one.
    serial: int
    last_step: int | None = None
    # How many parameters had state when that was last looked at, and whether any of it was sparse.
    states: int = 0
    is_sparse: bool = False


class Optimizers:
    """The native module reads `live` and `any_is_compiled`."""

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
            values = (value for state in optimizer.state.values() for value in state.values())
            with torch._C.DisableTorchFunction():
                record.is_sparse = any(isinstance(value, torch.Tensor) and value.is_sparse for value in values)
            record.states = len(optimizer.state)
        return record.is_sparse

    def restart(self) -> None:
        """Finds those that were made before the session. torch marks each class of which it has made one."""
        self.live.clear()
        self.any_is_compiled = False
        used = [kind for kind in subclasses(Optimizer) if getattr(getattr(kind, "step", None), "hooked", False)]
        for value in gc.get_referrers(*used) if used else ():
            if issubclass(type(value), Optimizer):
                self.record(value)

    def last_steps(self) -> tuple[list[int | None], list[tuple[int, int | None]]]:
        """The step in which each last stepped, and the same for the address of each parameter, the latest last."""
        records = sorted(self.live.copy().values(), key=lambda record: record.last_step or 0)
        parameters = [
            (parameter._cdata, record.last_step)
            for record in records
            for group in getattr(record.optimizer(), "param_groups", ())
            for parameter in group["params"]
        ]
        return [record.last_step for record in records], parameters


optimizers = Optimizers()
