"""A short look, with tracemalloc, for the line that grows the heap."""

import _thread
import _tracemalloc
import functools
import tracemalloc
from collections import Counter
from collections.abc import Callable
from operator import itemgetter

Line = tuple[str, int]

# Enough frames to get from a library out to the user's line. If that is too slow, one frame is several times faster.
_DEPTHS = (12, 1)
# Reading more traces than take this much memory would be a pause of its own.
_MOST_TRACE_BYTES = 8 << 20
_LEAST_GROWTH = 1024


class HeapLook:
    """Compares what each line has alive at step ends. What one step makes only for the next to replace cancels out."""

    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self._is_users = functools.cache(is_users)
        # A program that traces by itself is left to it.
        self._depths = [] if tracemalloc.is_tracing() else list(_DEPTHS)
        self._is_tracing = False
        self._steps = 0
        self._readings: list[Counter[Line]] = []
        self._step_ended: _thread.LockType | None = None
        self._originals = tracemalloc.start, tracemalloc.is_tracing
        tracemalloc.start, tracemalloc.is_tracing = self._make_way, self._is_program_tracing

    def advance(self, longest_step: float, is_last: bool) -> bool:
        """Takes in the end of a step. Gives whether the look goes on."""
        self._call_off_watchdog()
        if self._is_tracing and _tracemalloc.is_tracing():
            self._steps += 1
            if _tracemalloc.get_tracemalloc_memory() > _MOST_TRACE_BYTES:
                return False
            if is_last or self._steps.bit_count() == 1:
                self._readings.append(self._read())
            if is_last and len(self._readings) > 1:
                return False
        elif self._depths and len(self._readings) < 2:
            self._is_tracing, self._steps, self._readings = True, 0, []
            _tracemalloc.start(self._depths.pop(0))
        else:
            return False
        self._step_ended = _thread.allocate_lock()
        self._step_ended.acquire()
        _thread.start_new_thread(self._stop_if_slow, (self._step_ended, longest_step))
        return True

    def line(self, least_per_step: float) -> Line | None:
        growth = self._readings[-1] - self._readings[0] if self._readings else Counter()
        least = max(_LEAST_GROWTH, least_per_step * (self._steps - 1))
        return next((line for line, grown in growth.most_common(1) if grown >= least), None)

    def close(self) -> None:
        self._depths.clear()
        self._call_off_watchdog()
        self._stop()
        tracemalloc.start, tracemalloc.is_tracing = self._originals

    def _read(self) -> Counter[Line]:
        sizes: Counter[Line] = Counter()
        for (size, frames), count in Counter(map(itemgetter(1, 2), _tracemalloc._get_traces())).items():
            users = next((frame for frame in frames if self._is_users(frame[0])), None)
            if users is not None:
                sizes[users] += size * count
        return sizes

    def _stop_if_slow(self, step_ended: _thread.LockType, seconds: float) -> None:
        if not step_ended.acquire(timeout=seconds) and step_ended is self._step_ended:
            self._stop()

    def _call_off_watchdog(self) -> None:
        step_ended, self._step_ended = self._step_ended, None
        if step_ended is not None:
            step_ended.release()

    def _stop(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            _tracemalloc.stop()

    def _make_way(self, frames: int = 1, /) -> None:
        """Stands in for `tracemalloc.start`, so that the program gets a trace of its own, which we never stop."""
        self.close()
        _tracemalloc.start(frames)

    def _is_program_tracing(self) -> bool:
        return _tracemalloc.is_tracing() and not self._is_tracing
