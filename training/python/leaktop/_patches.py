"""Wraps a method of somebody else's class for a while."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(owner: type, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> Iterator[None]:
    original = getattr(owner, name)
    wrapped = functools.wraps(original)(wrap(original))
    setattr(owner, name, wrapped)
    try:
        yield
    finally:
        # If the program has wrapped it since, ours stays beneath.
        if getattr(owner, name) is wrapped:
            setattr(owner, name, original)
