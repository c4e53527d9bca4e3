"""Finds or installs what the Makefile builds and tests with. Each command prints one path.

environment.py libtorch                   the libtorch that tch needs
environment.py torch VERSION              the folder of that torch
environment.py python VERSION GROUP...    a Python with that torch and these groups of pyproject.toml
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

TCH_NEEDS = "2.15.0"
CHECKOUT = Path(__file__).resolve().parent.parent
CACHE = Path(
    os.environ.get("LEAKTOP_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "leaktop")
)
SITE_PACKAGES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def say(text: str) -> None:
    print(f"leaktop: {text}", file=sys.stderr, flush=True)


def run(*command: object, cure: str) -> None:
    if subprocess.run([str(part) for part in command], stdout=sys.stderr, cwd=CHECKOUT).returncode:
        sys.exit(f"leaktop: {cure}")


def version_of(libtorch: Path) -> str:
    """Reads the header, which a wheel and a libtorch archive both have."""
    for name in ("torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"):
        header = libtorch / "include" / name
        numbers = re.findall(
            r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text() if header.exists() else ""
        )
        if numbers:
            return ".".join(numbers)
    return "no libtorch"


def active_torch() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def make_venv(folder: Path) -> Path:
    if not (folder / "bin" / "pip").exists():
        run(sys.executable, "-m", "venv", folder, cure="Python cannot make an environment; install python3-venv")
    return folder / "bin" / "python"


def cached_torch(version: str) -> Path:
    home = CACHE / f"torch-{version}"
    torch, complete = home / SITE_PACKAGES / "torch", home / "complete"
    if not (complete.exists() and torch.exists()):
        say(f"installing torch {version} with pip into {home}.")
        say("that is a download of about 3 GB and 5.5 GB on disk, once. To skip it, set LIBTORCH to a matching torch.")
        shutil.rmtree(home, ignore_errors=True)
        install = ("-m", "pip", "install", "--disable-pip-version-check", f"torch=={version}")
        run(make_venv(home), *install, cure=f"pip could not install torch {version}; see its message above")
        complete.touch()
    return torch


def given_torch() -> Path | None:
    return Path(os.environ["LIBTORCH"]).resolve() if os.environ.get("LIBTORCH") else None


def libtorch() -> Path:
    given = given_torch()
    if given and version_of(given) != TCH_NEEDS:
        say(f"LIBTORCH={given} has {version_of(given)}, but tch needs {TCH_NEEDS}, so it is not used.")
    matching = (found for found in (given, active_torch()) if found and version_of(found) == TCH_NEEDS)
    return next(matching, None) or cached_torch(TCH_NEEDS)


def importable_torch(version: str) -> Path:
    tag = f"cpython-{sys.version_info.major}{sys.version_info.minor}"
    usable = (found for found in (given_torch(), active_torch()) if found and any(found.glob(f"_C.{tag}*")))
    return next((found for found in usable if version_of(found) == version), None) or cached_torch(version)


def python(version: str, groups: list[str]) -> Path:
    """The environment borrows its torch, so nothing is ever installed into one of the user's."""
    torch = importable_torch(version)
    home = Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target").resolve() / "python" / version
    interpreter = make_venv(home)
    (home / SITE_PACKAGES / "torch.pth").write_text(f"{torch.parent}\n")
    for group in groups:
        installed = home / f"{group}.installed"
        if not installed.exists() or installed.stat().st_mtime < (CHECKOUT / "pyproject.toml").stat().st_mtime:
            say(f"installing the {group} tools into {home}")
            # A borrowed package brings no commands, so only the groups that need torch may borrow.
            # Unless torch is named, torchvision would bring the one that its newest release wants.
            own = [f"torch=={version}"] if group in ("ecosystem", "gpu") else ["--ignore-installed"]
            for wanted in (["pip>=25.1", "setuptools>=77"], [*own, "--group", group]):
                run(interpreter, "-m", "pip", "install", "--quiet", *wanted, cure="pip failed; see its message above")
            installed.touch()
    return interpreter


if __name__ == "__main__":
    if sys.argv[1:] == ["libtorch"]:
        print(libtorch())
    elif sys.argv[1:2] == ["torch"] and len(sys.argv) == 3:
        print(importable_torch(sys.argv[2]))
    elif sys.argv[1:2] == ["python"] and len(sys.argv) > 2:
        print(python(sys.argv[2], sys.argv[3:]))
    else:
        sys.exit(__doc__)
