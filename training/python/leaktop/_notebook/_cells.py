"""IPython's shell, and the names under which it keeps a notebook's results."""

import re
import sys
from typing import Any

# Other names for `Out` and its entries.
_ALIAS = re.compile(r"_oh|_\d+")


def shell() -> Any:
    """IPython's shell, if the program runs in one."""
    shells = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(shells, "InteractiveShell", None), "_instance", None)


def is_alias(name: str) -> bool:
    return shell() is not None and _ALIAS.fullmatch(name) is not None
