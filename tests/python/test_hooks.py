"""Nothing of ours raises into the program, and nothing of the program's is lost in our hooks."""

import pytest

TRAIN = """
for step in range(20):
    learn(model(torch.randn(4, 8)).sum())
print("done")
"""


def test_an_optimizer_may_keep_state_that_belongs_to_no_parameter(warm):
    before = 'optimizer = torch.optim.Adam(model.parameters())\noptimizer.state["epoch"] = 0'
    watched = warm.watched(warm.write(before + TRAIN))
    assert (watched.stdout, watched.report["steps"], watched.report["warnings"]) == ("done\n", 20, [])


def test_a_hook_that_fails_is_one_warning_without_the_errors_text(warm):
    before = """
class Options(dict):
    def get(self, name, default=None):
        if name == "differentiable": raise ValueError("made-up-4711")
optimizer.defaults = Options(optimizer.defaults)
"""
    watched = warm.watched(warm.write(before + TRAIN))
    [warning] = watched.report["warnings"]
    assert (watched.stdout, watched.report["steps"]) == ("done\n", 20)
    assert "ValueError in leaktop._agent._hooks" in warning and "made-up-4711" not in warning


@pytest.mark.parametrize(
    "handler",
    [
        "def handler(*_): signal.signal(signal.SIGUSR1, signal.SIG_IGN); raise RuntimeError('preempted')",
        "def handler(number, frame): del number, frame; raise RuntimeError('preempted')",
    ],
)
def test_a_signal_handlers_error_passes_through_a_hook(warm, handler):
    script = warm.write(f"""
        import signal
        {handler}
        signal.signal(signal.SIGUSR1, handler)
        class Options(dict):
            def get(self, name, default=None): signal.raise_signal(signal.SIGUSR1)
        optimizer.defaults = Options(optimizer.defaults)
        try:
            learn(model(torch.randn(4, 8)).sum())
        except RuntimeError as error:
            print(error)
    """)
    assert warm.watched(script).stdout == "preempted\n"


def test_listening_for_module_calls_adds_nothing_to_the_stack(warm):
    source = """
        import sys, traceback, torch
        class Tree(torch.nn.Module):
            def forward(self, x, depth):
                return self(x + 1, depth - 1) if depth else len(traceback.extract_stack())
        model = Tree()
        print({model(torch.zeros(1), 200) for _ in range(80)})
    """
    script = warm.write(source, prelude="")
    watched = warm.watched(script, record="run.jsonl")
    assert watched.stdout == warm.alone(script)
    assert [sample["tracing"] for sample in warm.events("sample")].count("off") > 40


def test_the_compiler_does_not_notice_that_module_calls_are_listened_for(warm):
    script = warm.write(
        """
        import inspect, torch
        class Shifted(torch.nn.Sequential):
            def __call__(self, x): return super().__call__(x) + 1
        model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), Shifted(torch.nn.ReLU())), torch.ones(8)
        with torch.no_grad():
            for _ in range(25): model(x)
        def backend(graph, _):
            print(len(graph.graph.nodes))
            return graph
        compiled = torch.compile(model, backend=backend, fullgraph=True)
        with torch.no_grad():
            for _ in range(25): compiled(x)
        print(inspect.getsource(type(model).__call__))
        """,
        prelude="",
    )
    watched = warm.watched(script, record="run.jsonl")
    assert watched.stdout == warm.alone(script)
    assert {sample["tracing"] for sample in warm.events("sample") if 20 <= sample["step"] <= 24} == {"off"}


def test_an_operator_runs_no_audit_hook(warm):
    script = warm.write("""
        import sys
        events, x = [], torch.ones(8)
        sys.addaudithook(lambda event, _: events.append(event))
        model(x).square().sum()
        print(events)
    """)
    assert warm.watched(script).stdout == warm.alone(script)


def test_a_script_whose_name_is_not_utf_8_is_watched(run):
    script = run.write("for _ in range(3): learn(model(torch.ones(8)))")
    assert run.watched(script.rename(script.with_name("caf\udce9.py"))).report["steps"] == 3


def test_a_module_call_leaves_no_mark_in_its_frame(warm):
    script = warm.write("""
        import sys
        def look(module, inputs, output):
            frame = sys._getframe()
            while frame := frame.f_back:
                if frame.f_code.co_name == "_call_impl": print(sorted(frame.f_locals), frame.f_trace_lines)
        model[2].register_forward_hook(look)
        model(torch.randn(4, 8))
    """)
    assert warm.watched(script).stdout == warm.alone(script) != ""
