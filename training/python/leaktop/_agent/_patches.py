"""Wraps functions of other people's for as long as a session lasts."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from leaktop._agent._uncompiled import never_compile

installed = ExitStack()


def wrap(owner: object, name: str, wrapper: Callable[..., Any], until: ExitStack = installed) -> None:
    """`wrapper` gets the original function ahead of the arguments."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    def unwrap() -> None:
        # If the program has wrapped it since, ours stays beneath, and does nothing without a session.
        if getattr(owner, name) is wrapped:
            setattr(owner, name, original)

    never_compile(method)
    wrapped = functools.wraps(original)(method) if isinstance(owner, type) else functools.partial(wrapper, original)
    setattr(owner, name, wrapped)
    until.callback(unwrap)
