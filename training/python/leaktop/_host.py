"""A short look, with tracemalloc, for the line that grows the heap."""

import time
import tracemalloc
from collections import Counter
from collections.abc import Callable

_FRAMES = 12
# Tracing slows Python several times over, so the look ends after this many reviews, or sooner by the clock.
_REVIEWS = 3
_SECONDS = 5.0
_LEAST_BYTES = 1024


class HostLook:
    """Compares two snapshots. What a step makes only for the next to replace is in both, and cancels out."""

    def __init__(self) -> None:
        self._owns_tracing = not tracemalloc.is_tracing()
        if self._owns_tracing:
            tracemalloc.start(_FRAMES)
        self._first: tracemalloc.Snapshot | None = None
        self._reviews = 0
        self._deadline = time.monotonic() + _SECONDS

    def is_over(self) -> bool:
        self._reviews += 1
        if not tracemalloc.is_tracing():
            return True
        if self._first is None:
            self._first = tracemalloc.take_snapshot()
            return False
        return self._reviews > _REVIEWS or time.monotonic() > self._deadline

    def line(self, is_users: Callable[[str], bool]) -> tuple[str, int] | None:
        if self._first is None or not tracemalloc.is_tracing():
            return None
        growth: Counter[tuple[str, int]] = Counter()
        for change in tracemalloc.take_snapshot().compare_to(self._first, "traceback"):
            frames = list(reversed(change.traceback))
            users = next((frame for frame in frames if is_users(frame.filename)), None)
            if users is not None and all(frame.filename != __file__ for frame in frames):
                growth[users.filename, users.lineno] += change.size_diff
        return next((line for line, grown in growth.most_common(1) if grown >= _LEAST_BYTES), None)

    def close(self) -> None:
        if self._owns_tracing:
            tracemalloc.stop()
