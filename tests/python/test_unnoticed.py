"""The program's state is its own: each script prints what it can see of it, alone and watched."""

import pytest

# The leak makes leaktop search the program's variables, which each test checks by the holder's name.
LEAK = """
def train(kept, each_step=lambda step: None, steps=60):
    for step in range(steps):
        learn(loss := model(torch.randn(4, 8)).sum())
        kept.append(loss.detach())
        each_step(step)

"""

SCRIPTS = {
    "locals": """
        def main(rate=0.1):
            config = locals()
            history = []
            train(history, lambda step: history)
            print(config)
        main()
    """,
    "objects that run code when looked at": """
        import importlib.util, sys
        looks = []
        class Meta(type):
            def __eq__(cls, other): looks.append("==")
        class Proxy(metaclass=Meta):
            __dict__ = property(lambda self: looks.append("__dict__"))
            def __getattribute__(self, name): looks.append(name)
        class Rows(list):
            def __len__(self): looks.append("len")
            def __iter__(self): looks.append("iter")
        class Watchful(torch.Tensor):
            def __getattribute__(self, name):
                looks.append(name)
                return super().__getattribute__(name)
        things = [Proxy(), Rows([1]), torch.ones(1).as_subclass(Watchful)]
        spec = importlib.util.find_spec("this")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        spec.loader.exec_module(sys.modules.setdefault("this", importlib.util.module_from_spec(spec)))
        history = []
        train(history)
        print(looks)
    """,
    "a handler's exception": """
        import gc, signal, sys
        data = [{"ids": [index]} for index in range(100_000)]
        def handler(*_): raise RuntimeError("preempted")
        signal.signal(signal.SIGALRM, handler)
        # The search alone takes far longer than this timer.
        def arm(step):
            if step == 46: signal.setitimer(signal.ITIMER_REAL, 0.005)
        history = {"deep": [[[[]]]]}
        try:
            train(history["deep"][0][0][0], arm, steps=100_000)
        except RuntimeError as error:
            print(error, gc.isenabled())
    """,
    "a profiler of all threads": """
        from torch.profiler import _ExperimentalConfig, profile
        history = []
        train(history)
        # An older torch lacks the option.
        options = {"profile_all_threads": True} if "profile_all_threads" in _ExperimentalConfig.__init__.__doc__ else {}
        with profile(experimental_config=_ExperimentalConfig(**options)) as profiler:
            train(history, steps=5)
        print(sorted((event.key, event.count) for event in profiler.key_averages()))
    """,
    "dispatch and function modes": """
        from torch.utils._python_dispatch import TorchDispatchMode
        seen = []
        class Dispatch(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                seen.append(str(function))
                return function(*args, **(kwargs or {}))
        class Function(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                seen.append(function.__name__)
                return function(*args, **(kwargs or {}))
        history = []
        with Dispatch(), Function():
            train(history)
            torch.utils.swap_tensors(torch.ones(1), torch.ones(2))
        print(seen)
    """,
    "recording that was turned off": """
        history = []
        train(history)
        with torch.profiler.profile() as profiler:
            torch._C._autograd._enable_record_function(False)
            train(history, steps=5)
        print(len(profiler.events()))
    """,
    "an optimizer step that raises": """
        history = []
        train(history)
        optimizer.param_groups[0]["lr"] = None
        try:
            optimizer.step()
        except TypeError:
            with torch.profiler.profile() as profiler:
                torch.ones(1)
        print([event.name for event in profiler.events()])
    """,
    "the collector and its finalizers": """
        import gc
        seen = []
        class Cycle:
            def __init__(self): self.me = self
            def __del__(self): seen.append("finalizer")
        # Only a collection that somebody asks for can come now.
        gc.set_threshold(10**9)
        Cycle()
        gc.callbacks.append(lambda phase, info: seen.append(phase))
        history, log = [], []
        train(history, lambda step: log.append(bytes(50_000)), steps=90)
        print(seen, gc.isenabled())
    """,
    "tracemalloc": """
        import tracemalloc
        history, log, seen = [], [], []
        def each_step(step):
            log.append(bytes(50_000))
            if step == 54: tracemalloc.start(3)
            seen.append(tracemalloc.is_tracing())
        train(history, each_step, steps=90)
        print(seen, tracemalloc.get_traceback_limit())
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_program_cannot_tell(warm, name):
    script = warm.write(SCRIPTS[name], prelude=warm.PRELUDE + LEAK)
    watched = warm.watched(script)
    assert watched.stdout == warm.alone(script) != ""
    assert watched.report["warnings"] == []
    if name != "a handler's exception":
        assert any("history" in (finding["holder"] or "") for finding in watched.report["findings"]), watched.stderr


def test_a_holder_is_found_beside_a_large_data_set(warm):
    script = warm.write(
        """
        data = [{"ids": [index, [index]]} for index in range(400_000)]
        class Trainer:
            callbacks = [{"logs": {"history": []}}]
        trainers = [Trainer()]
        train(type("Adder", (), {"append": lambda _, x: Trainer.callbacks[0]["logs"]["history"].append({"x": x})})())
        """,
        prelude=warm.PRELUDE + LEAK,
    )
    assert warm.watched(script).finding["holder"] == 'Trainer.callbacks[0]["logs"]["history"]'


def test_a_leak_over_hundreds_of_lines_is_one_finding_and_recursion_makes_few_sites(warm):
    script = warm.write("""
        import random
        kept = []
        exec(compile("def keep(x):\\n" + "    kept.append(x * 2)\\n" * 200, "generated.py", "exec"))
        def tree(depth):
            if depth == 0 or random.random() < 0.3:
                return torch.ones(1)
            left = tree(depth - 1)
            return left + tree(depth - 1)
        for step in range(60):
            learn(loss := model(torch.randn(4, 8)).sum())
            keep(loss)
            tree(10)
    """)
    watched = warm.watched(script, record="run.jsonl")
    assert [(len(finding["sites"]), finding["holder"]) for finding in watched.report["findings"]] == [(200, "kept")]
    assert (warm.folder / "run.jsonl").read_text().count('"event":"site"') < 250
