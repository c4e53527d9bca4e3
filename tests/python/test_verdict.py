"""The verdict on programs as users write them: no false alarm at any step, and one finding for one leak."""

import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).with_name("jobs")


def needs_frameworks(*values):
    return pytest.param(*values, marks=pytest.mark.ecosystem)


def watch(warm, job, **options):
    name, *arguments = job.split()
    return warm.watched(JOBS / name, *arguments, record="run.jsonl", GLOO_SOCKET_IFNAME="lo", **options)


@pytest.mark.parametrize(
    ("job", "verdict"),
    [
        ("ddp_healthy.py", "healthy"),
        ("eval_collect.py", "healthy"),
        ("rl_ring.py --steps 400", "growing"),
        needs_frameworks("gen_loop.py --steps 1 --tokens 400", "growing"),
        needs_frameworks("gen_loop.py --steps 3 --tokens 100", "healthy"),
        needs_frameworks("hf_lora.py --steps 200", "healthy"),
        needs_frameworks("lightning_val.py --steps 500", "healthy"),
        needs_frameworks("ppo.py", "healthy"),
    ],
)
def test_a_healthy_job_is_at_no_step_a_leak(warm, job, verdict):
    watched = watch(warm, job)
    assert "leak" not in [diagnosis["verdict"] for diagnosis in warm.events("diagnosis")], watched.stderr
    assert watched.report["verdict"] == verdict, watched.stderr


@pytest.mark.parametrize(
    ("job", "holder", "line", "advice"),
    [
        needs_frameworks("lightning_val.py --bug", "validation_step_outputs", ".append(", "call `.clear()`"),
        needs_frameworks(
            "hf_lora.py --bug preds --steps 280 --eval-size 120", "history", "history.append", "`history`"
        ),
    ],
)
def test_one_holder_is_one_finding_at_the_line_that_keeps(warm, job, holder, line, advice):
    watched = watch(warm, job)
    [finding] = watched.report["findings"]
    assert holder in finding["holder"] and line in watched.blamed and advice in finding["advice"], watched.stderr


def test_an_ignored_buffer_hides_no_other_leak(warm):
    watched = watch(warm, "rl_ring.py --steps 400 --bug", LEAKTOP_IGNORE="memory")
    assert [finding["holder"] for finding in watched.report["findings"]] == ["qlog"]
    assert ["memory" in finding["holder"] for finding in watched.report["ignored"]] == [True]


KEEPING = """
    total, kept = 0, []
    for step in range(100):
        learn(loss := model(torch.randn(4, 8)).mean())
        {line}
"""


@pytest.mark.parametrize(
    ("line", "after"),
    [
        ("total += loss", "total += loss.detach()"),
        ("kept.append({'step': step, 'loss': loss})", "kept.append({'step': step, 'loss': loss.item()})"),
        ("kept.append(torch.randn(1 << 14)[:2])", "kept.append(torch.randn(1 << 14)[:2].clone())"),
    ],
)
def test_the_edit_is_of_the_line_that_keeps(warm, line, after):
    edit = warm.watched(warm.write(KEEPING.format(line=line))).finding["edit"]
    assert (edit["before"], edit["after"]) == (line, after)


@pytest.mark.parametrize("entry", ["inputs[0]", "inputs[step // 10]"])
def test_a_graph_that_saves_a_few_entries_of_a_pile_does_not_hide_it(warm, entry):
    script = warm.write(f"""
        inputs, scores = [], []
        for step in range(100):
            learn(model(torch.randn(4, 8)).mean())
            inputs.append(torch.randn(4, 8))
            scores.append(model({entry}).mean())
    """)
    findings = warm.watched(script).report["findings"]
    assert {each["holder"]: each["kind"] for each in findings} == {
        "scores": "graph-retained",
        "inputs": "tensor-retained",
    }


@pytest.mark.parametrize(
    ("lines", "holders"),
    [
        (["recent.append(x)", "if step % 10 == 0: a.append(model(x).sum())"], ["a"]),
        ([f"if step % 3 == {turn}: {name}.append(model(x).sum())" for turn, name in enumerate("abc")], list("abc")),
        (["if step > 60: a.append(model(x).sum())"], ["a"]),
    ],
)
def test_the_inputs_that_leaked_graphs_have_saved_are_no_leak_of_their_own(warm, lines, holders):
    script = warm.write(f"""
        import collections
        a, b, c, recent = [], [], [], collections.deque(maxlen=8)
        for step in range(200):
            learn(model(x := torch.randn(4, 8)).mean())
            {(chr(10) + " " * 12).join(lines)}
    """)
    assert sorted(each["holder"] for each in warm.watched(script).report["findings"]) == holders


def test_a_comment_marks_growth_as_intended(warm):
    report = warm.watched(warm.write(KEEPING.format(line="kept.append(torch.ones(99))  # leaktop: ignore"))).report
    assert (report["verdict"], [finding["holder"] for finding in report["ignored"]]) == ("healthy", ["kept"])


def test_the_rate_includes_the_heap_that_is_kept_with_the_tensors(warm):
    line = "kept.append((torch.ones(128), bytes(100_000)))"
    [finding] = warm.watched(warm.write(KEEPING.format(line=line))).report["findings"]
    assert finding["growth_per_step"]["bytes"] == pytest.approx(101_000, rel=0.1)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Python no longer tells of its free lists")
def test_the_dead_tuples_that_python_keeps_for_reuse_are_no_growth(warm):
    # A tuple from a generator is resized, so it is put on one free list and taken from none: 16 KB a step.
    line = "[tuple(x for x in range(length)) for length in range(11, 20) for _ in range(10)]"
    warm.watched(warm.write(KEEPING.format(line=line)), record="run.jsonl")
    heaps = [sample["heap"] for sample in warm.events("sample") if sample["step"] >= 10]
    assert abs(heaps[-1] - heaps[0]) < 500_000


def test_a_withdrawn_finding_says_why(warm):
    watched = warm.watched(
        warm.write(
            KEEPING.replace("100", "200").format(
                line="kept.append(torch.ones(99)); len(kept) > 80 and getattr(kept, 'pop')(0)"
            )
        )
    )
    assert (watched.report["verdict"], len(watched.report["withdrawn"])) == ("healthy", 1)
    assert watched.report["withdrawn"][0]["reason"] in " ".join(watched.stderr.split())


def test_a_slice_of_an_entry_is_no_limit(warm):
    script = warm.write(KEEPING.format(line="kept = kept or {}; kept[step] = torch.ones(999)[:500]"))
    assert warm.watched(script).finding["holder"] == "kept"


def test_the_kernels_for_ever_new_shapes_are_no_leak(warm):
    script = warm.write("""
        convolve = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3) for _ in range(3)))
        for _ in range(300):
            learn(convolve(torch.randn(2, 16, *torch.randint(24, 64, (2,)))).mean())
    """)
    warm.watched(script, record="run.jsonl")
    assert "leak" not in [diagnosis["verdict"] for diagnosis in warm.events("diagnosis")]


def test_what_native_code_leaks_is_not_blamed_on_a_line_that_python_allocates_at(warm):
    script = warm.write("""
        import ctypes
        libc = ctypes.CDLL(None)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(400):
            learn(model(torch.randn(4, 8)).mean())
            libc.strdup(b"x" * 100_000)
    """)
    finding = warm.watched(script).finding
    assert (finding["kind"], finding["sites"]) == ("host-growth", [])
    assert finding["growth_per_step"]["bytes"] == pytest.approx(100_000, rel=0.2)


@pytest.mark.parametrize("line", ["batch = torch.ones(step + 1, 99)", "total = torch.ones(99 * step + 1)"])
def test_a_tensor_that_gets_larger_is_growing(warm, line):
    report = warm.watched(warm.write(KEEPING.format(line=line))).report
    assert (report["verdict"], [suspect["holder"] for suspect in report["suspects"]]) == ("growing", [line.split()[0]])


@pytest.mark.parametrize(("result", "verdict"), [("torch.cat(features)", "growing"), ("features[-1]", "leak")])
def test_what_a_call_gathers_is_a_leak_if_it_never_wants_it_all(warm, result, verdict):
    source = f"""
        @torch.no_grad()
        def encode(model):
            features = []
            for _ in range(300):
                features.append(model(torch.ones(4, 8)))
            return {result}
        encode(torch.nn.Linear(8, 8))
    """
    assert warm.watched(warm.write(source, prelude="import torch\n")).report["verdict"] == verdict


def test_the_trajectory_of_a_sampler_is_not_called_a_leak(warm):
    source = """
        @torch.no_grad()
        def sample(model):
            states = [torch.ones(4, 8)]
            for _ in range(300):
                states.append(model(states[-1]))
            return states[-1]
        sample(torch.nn.Linear(8, 8))
    """
    assert warm.watched(warm.write(source, prelude="import torch\n")).report["verdict"] == "growing"


def test_what_a_custom_function_has_saved_belongs_to_its_graph(warm):
    script = warm.write("""
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, weight):
                ctx.save_for_backward(*[torch.ones(1000) for _ in range(40)])
                return weight * 2
        kept = []
        for _ in range(100):
            learn(model(torch.randn(4, 8)).mean())
            kept.append(Scale.apply(model[0].bias))
    """)
    [finding] = warm.watched(script).report["findings"]
    assert finding["kind"] == "graph-retained" and finding["growth_per_step"]["bytes"] > 160_000


def test_one_line_that_feeds_several_lists_is_one_finding(warm):
    script = warm.write("""
        series = {"a": [], "b": []}
        for _ in range(100):
            learn(model(torch.randn(4, 8)).mean())
            values = {"a": torch.ones(9)}
            values["b"] = torch.zeros(99)
            for name, value in values.items(): series[name].append(value)
    """)
    assert len(warm.watched(script).report["findings"]) == 1


@pytest.mark.parametrize(("step", "notes"), [("learn(forward())", []), ("learn(loss := forward())", ["held-over"])])
def test_a_graph_is_held_over_only_if_it_lives_into_the_next_pass(warm, step, notes):
    script = warm.write(f"""
        forward = lambda: model(torch.randn(4, 8)).mean()
        for _ in range(60):
            {step}
    """)
    assert [note["kind"] for note in warm.watched(script).report["notes"]] == notes


def test_cyclic_garbage_is_named_when_the_collector_is_off(warm):
    line = "import gc; gc.disable(); record = {'tensor': torch.ones(999)}; record['self'] = record"
    finding = warm.watched(warm.write(KEEPING.format(line=line))).finding
    assert "collector is off" in finding["holder"] and "gc.enable()" in finding["advice"]


def test_a_graph_that_owns_itself_through_its_context_has_no_holder(warm):
    source = """
        class Tanh(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.result = x.tanh()
                return ctx.result

            @staticmethod
            def backward(ctx, grad):
                return grad

        for step in range(200):
            learn(Tanh.apply(model(torch.randn(4, 8))).relu_().mean())
    """
    finding = warm.watched(warm.write(source)).finding
    assert (finding["kind"], finding["holder"]) == ("graph-cycle", "no variable holds this")


def test_two_leaks_that_share_graphs_are_two_findings_with_their_own_bytes(warm):
    script = warm.write("""
        seen, total = [], 0
        model[1].register_forward_hook(lambda module, args, out: seen.append(out))
        for step in range(100):
            learn(loss := model(torch.randn(512, 8)).mean())
            total += loss
    """)
    rates = {each["holder"]: each["growth_per_step"]["bytes"] for each in warm.watched(script).report["findings"]}
    assert list(rates) == ["seen", "total"]
    assert rates["seen"] == pytest.approx(512 * 32 * 4, rel=0.1) and rates["total"] < 16_000


@pytest.mark.parametrize("line", ["total += loss", "kept.append(torch.ones(9999))"])
@pytest.mark.parametrize("then", ["with torch.no_grad(): model(torch.ones(8))", "learn(model(torch.ones(8)))"])
def test_a_leak_outlasts_the_loop_that_fed_it(warm, line, then):
    script = warm.write(KEEPING.format(line=line) + f"    for _ in range(400):\n        {then}\n")
    assert warm.watched(script).finding["until_step"] == 101


def test_a_scope_that_is_named_after_its_batch_hides_no_leak(warm):
    line = "import leaktop\n        with leaktop.scope(f'batch {step}'): kept.append(torch.ones(99))"
    assert warm.watched(warm.write(KEEPING.format(line=line))).finding["holder"] == "kept"


def test_hooks_that_pile_up_are_a_leak_however_small(warm):
    line = "model.register_forward_hook(lambda *_: None); model.register_forward_hook(lambda *_: None)"
    watched = warm.watched(warm.write(KEEPING.replace("100", "400").format(line=line)))
    assert "hooks" in watched.finding["holder"] and "register_forward_hook" in watched.blamed


def test_the_command_goes_on_watching_after_a_block(run):
    block = "    import leaktop\n    with leaktop.watch():\n        for _ in range(60): learn(model(torch.ones(8)))"
    script = run.write(block + KEEPING.format(line="kept.append(torch.ones(99))"))
    assert run.watched("--fail-on-leak", script, code=3).finding["holder"] == "kept"


@pytest.mark.parametrize(("steps", "verdict"), [(40, "too-early"), (100, "growing")])
def test_the_gate_passes_only_what_was_shown_to_be_healthy(run, steps, verdict):
    script = run.write(KEEPING.replace("100", str(steps)).format(line="kept = [*kept[-500:], torch.ones(99)]"))
    assert run.watched("--fail-on-leak", script, code=4).report["verdict"] == verdict
