"""Watches a notebook: the whole kernel, or one block at a time in its place."""

import functools

from leaktop import _state
from leaktop._agent import _session
from leaktop._native import Session
from leaktop._notebook import _cells
from leaktop._notebook._picture import Picture
from leaktop._run import Run


class Notebook:
    def __init__(self) -> None:
        self._watches_kernel = False
        self._session: Session | None = None
        self._picture: Picture | None = None

    def watch_kernel(self) -> None:
        self._watches_kernel = True
        self._session = _session.watch_kernel()
        self.begin_cell()

    def leave_kernel(self) -> None:
        self.end_cell()
        if self._watches_kernel and self._session is _state.session:
            _session.finish(None)
        self._watches_kernel, self._session = False, None

    def report(self) -> tuple[str, str] | None:
        """As text and as HTML."""
        return self._session.render(True) if self._session else None

    def begin_cell(self) -> None:
        if self._session is not None and self._picture is None:
            self._session.restart_clock()
            self._picture = Picture(self._session, is_live=hasattr(_cells.shell(), "kernel"))

    def end_cell(self) -> None:
        picture, self._picture = self._picture, None
        if picture is not None:
            picture.close(always=False)

    def begin_block(self) -> None:
        session = _session.start_embedded("notebook")
        self.end_cell()
        self._session = session
        self.begin_cell()

    def end_block(self, run: Run, error: BaseException | None) -> None:
        session, picture, self._session, self._picture = self._session, self._picture, None, None
        try:
            run._take(_session.finish(error))
        finally:
            if session is not None and picture is not None:
                picture.close(always=True)
                run._show = functools.partial(
                    _in_place_of, picture, _cells.shell().execution_count, session.render(True)[1]
                )
            if self._watches_kernel:
                self.watch_kernel()


def _in_place_of(picture: Picture, cell: int, html: str) -> str:
    """A cell that displays its run would otherwise have the summary twice."""
    if _cells.shell().execution_count == cell:
        picture.erase()
    return html


@functools.cache
def current() -> Notebook:
    return Notebook()
