"""The wheel's `compare` leaves the user's files alone, and its demo keeps to its memory limit."""

RESUMABLE = """
import os
checkpoint = os.path.abspath("checkpoint")
start = int(open(checkpoint).read())
for step in range(start, 12):
    learn(model(torch.randn(4, 8)).sum())
    with open("checkpoint.tmp", "w") as file:
        file.write(str(step + 1))
    os.replace("checkpoint.tmp", checkpoint)
"""


def test_every_lane_resumes_from_the_users_checkpoint_and_leaves_it(run):
    (run.folder / "checkpoint").write_text("5")
    report = run.leaktop("compare", "--fix", "auto", run.write(RESUMABLE)).report
    assert [(lane["steps"], lane["ended"]) for lane in report["lanes"]] == [(7, "finished")] * 2
    assert (run.folder / "checkpoint").read_text() == "5"


def test_the_demo_stops_at_its_memory_limit(run):
    report = run.leaktop("demo", "--device", "cpu", "--memory-limit", 30).report
    assert (report["ended"], "--memory-limit allows more" in report["reason"]) == ("stopped", True)
    assert report["last"]["bytes"] < 60 << 20
