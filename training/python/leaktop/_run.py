"""What a `watch` block has found."""

import json
import os
from collections.abc import Callable
from typing import Any


class Run:
    """What `watch` found. It has its results once the block has ended."""

    def __init__(self) -> None:
        self._report: dict[str, Any] | None = None
        self._text = "leaktop is still watching this block"
        # In a notebook, this gives the report as HTML.
        self._show: Callable[[], str] | None = None

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str | None:
        return self._show() if self._show else None

    def _take(self, report: tuple[str, str] | None) -> None:
        if report is not None:
            self._report, self._text = json.loads(report[0]), report[1]

    @property
    def report(self) -> dict[str, Any]:
        """The JSON report."""
        if self._report is None:
            raise RuntimeError("the report is made when the `with leaktop.watch()` block ends; read it after the block")
        return self._report

    @property
    def verdict(self) -> str:
        """`leak`, `growing`, `healthy` or `too-early`."""
        return str(self.report["verdict"])

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The report's findings, the most important first."""
        return list(self.report["findings"])

    @property
    def peak(self) -> dict[str, Any] | None:
        """The report's peak: its `bytes`, `device`, `step`, `roles` and so on. None if no peak was measured."""
        peak: dict[str, Any] | None = self.report["peak"]
        return peak

    def assert_no_leak(self) -> None:
        """Raises AssertionError, with the diagnosis, unless the verdict is `healthy` and no fix has changed training.

        A change that you have insisted on passes.
        """
        __tracebackhide__ = True
        if fault := self._fault():
            raise AssertionError(f"{fault}\n\n{self!r}")

    def _fault(self) -> str | None:
        """In one line, why the run is not shown to be healthy."""
        for trial in self.report["fixes"]:
            if trial["outcome"] == "changed-training" and not trial["insisted"]:
                return f"a fix has changed training: {trial['reason']}"
        if self.verdict == "too-early":
            return f"{self.report['steps']} steps are too few to rule out a leak; run about 100"
        if self.verdict == "growing":
            suspects = map(_describe, self.report["suspects"])
            return "; ".join(["memory grows, and has not been shown to be healthy", *suspects])
        return None if self.verdict == "healthy" else "; ".join(map(_describe, self.findings))


def _describe(finding: dict[str, Any]) -> str:
    places = ", ".join(f"{os.path.basename(site['file'])}:{site['line']}" for site in finding["sites"] if site["file"])
    holder = f" ({finding['holder']})" if finding["holder"] else ""
    return f"{finding['kind']} at {places or 'an unknown line'}{holder}"
