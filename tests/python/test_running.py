"""The script runs as it does under Python, and its steps are found unaided."""

import sys

import pytest

LEAK = """
    total = 0
    for step in range(100):
        loss = model(torch.randn(4, 8)).square().mean()
        learn(loss)
        total = total + loss
"""


def test_the_script_sees_what_it_sees_under_python(run):
    script = run.write("""
        import sys
        # Up to 2.9, torch appends a temporary folder of its own.
        print(len(sys.path), sys.path[:-1] if torch.__version__ < "2.10" else sys.path)
        print(sys.argv, __name__, __file__, sys.modules["__main__"].__file__, repr(sys.stdin.read()))
        sys.exit(7)
    """)
    command = (script.name, "--lr", "0.1", "--headless")
    plain = run.call(sys.executable, *command, input="typed")
    assert run.watched(*command, input="typed", code=7).stdout == plain.stdout != ""


def test_a_module_is_watched_and_its_exception_ends_the_run_as_failed(run):
    run.write(LEAK + "    raise ValueError('the data ran out')\n")
    watched = run.watched("-m", "train", code=1)
    assert (watched.report["ended"], watched.report["steps"]) == ("failed", 100)
    assert watched.blamed == "total = total + loss"
    assert watched.finding["holder"] == "total"
    assert "ValueError: the data ran out" in watched.stderr


def test_the_loss_is_picked_up_from_backward_and_counts_are_exact(run):
    script = run.write("""
        optimizer = torch.optim.Adam(model.parameters())
        model[0].requires_grad_(False)
        for step in range(20):
            model[0].requires_grad_(step >= 10)
            learn(loss := model(torch.ones(4, 8)).sum())
        print(repr(loss.item()))
    """)
    watched = run.watched(script)
    last = watched.report["last"]
    assert last["scalars"] == {"loss": float(watched.stdout)}
    # Each of four parameters has a gradient, two moments and a step count. Then there is the loss.
    assert last["tensors"] == 4 * 5 + 1
    assert last["bytes"] == (8 * 32 + 32 + 32 + 1) * 4 * 4 + 4 * 4 + 4


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        ("for _ in range(4): model(torch.ones(8)).backward()\n            optimizer.step()", 60),
        ("learn(model(torch.ones(8))); model(torch.ones(8)).backward(); other.step()", 60),
        ("optimizer = torch.optim.Adam(model.parameters()); learn(model(torch.ones(8)))", 60),
        ("optimizer = other = None; model(torch.ones(8))", 59),
    ],
    ids=["accumulation", "two optimizers", "a new optimizer each time", "inference"],
)
def test_steps_are_found(run, body, steps):
    script = run.write(f"""
        other = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(60):
            {body}
    """)
    report = run.watched(script).report
    assert (report["steps"], report["findings"]) == (steps, [])


def test_the_search_for_the_holder_keeps_no_tensor_alive(run):
    script = run.write("""
        import gc, weakref

        class Trainer:
            def __init__(self):
                self.history = {"loss": [], "step": []}

        def main():
            gc.disable()
            trainer = Trainer()
            for step in range(100):
                batch = torch.randn(4, 8)
                alive = weakref.ref(batch)
                learn(loss := model(batch).mean())
                trainer.history["loss"].append(loss)
                del batch
                assert alive() is None, step

        main()
    """)
    assert run.watched(script).finding["holder"] == 'trainer.history["loss"] (Trainer)'


def test_a_leak_right_after_thousands_of_the_same_operator_gets_its_own_line(warm):
    script = warm.write("""
        kept, x = [], torch.ones(1)
        for step in range(60):
            learn(model(torch.ones(8)))
            for _ in range(4500):
                x * 2
            kept.append(x * 3)
    """)
    assert warm.watched(script).blamed == "kept.append(x * 3)"


def test_a_leak_is_found_when_optimizers_step_inside_backward(warm):
    script = warm.write("""
        for parameter in model.parameters():
            own = torch.optim.SGD([parameter], lr=0.0001)
            parameter.register_post_accumulate_grad_hook(lambda _, own=own: (own.step(), own.zero_grad())[1])
        total = 0
        for step in range(80):
            (loss := model(torch.randn(8))).backward()
            total = total + loss
    """)
    watched = warm.watched(script)
    assert (watched.report["steps"], watched.blamed) == (80, "total = total + loss")


def test_watching_goes_on_after_an_optimizer_has_raised_and_ended_its_thread(warm):
    script = warm.write("""
        import threading
        def work():
            for step in range(80):
                optimizer.param_groups[0]["lr"] = None if step == 75 else 0.001
                learn(model(torch.randn(8)))
        (thread := threading.Thread(target=work)).start(), thread.join()
        optimizer.param_groups[0]["lr"], kept = 0.001, []
        for step in range(70):
            learn(loss := model(torch.randn(8)))
            kept.append(loss * 2)
    """)
    assert warm.watched(script).blamed == "kept.append(loss * 2)"


def test_a_leak_inside_a_library_names_both_lines(run):
    library = run.folder / "site-packages"
    library.mkdir()
    run.write("_seen = []\ndef log(value):\n    _seen.append(value * 2)\n", prelude="", name="site-packages/tracker.py")
    script = run.write(f"""
        import sys
        sys.path.append({str(library)!r})
        import tracker
        for step in range(100):
            learn(loss := model(torch.randn(4, 8)).mean())
            tracker.log(loss)
    """)
    watched = run.watched(script)
    assert watched.blamed == "tracker.log(loss)"
    assert watched.finding["sites"][0]["library"] == {"file": str(library / "tracker.py"), "line": 3}
    assert watched.finding["holder"] == "_seen in module tracker"


def test_compare_recommends_a_fix_that_leaves_training_the_same(run):
    report = run.leaktop("compare", run.write(LEAK)).report
    assert [lane["same_training"] for lane in report["lanes"]] == [True] * 3
    assert [lane["growth_per_step"]["nodes"] > 0 for lane in report["lanes"]] == [True, False, False]
    assert report["best"] in ("no_grad", "detach")


def test_the_bundled_demo_leaks_and_is_fixed_by_its_scope(run):
    watched = run.leaktop("demo", "--steps", 120, "--device", "cpu", "--fix", "no_grad:validate@70")
    assert (watched.finding["kind"], watched.report["steps"]) == ("graph-retained", 120)
    assert watched.finding["sites"][0]["scope"] == "validate"
    assert watched.report["fixes"][0]["outcome"] == "stopped"
