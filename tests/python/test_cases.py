import json
import os
import re
from pathlib import Path

import pytest

CASES = sorted(path.parent for path in Path(__file__).with_name("cases").glob("*/case.json"))
SAMPLE = CASES[:: round(1 / float(os.environ.get("LEAKTOP_TEST_SHARE", "0.25")))]


@pytest.mark.parametrize(
    ("case", "mode"),
    [pytest.param(case, "default", id=case.name) for case in CASES]
    + [pytest.param(case, "light", id=f"light-{case.name}", marks=pytest.mark.long) for case in SAMPLE],
)
def test_case(warm, case, mode):
    want = json.loads((case / "case.json").read_text())
    options = {"LEAKTOP_LIGHT": "1"} if mode == "light" else {}
    command = (case / "train.py", "--steps", 400)
    plain = warm.alone(*command)
    fixed = warm.watched(*command, fix="auto", record="run.jsonl", **options)
    # Where nothing was fixed, the run with `--fix auto` is also the plain watched run.
    watched = warm.watched(*command, **options) if fixed.report["fixes"] else fixed
    assert watched.stdout == fixed.stdout == plain
    verdicts = [want["verdict"]] if isinstance(want["verdict"], str) else want["verdict"]
    assert watched.report["verdict"] in verdicts, watched.stderr
    if "note" in want:
        assert want["note"] in [note["kind"] for note in watched.report["notes"]], watched.stderr

    if "healthy" in verdicts:
        assert "leak" not in [diagnosis["verdict"] for diagnosis in warm.events("diagnosis")], watched.stderr
    else:
        finding, *others = watched.report["findings"] or watched.report["suspects"]
        assert finding["kind"] == want["kind"], watched.stderr
        assert len(others) == len(want.get("also", [])), watched.stderr
        for other, wanted in zip(others, want.get("also", []), strict=True):
            assert other["kind"] == wanted["kind"] and re.search(wanted["holder"], other["holder"]), watched.stderr
        assert Path(finding["sites"][0]["file"]).name == "train.py"
        assert finding["sites"][0]["line"] in want["lines"], watched.stderr
        assert finding["process"] == want.get("process", "main")
        assert re.search(want.get("says", ""), " ".join([finding["advice"], *finding["evidence"]]))
        if "holder" in want:
            assert re.search(rf"\b({want['holder']})\b", finding["holder"] or ""), finding["holder"]
        if want["kind"] == "graph-cycle":
            assert finding["holder"] == "no variable holds this"

    if want.get("live_fix"):
        assert want.get("outcome", "stopped") in [fix["outcome"] for fix in fixed.report["fixes"]], fixed.stderr
        assert fixed.report["last"]["nodes"] < watched.report["last"]["nodes"]
    elif "live_fix" in want or "healthy" in verdicts:
        assert fixed.report["fixes"] == [], fixed.stderr


@pytest.mark.long
@pytest.mark.parametrize("case", SAMPLE, ids=lambda case: case.name)
def test_a_case_gets_the_same_answer_with_every_step_traced(warm, case):
    default, traced = (warm.watched(case / "train.py", "--steps", 400, LEAKTOP_TRACE=on).report for on in "01")
    assert default["verdict"] == traced["verdict"]
    for ours, theirs in zip(default["findings"], traced["findings"], strict=True):
        assert [ours[key] for key in ("kind", "sites", "holder")] == [
            theirs[key] for key in ("kind", "sites", "holder")
        ]
        # The heap is noisy, and other processes are read by the clock, so their leaks are not called at one fixed step.
        if ours["growth_per_step"]["tensors"] or ours["growth_per_step"]["nodes"]:
            assert ours["confirmed_step"] <= theirs["confirmed_step"] + 16
