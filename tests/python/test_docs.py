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
def test_each_kind_is_as_named_and_its_cure_cures_it(run, kind):
    cured = re.sub(r"\S.*  # cure: ", "", LEAKS[kind])
    assert run.in_process(blocks(SHARED)[0] + LEAKS[kind]).report["findings"][0]["kind"] == kind
    assert run.in_process(blocks(SHARED)[0] + cured).report["verdict"] == "healthy"


def test_the_library_examples_run(run):
    marking, testing = blocks((DOCS / "library.md").read_text())
    report = run.in_process(marking).report
    assert (report["steps"], list(report["last"]["scalars"])) == (100, ["mean"])
    names = {}
    exec(testing, names)
    names["test_training_does_not_leak"]()
