"""The one session of this process. It is apart from the agent so that `import leaktop` does not import torch."""

import os

from leaktop._native import Session

session: Session | None = None
_inherited: list[Session] = []


def _leave_to_parent() -> None:
    """A forked child has none of the session's threads, so it must neither use it nor drop it."""
    global session
    if session is not None:
        _inherited.append(session)
    session = None


os.register_at_fork(after_in_child=_leave_to_parent)
