"""Compiles the C++ shim against the installed torch, once per torch build. libtorch has no stable C++ ABI.

It can be run as a module, as `leaktop.prepare` can, since a release has documented that.
"""

import ast
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from leaktop import _native

OLDEST, NEWEST = (2, 6), (2, 16)
FREE_THREADED = "free-threaded Python is not supported, since leaktop relies on the GIL. Use the standard build."
_RANGE = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
_INSTALL = 'pip install "torch>={}.{}"'.format(*OLDEST)
# A symbol that is missing must fail the build, since later it would end the program.
_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-w", "-Wl,-z,defs"]


class SetupError(RuntimeError):
    """Something is missing. The message names the cure."""


class Torch(NamedTuple):
    folder: Path
    version: str
    cuda: str | None
    commit: str | None

    @property
    def headers(self) -> Path:
        """They lie beside the libraries, to which conda's package has only links."""
        return (self.folder / "lib" / "libc10.so").resolve().parents[1] / "include"

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d+", self.version)[:2])


def find_torch() -> Torch:
    """Describes the torch of this Python without importing it, which takes seconds."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SetupError(FREE_THREADED)
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        cure = f"Use the Python of your training environment, or run: {shlex.quote(sys.executable)} -m {_INSTALL}"
        raise SetupError(f"{sys.executable} has no torch. {cure}")
    return describe_torch(Path(spec.origin).parent)


def describe_torch(folder: Path) -> Torch:
    facts = _constants(folder / "version.py")
    torch = Torch(folder, facts.get("__version__") or "of unknown version", facts.get("cuda"), facts.get("git_version"))
    if torch.release < OLDEST:
        raise SetupError(f"torch {torch.version} is not supported; leaktop works with {_RANGE}. Run: {_INSTALL}")
    if not (torch.headers / "ATen" / "record_function.h").exists():
        raise SetupError(f"the torch in {folder} has no C++ headers. Install a complete one: {_INSTALL}")
    return torch


def caution(torch: Torch) -> str | None:
    """What to tell the user of a torch that is newer than leaktop."""
    advice = "Every step is traced, which is slower. If anything is amiss, look for a newer leaktop."
    return (
        f"torch {torch.version} is newer than the {_RANGE} that leaktop was tried with. {advice}"
        if torch.release > NEWEST
        else None
    )


def _constants(file: Path) -> dict[str, str]:
    found = re.findall(
        r"""^(\w+)(?::[^=\n]*)? = ('[^'\n]*'|"[^"\n]*")""", file.read_text() if file.exists() else "", re.M
    )
    return {name: ast.literal_eval(value) for name, value in found}


def find_compiler() -> list[str]:
    given = shlex.split(os.environ.get("CXX", ""))
    if given and shutil.which(given[0]) is None:
        raise SetupError(f"CXX names {given[0]}, which is not a program. Set it to a C++ compiler, or unset it.")
    compiler = given or [name for name in ("c++", "g++", "clang++") if shutil.which(name)][:1]
    if not compiler:
        raise SetupError(
            "no C++ compiler was found, and leaktop needs one once for each torch. Install g++ 10 or later "
            "(apt install g++, dnf install gcc-c++ or conda install cxx-compiler), or set CXX."
        )
    return compiler


def cached_path(torch: Torch) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("LEAKTOP_CACHE") or Path(home, "leaktop"))
    key = hashlib.sha256(repr((tuple(torch), _FLAGS, _native.shim_sources())).encode()).hexdigest()[:16]
    return cache / "shims" / f"torch-{torch.version}-{key}.so"


def build(torch: Torch) -> Path:
    """Gives the compiled shim. Of several processes that start at once, one compiles and the others wait."""
    shim = cached_path(torch)
    if shim.exists():
        return shim
    compiler = find_compiler()
    try:
        shim.parent.mkdir(parents=True, exist_ok=True)
        with shim.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:
                pass  # Some shared disks have no locks. The rename is atomic, so only time is lost.
            if not shim.exists():
                with tempfile.TemporaryDirectory(dir=shim.parent) as scratch:
                    _compile(compiler, torch, Path(scratch)).replace(shim)
    except OSError as error:
        raise SetupError(
            f"cannot write to {shim.parent}: {error.strerror}. Set LEAKTOP_CACHE to a writable folder."
        ) from error
    return shim


def _compile(compiler: list[str], torch: Torch, scratch: Path) -> Path:
    sources = _native.shim_sources()
    for name, text in sources:
        (scratch / name).write_text(text)
    libraries, log, built = torch.folder / "lib", scratch / "log", scratch / "shim.so"
    command = [*compiler, *_FLAGS, "-isystem", str(torch.headers), str(scratch / sources[0][0])]
    command += ["-o", str(built), f"-L{libraries}", "-ltorch_cpu", "-lc10", f"-Wl,-rpath,{libraries}"]
    command += _flags_of_old_releases(torch)

    print(f"leaktop: compiling the probe for torch {torch.version}, once only ", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    with (
        log.open("w") as sink,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink) as process,
    ):
        while not _has_ended(process):
            print(".", end="", file=sys.stderr, flush=True)
    print(f" {'failed' if process.returncode else 'done'} after {time.monotonic() - started:.0f} s", file=sys.stderr)
    if process.returncode:
        lines = log.read_text(errors="replace").splitlines()
        complaint = "\n".join(([line for line in lines if "error" in line] or lines)[:5])
        cure = caution(torch) or "It must support C++20, as g++ 10 and later do; set CXX to choose another compiler."
        raise SetupError(f"{compiler[0]} could not compile the probe. {cure} It said:\n{complaint}")
    return built


def _flags_of_old_releases(torch: Torch) -> list[str]:
    flags, libraries = [], torch.folder / "lib"
    c10 = libraries / "libc10.so"
    # This is c10::Device::str() in the new ABI, which the wheels have from 2.7.
    if torch.release < (2, 7) and c10.exists() and b"_ZNK3c106Device3strB5cxx11Ev" not in c10.read_bytes():
        flags += ["-D_GLIBCXX_USE_CXX11_ABI=0"]
    # Triton, which a CUDA build depends on, brings all of CUDA's headers along.
    headers = torch.folder.parent / "triton" / "backends" / "nvidia" / "include"
    if torch.release < (2, 9) and (headers / "cuda_runtime.h").exists() and (libraries / "libc10_cuda.so").exists():
        flags += ["-DLEAKTOP_CUDA_HEADERS", "-isystem", str(headers), "-lc10_cuda"]
    return flags


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    try:
        process.wait(timeout=1)
    except subprocess.TimeoutExpired:
        return False
    return True
