"""The pytest plugin, which watches the tests that have the `leaktop` marker. It imports torch only for those."""

# Every pytest loads this file, and one before version 7 lacks the types that are named here.
from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from leaktop._run import Run


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "leaktop(max_peak=None, ignore=(), fail_on_leak=True): watch this test's memory, and fail the test if that "
        "leaks or its peak is over a size such as '20MiB'",
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    """Only the marked tests are wrapped, so that the others run no code of ours. Their fixtures are not watched."""
    for item in session.items:
        if marker := item.get_closest_marker("leaktop"):
            folder = Path(session.config.invocation_params.dir)
            item.runtest = functools.partial(_run, item.runtest, marker, folder)  # type: ignore[method-assign]


def _run(test: Callable[[], None], marker: pytest.Mark, folder: Path) -> None:
    """The settings are those of `folder`, since a fixture may have changed the working one."""
    __tracebackhide__ = True
    try:
        conditions = _Conditions(folder, *marker.args, **marker.kwargs)
    except (TypeError, ValueError) as error:
        why = "it takes max_peak, ignore and fail_on_leak" if isinstance(error, TypeError) else error
        raise pytest.fail.Exception(f"the leaktop marker is wrong: {why}", pytrace=False) from None
    run = _watch(test, folder, conditions.ignore)
    if faults := conditions.faults(run):
        pytest.fail("\n".join([*faults, "", repr(run)]), pytrace=False)


def _watch(test: Callable[[], None], folder: Path, ignore: Sequence[str]) -> Run:
    __tracebackhide__ = True
    from leaktop._build import _shim

    # The agent cannot even be imported beside a torch that is too old.
    _shim.find_torch()
    from leaktop._agent import _session

    run = Run()
    _session.start_embedded("test", (folder, ignore))
    try:
        test()
    except BaseException as error:
        run._take(_session.end_block(error))
        if run.report["oom"]:
            # pytest shows this beside the error, as the test's captured output.
            print(run)
        raise
    run._take(_session.end_block(None))
    return run


class _Conditions:
    def __init__(
        self,
        folder: Path,
        /,
        max_peak: str | int | None = None,
        *,
        ignore: Sequence[str] = (),
        fail_on_leak: bool = True,
    ) -> None:
        from leaktop import _native

        self.ignore = [ignore] if isinstance(ignore, str) else [str(name) for name in ignore]
        self._limit = _native.peak_limit(None if max_peak is None else str(max_peak), folder)
        self._fails_on_leak = fail_on_leak

    def faults(self, run: Run) -> list[str]:
        from leaktop import _native

        faults = []
        if self._limit is not None and run.peak is None:
            faults.append("max_peak cannot be checked, because the test made no tensor")
        elif self._limit is not None and run.peak and (sizes := _native.excess(run.peak["bytes"], self._limit)):
            faults.append("the peak, {}, is over the {} of max_peak".format(*sizes))
        if self._fails_on_leak and (fault := run._fault()):
            cure = "; to check only the peak, give the marker fail_on_leak=False" if run.verdict == "too-early" else ""
            faults.append(fault + cure)
        return faults
