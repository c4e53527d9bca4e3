"""The report says how the program really ended."""

import pytest

CATCHES = """
    model.cuda()
    for step in range(5):
        learn(model(torch.randn(8).cuda()))
    try:
        torch.empty(1 << 38, device="cuda")
    except torch.OutOfMemoryError:
        {then}
"""


@pytest.mark.parametrize(
    ("then", "code", "ended", "reason"),
    [("pass", 0, "finished", None), ("raise ValueError('no data')", 1, "failed", "ValueError at train.py:22")],
)
def test_an_out_of_memory_error_that_was_caught_is_no_ending(run, stand_in_gpu, then, code, ended, reason):
    report = run.watched(run.write(CATCHES.format(then=then)), under=stand_in_gpu, code=code).report
    assert (report["ended"], report["reason"]) == (ended, reason)


def test_a_rank_that_crashes_under_spawn_has_failed(run):
    script = run.write("""
        def work(rank):
            for step in range(5):
                learn(model(torch.randn(8)))
            raise ValueError("bad batch")

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """)
    report = run.watched(script, code=1).report
    assert (report["ended"], report["reason"]) == ("failed", "ValueError at train.py:19")


def test_a_pytest_run_that_passes_has_not_failed(run):
    source = """
        import pytest

        @pytest.mark.xfail
        def test_known_bug():
            learn(model(torch.randn(8)))
            raise ValueError
    """
    script = run.write(source, name="test_bug.py")
    assert run.watched("-m", "pytest", "-p", "no:cacheprovider", script).report["ended"] == "finished"
