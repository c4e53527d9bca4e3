"""Busy threads, forks and finalizers run beside every kind of search."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.long
BUSY = Path(__file__).with_name("jobs") / "busy.py"


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer's allocator does not say what is in use")
def test_every_search_runs_beside_busy_threads(run):
    watched = run.watched(BUSY, 400)
    assert watched.stdout == run.alone(BUSY, 400) and watched.stdout.startswith("[] ")
    found = {(finding["kind"], finding["holder"]) for finding in watched.report["findings"]}
    assert found == {("graph-retained", "losses"), ("host-growth", "log"), ("host-growth", None)}, watched.stderr
    assert watched.report["warnings"] == [] and watched.report["peak"]["roles"]["optimizer"] > 0


def test_many_walks_and_a_fix_beside_busy_threads(run):
    watched = run.watched("--fix", "auto", BUSY, 160, "walk")
    assert watched.stdout == run.alone(BUSY, 160) and watched.stdout.startswith("[] ")
    assert "losses" in [finding["holder"] for finding in watched.report["findings"]], watched.stderr
