"""The Python side of `leaktop doctor`. It prints lines of status, topic and text, separated by tabs."""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

from leaktop import _native
from leaktop._attach import _gdb
from leaktop._build import _shim


def checks() -> Iterator[tuple[str, str, str]]:
    torch = None
    try:
        torch = _shim.find_torch()
    except _shim.SetupError as error:
        yield "fail", "torch", str(error)
    else:
        build = f"built for CUDA {torch.cuda}" if torch.cuda else "a build without CUDA"
        yield "ok", "torch", f"{torch.version}, {build}, in {torch.folder}"
        if caution := _shim.caution(torch):
            yield "warn", "torch", caution
        yield _device(torch)

    is_built = torch is not None and _shim.cached_path(torch).exists()
    try:
        compiler = " ".join(_shim.find_compiler())
    except _shim.SetupError as error:
        yield "warn" if is_built else "fail", "probe compiler", str(error)
    else:
        yield "ok", "probe compiler", compiler
    if torch is not None:
        state = f"compiled, in {_shim.cached_path(torch)}" if is_built else "it will be compiled on first use"
        yield "ok", "probe", state
        if is_built and "torch" in sys.modules:
            failure = _native.check_counters(_shim.cached_path(torch))
            yield "warn" if failure else "ok", "torch counters", failure or "they count a test autograd graph exactly"
    if sys.version_info < (3, 14):
        try:
            yield "ok", "attach", str(_gdb.find())
        except _shim.SetupError as error:
            yield "warn", "attach", f"a job that leaktop has not started cannot be attached to: {error}"


def _device(found: _shim.Torch) -> tuple[str, str, str]:
    try:
        import torch
    except Exception as error:
        return "fail", "torch device", f"{sys.executable} cannot import torch: {error}. Reinstall torch."
    if torch.cuda.is_available():
        return "ok", "torch device", f"{torch.cuda.device_count()} CUDA device(s)"
    has_card = Path("/proc/driver/nvidia/version").exists() or _has_driver_library()
    if has_card and not found.cuda:
        return "warn", "torch device", "this machine has an NVIDIA driver, but torch is CPU-only. Install a CUDA build."
    if has_card:
        cure = f"Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {found.cuda}."
        return "warn", "torch device", f"there is an NVIDIA driver, but torch finds no device. {cure}"
    return "ok", "torch device", "the CPU; this machine has no NVIDIA driver"


def _has_driver_library() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


if __name__ == "__main__":
    for status, topic, text in checks():
        print(status, topic, " ".join(text.split()), sep="\t")
