"""What the diagnosis asks of Python. The native module calls these methods by name, and seldom."""

import _thread
import gc
import sys

from torch.optim import Optimizer

from leaktop import _holder, _state
from leaktop._host import HostLook
from leaktop._uncompiled import uncompiled


def _is_users(file: str) -> bool:
    return _state.session is not None and _state.session.is_users(file)


class Searches:
    def __init__(self) -> None:
        self._look: HostLook | None = None

    @uncompiled
    def has_optimizer(self) -> bool:
        if _state.has_compiled_optimizer:
            return False
        return any(issubclass(kind, Optimizer) for kind in set(map(type, gc.get_objects())))

    @uncompiled
    def collect_garbage(self) -> None:
        if gc.isenabled():
            gc.collect()

    @uncompiled
    def holder(self, addresses: list[int]) -> _holder.Holder | bool:
        """The holder, or else whether it is certain that there is none."""
        return _holder.find(set(addresses), _is_users)

    @uncompiled
    def host_line(self) -> tuple[bool, tuple[str, int] | None]:
        """Whether the look is over, and the line that it found."""
        if self._look is None:
            self._look = HostLook()
        elif self._look.is_over():
            line = self._look.line(_is_users)
            self.close()
            return True, line
        return False, None

    def close(self) -> None:
        if self._look is not None:
            self._look.close()
            self._look = None

    @uncompiled
    def pass_on(self, error: BaseException) -> None:
        """Takes what a search raised. It is called from an operator or a hook, where nothing may be raised."""
        self.close()
        if isinstance(error, Exception):
            print(f"leaktop: a search failed, and training goes on: {error!r}", file=sys.stderr)
        else:
            _thread.interrupt_main()
