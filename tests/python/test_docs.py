"""The Python in the manual runs, and does what the manual says."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.S)


SHARED, *SECTIONS = (DOCS / "leaks.md").read_text().split("\n## ")
LEAKS = {section.split("\n")[0]: blocks(section)[0] for section in SECTIONS if blocks(section)}


@pytest.mark.parametrize("kind", LEAKS)
def test_each_kind_is_as_named_and_its_cure_cures_it(warm, kind):
    cured = re.sub(r"\S.*  # cure: ", "", LEAKS[kind])
    assert warm.watched(warm.write(LEAKS[kind], blocks(SHARED)[0])).report["findings"][0]["kind"] == kind
    assert warm.watched(warm.write(cured, blocks(SHARED)[0])).report["verdict"] == "healthy"


def test_the_library_examples_run(warm):
    marking, testing = blocks((DOCS / "library.md").read_text())
    report = warm.watched(warm.write(marking, "")).report
    assert (report["steps"], list(report["last"]["scalars"])) == (100, ["mean"])
    assert warm.alone(warm.write(testing + "test_training_does_not_leak()\nprint('passed')", "")) == "passed\n"
