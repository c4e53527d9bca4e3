"""The live picture in a cell's output."""

import contextvars
import threading
import time
from typing import Any

from leaktop._native import Session

_SECONDS_BETWEEN_FRAMES = 1.0
# A cell that only tries the model out gets no picture.
_FEWEST_STEPS = 10
# How long the last frame waits for the last step to reach the board.
_LAST_WAITS, _LAST_WAIT_SECONDS = 25, 0.02


def show(text: str, html: str | None = None, **options: object) -> Any:
    from IPython.display import display

    return display({"text/plain": text} | ({"text/html": html} if html else {}), raw=True, **options)  # type: ignore[no-untyped-call]


class Picture:
    """Appears once the cell trains, or has a new finding."""

    def __init__(self, session: Session, is_live: bool) -> None:
        self._session, self._at_start = session, session.shown()
        self._drawn = self._at_start
        self._handle: Any = None
        self._is_over = threading.Event()
        # The context tells the kernel which cell the thread's output belongs to.
        follow = threading.Thread(target=contextvars.copy_context().run, args=(self._follow,), daemon=True)
        self._thread = follow if is_live else None
        if self._thread is not None:
            self._thread.start()

    def _follow(self) -> None:
        while not self._is_over.wait(_SECONDS_BETWEEN_FRAMES):
            self._draw(always=False)

    def _draw(self, always: bool) -> None:
        (steps, findings), (first_step, first_findings) = self._session.shown(), self._at_start
        is_worth_it = steps >= first_step + _FEWEST_STEPS or findings > first_findings
        if always or (is_worth_it and (steps, findings) != self._drawn):
            self._drawn = steps, findings
            if self._handle is None:
                self._handle = show(*self._session.render(False), display_id=True)
            else:
                show(*self._session.render(False), display_id=self._handle.display_id, update=True)

    def stop(self) -> None:
        self._is_over.set()
        if self._thread is not None:
            self._thread.join()

    def close(self, always: bool) -> None:
        """Leaves the last frame."""
        self.stop()
        for _ in range(_LAST_WAITS):
            if self._session.shown()[0] < self._session.steps():
                time.sleep(_LAST_WAIT_SECONDS)
        self._draw(always)

    def erase(self) -> None:
        if self._handle is not None:
            show("", display_id=self._handle.display_id, update=True)
