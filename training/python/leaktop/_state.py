"""The one session of this process. It is apart from the agent so that `import leaktop` does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

# pytest imports the package for its plugin, and a run with no marked test should not load the native module.
if TYPE_CHECKING:
    from leaktop._native import Session

# A visit ends it from another thread at any moment, so a hook reads it only once.
session: Session | None = None
# In a fork that has not trained so far, this starts its session.
wake: Callable[[], None] | None = None
_inherited: list[Session] = []


def leave_to_parent() -> None:
    """A forked child has none of the session's threads, so it must neither use it nor drop it."""
    global session
    if session is not None:
        _inherited.append(session)
    session = None
