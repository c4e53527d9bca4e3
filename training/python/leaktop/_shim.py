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
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from leaktop import _native

OLDEST, NEWEST = (2, 9), (2, 16)
_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-w"]


class SetupError(RuntimeError):
    """Something is missing. The message names the cure."""


class Torch(NamedTuple):
    folder: Path
    version: str
    cuda: str | None
    commit: str | None


def find_torch() -> Torch:
    """Describes the torch of this Python without importing it, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    install = f'{shlex.quote(sys.executable)} -m pip install "torch>={_dotted(OLDEST)},<{NEWEST[0]}.{NEWEST[1] + 1}"'
    if spec is None or spec.origin is None:
        raise SetupError(
            f"{sys.executable} has no torch. Use the Python of your training environment, or run: {install}"
        )
    folder = Path(spec.origin).parent
    facts = _constants(folder / "version.py")
    version = facts.get("__version__") or "of unknown version"
    if not OLDEST <= tuple(int(number) for number in re.findall(r"\d+", version)[:2]) <= NEWEST:
        raise SetupError(
            f"torch {version} is not supported; leaktop works with {_dotted(OLDEST)} to {_dotted(NEWEST)}. "
            f"Run: {install}"
        )
    if not (folder / "include" / "ATen" / "record_function.h").exists():
        raise SetupError(f"the torch in {folder} has no C++ headers. Install a complete one: {install}")
    return Torch(folder, version, facts.get("cuda"), facts.get("git_version"))


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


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
    command = [*compiler, *_FLAGS, "-isystem", str(torch.folder / "include"), str(scratch / sources[0][0])]
    command += ["-o", str(built), f"-L{libraries}", "-ltorch_cpu", "-lc10", f"-Wl,-rpath,{libraries}"]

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
        raise SetupError(
            f"{compiler[0]} could not compile the probe. It must know C++20, as g++ 10 and later do; "
            f"set CXX to choose another compiler. It said:\n{complaint}"
        )
    return built


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    try:
        process.wait(timeout=1)
    except subprocess.TimeoutExpired:
        return False
    return True


def main() -> None:
    try:
        build(find_torch())
    except SetupError as error:
        sys.exit(f"leaktop: {error}")


if __name__ == "__main__":
    main()
