"""What the diagnosis asks of Python. The native module calls these methods by name, seldom, on a thread of its own."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from leaktop import _backlog, _cells, _holder, _ranks, _roots, _state
from leaktop._heap_look import HeapLook
from leaktop._inventory import Grower, Inventory
from leaktop._keeper import Keeper
from leaktop._optimizers import optimizers
from leaktop._walk import Kept

# To train a parameter by hand, a program must get at its gradient.
_READS_GRADIENTS = re.compile(rb"\.grad\b|\bgrad\(|\bimport\b.*\bgrad\b")
_CALLS_BACKWARD = re.compile(rb"\.backward\(")


def _is_users(file: str) -> bool:
    return (session := _state.session) is not None and session.is_users(file)


@contextmanager
def _unnoticed() -> Iterator[bool]:
    """Neither a finalizer nor a tensor subclass gets to run the program's code on this thread.

    Gives whether the program has the collector on.
    """
    collects = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction():
            yield collects and gc.get_threshold()[0] > 0
    finally:
        if collects:
            gc.enable()


class Searches:
    def __init__(self) -> None:
        self._look: HeapLook | None = None
        self._inventory = Inventory(_is_users)
        self._sources: dict[tuple[str, re.Pattern[bytes]], bool] = {}

    def holders(self, leaks: list[_holder.Leak], seconds: float) -> list[Keeper | bool]:
        """For each leak its holder, or else whether it is certain that there is none."""
        with _unnoticed() as collects:
            return _holder.of_tensors(leaks, _is_users, collects, seconds)

    def backlog(self, leaks: list[list[Kept]]) -> tuple[list[int], list[torch.Tensor]]:
        """The tensors that are kept with those of some leaks, after their addresses."""
        with _unnoticed():
            tensors = _backlog.find(leaks, _is_users)
            return [tensor._cdata for tensor in tensors], tensors

    def inventory(self, least_bytes: int, seconds: float) -> list[Grower]:
        """The containers that have grown since the last call."""
        with _unnoticed() as collects:
            return self._inventory.take(least_bytes, collects, seconds)

    def optimizers(self) -> tuple[list[int | None], list[tuple[int, int | None]], bool]:
        """When the optimizers and their parameters last stepped, and whether the program could train without them."""
        with _unnoticed():
            last_steps, parameters = optimizers.last_steps()
            signs = [_READS_GRADIENTS] if last_steps else [_READS_GRADIENTS, _CALLS_BACKWARD]
            files = _roots.users_files(_is_users)
            return (
                last_steps,
                parameters,
                not files or any(self._may_have(file, sign) for file in files for sign in signs),
            )

    def _may_have(self, file: str, sign: re.Pattern[bytes]) -> bool:
        if (file, sign) not in self._sources:
            try:
                # The source of `python -c` is on its command line.
                source = os.fsencode(" ".join(sys.orig_argv)) if file == "<string>" else _cells.read(file)
                self._sources[file, sign] = bool(sign.search(source))
            except OSError:
                return True
        return self._sources[file, sign]

    def heap_line(self, longest_step: float, least: float, is_last: bool) -> tuple[bool, tuple[str, int] | None]:
        """Is called after each step. Gives whether the look is over, and the line that it found."""
        with _unnoticed():
            look = self._look = self._look or HeapLook(_is_users)
            if look.advance(longest_step, is_last):
                return False, None
            self.close()
            return True, look.line(least)

    def rank(self) -> int | None:
        return _ranks.own()

    def close(self) -> None:
        look, self._look = self._look, None
        if look is not None:
            look.close()

    def failed(self, error: BaseException) -> None:
        self.close()
        if session := _state.session:
            session.warn(f"a search of the program's objects failed, and training goes on: {error!r}")
