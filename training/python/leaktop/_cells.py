"""What IPython keeps of a notebook: the source of its cells, and their results."""

import linecache
import re
import sys
from pathlib import Path
from typing import Any

# Other names for `Out` and its entries.
_ALIAS = re.compile(r"_oh|_\d+")


def shell() -> Any:
    """IPython's shell, if the program runs in one."""
    shells = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(shells, "InteractiveShell", None), "_instance", None)


def files() -> list[str]:
    """The names that IPython has made up for the cells so far."""
    # IPython 7, which Colab has, keeps no map of them, but has a cache of its own in linecache.
    older = getattr(linecache, "_ipython_cache", ())
    return list(getattr(getattr(shell(), "compile", None), "_filename_map", older))


def read(file: str) -> bytes:
    """The text of a cell, or of a file."""
    return "".join(linecache.getlines(file)).encode(errors="replace") if file in files() else Path(file).read_bytes()


def is_alias(name: str) -> bool:
    return shell() is not None and _ALIAS.fullmatch(name) is not None


def meaning(name: str) -> str:
    """What a global is, if IPython keeps it."""
    meanings = {"Out": "(the results of earlier cells)", "_": "(the last cell's result)"}
    return meanings.get(name, "") if shell() is not None else ""
