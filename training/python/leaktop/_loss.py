"""Reads the loss that backward ran on, without ever waiting for a device."""

import traceback

import torch


def _is_torchs(error: RuntimeError) -> bool:
    """Whether torch has raised it, rather than a signal handler of the program's that ran meanwhile."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return all(module.partition(".")[0] in ("leaktop", "torch") for module in modules)


class LossReader:
    def __init__(self) -> None:
        self._landing: torch.Tensor | None = None
        self._landed: torch.cuda.Event | None = None

    def read(self, root: torch.Tensor) -> float | None:
        """The value of `root` if it is one number. On CUDA, that of an earlier root whose copy has arrived."""
        try:
            with torch._C._DisableTorchDispatch():
                if root.numel() != 1 or not root.is_floating_point():
                    return None
                if root.is_cuda:
                    return self._read_late(root)
                return float(root.item()) if root.is_cpu else None
        except RuntimeError as error:
            if _is_torchs(error):
                return None
            raise

    def _read_late(self, root: torch.Tensor) -> float | None:
        if torch.cuda.is_current_stream_capturing() or (self._landed is not None and not self._landed.query()):
            return None
        earlier = None if self._landing is None else float(self._landing.item())
        # A copy between dtypes would go through a temporary, and wait for it.
        if self._landing is None or self._landing.dtype != root.dtype:
            self._landing = torch.empty((), dtype=root.dtype, device="cpu", pin_memory=True)
        self._landing.copy_(root.detach().reshape(()), non_blocking=True)
        self._landed = torch.cuda.current_stream(root.device).record_event()
        return earlier
