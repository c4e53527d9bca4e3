"""`leaktop fix` on real programs: what it writes, what it proves, and what it refuses."""

import os
import signal
import subprocess
import textwrap

import pytest
from conftest import LEAKTOP

long = pytest.mark.long

STEP = """
def train():
    learn(loss := model(torch.randn(4, 8)).square().mean())
    return loss
"""


def fix(run, *arguments, code=0, **options):
    done = run.call(LEAKTOP, "fix", *arguments, **options)
    assert done.returncode == code, done.stderr
    return done


def added(done):
    return [line[1:].strip() for line in done.stdout.splitlines() if line.startswith("+") and line[:3] != "+++"]


def program(run, source):
    return run.write(source, prelude=run.PRELUDE + STEP)


def test_a_package_with_three_leaks_is_cured_in_one_go_and_keeps_its_bytes(run):
    meter = "# coding: latin-1\nclass Meter:  # \xe9\n\tsum = 0.0\n\tdef update(self, value):\n\t\tself.sum += value\n"
    memory = "class Memory:\n  mean = 0\n  def see(self, x):\n    self.mean = 0.9 * self.mean + 0.1 * x{}  # \xe9\n"
    (run.folder / "parts").mkdir()
    files = {"meter": meter.replace("\n", "\r\n").encode("latin-1")}
    files["memory"] = memory.format("").replace("\n", "\r\n").encode("utf-8-sig")
    for name, contents in files.items():
        (run.folder / "parts" / f"{name}.py").write_bytes(contents)
    script = program(
        run,
        """
        from parts.memory import Memory
        from parts.meter import Meter
        losses, accuracies, memory, scores = Meter(), Meter(), Memory(), []
        for step in range(100):
            losses.update(train())
            accuracies.update(0.5)
            memory.see(model(torch.ones(8)))
            scores.append(model(torch.ones(8)).sum())
        open("checkpoint", "w").write("theirs")
        print(f"{losses.sum:.4f} {accuracies.sum} {memory.mean.item()} {max(scores):.4f}")
        """,
    )
    before = run.alone(script)
    (run.folder / "checkpoint").write_text("mine")
    done = subprocess.run([LEAKTOP, "fix", "train.py"], cwd=run.folder, capture_output=True)
    said = done.stderr.decode()
    assert done.returncode == 0 and "proven by a rerun" in said and "ran to its end in 100 steps" in said, said
    assert "parameters: the same to the bit" in said and "output: the same to the bit" in said and "1 file" in said
    assert (run.folder / "checkpoint").read_text() == "mine" and ".detach()" not in script.read_text()

    subprocess.run(["git", "apply"], input=done.stdout, cwd=run.folder, check=True)
    assert (run.folder / "parts/meter.py").read_bytes() == files["meter"]
    expected = memory.format(".detach()").replace("\n", "\r\n").encode("utf-8-sig")
    assert (run.folder / "parts/memory.py").read_bytes() == expected
    assert "losses.update(train().detach())" in script.read_text() and ".sum().item())" in script.read_text()
    assert run.watched("--fail-on-leak", script).stdout == before


CURES = {
    "state": (
        """
        lstm, hidden = nn.LSTM(8, 8), None
        for step in range(200):
            out, hidden = lstm(torch.randn(2, 1, 8), hidden)
        print(out.sum().item())
        """,
        ["hidden = tuple(t.detach() for t in hidden)"],
    ),
    "fast weights": (
        """
        fast = {"w": torch.ones(8, requires_grad=True)}
        def adapt(weights):
            [grad] = torch.autograd.grad((weights["w"] * torch.randn(8)).square().sum(), weights["w"])
            return {"w": weights["w"] - 0.01 * grad}
        for step in range(400):
            fast = adapt(fast)
        print(fast["w"].tolist())
        """,
        ["fast = {key: t.detach().requires_grad_() for key, t in adapt(fast).items()}"],
    ),
    "nested results": (
        """
        import collections
        def measure():
            return {"losses": {"mse": train()}, "lr": 0.1}
        history = collections.deque(maxlen=10**4)
        for step in range(100):
            history.append(measure())
        print(torch.stack([entry["losses"]["mse"] for entry in history]).sum().item())
        """,
        ["history.append(torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.detach(), measure()))"],
    ),
    "a view's cycle": (
        """
        for step in range(100):
            train()
            base = torch.randn(400)
            base.result = base[...]
        """,
        ["base.result = base[...].clone()"],
    ),
    "a hook": (
        """
        for step in range(100):
            weights = torch.ones(4000)
            model.register_forward_hook(lambda *_, kept=weights: None)
            train()
        """,
        ["handle = model.register_forward_hook(lambda *_, kept=weights: None)", "handle.remove()"],
    ),
    "a dead variable": (
        """
        def main():
            checkpoint = {"weights": torch.ones(5 << 20)}
            print(checkpoint["weights"].sum().item())
            for step in range(60):
                learn(model(torch.ones(1 << 16, 8)).mean())
        main()
        """,
        ["del checkpoint"],
    ),
}


@long
@pytest.mark.parametrize("name", CURES)
def test_each_kind_of_edit_is_found_and_proven(run, name):
    source, lines = CURES[name]
    done = fix(run, program(run, source))
    assert added(done) == lines and "proven by a rerun" in done.stderr, done.stderr


TOTAL = """
    total = 0
    for step in range({}):
        total += train()
        {}
"""


def test_an_unseeded_program_that_never_ends_is_proven_for_some_steps(run):
    source = TOTAL.format("10**9", "print(step, f'{total:.4f}', random.random(), time.time_ns())")
    script = run.write(source, prelude="import random, time\n" + run.PRELUDE.replace("torch.manual_seed(0)", "") + STEP)
    script.chmod(0o751)
    done = fix(run, "--write", "--steps", 80, script)
    assert "total += train().detach()" in script.read_text() and script.stat().st_mode & 0o777 == 0o751
    for words in ("was stopped after 80 steps", "after step 80 was not compared", "as timings do"):
        assert words in done.stderr, done.stderr


@long
def test_a_program_that_does_not_repeat_itself_gets_no_claim_of_proof(run):
    done = fix(run, program(run, "    torch.seed()" + TOTAL.format(100, "pass")))
    assert added(done) == ["total += train().detach()"] and "NOT PROVEN" in done.stderr
    assert "to the bit" not in done.stderr and "proven by" not in done.stderr


@long
def test_an_edit_that_changes_the_output_is_shown_but_not_made(run):
    done = fix(run, "--write", program(run, TOTAL.format(100, "print(total)")), code=3)
    assert done.stdout == "" and ".detach()" not in (run.folder / "train.py").read_text()
    assert "grad_fn=<AddBackward0>" in done.stderr and "+ total += train().detach()" in done.stderr


@long
def test_no_edit_changes_training_or_drops_data(run):
    source = """
        state, saved = torch.zeros(1), []
        for step in range(100):
            state = torch.tanh(state + model[2].bias)
            optimizer.zero_grad()
            state.square().sum().backward(retain_graph=True)
            optimizer.step()
            saved.append(torch.ones(999))
    """
    done = fix(run, program(run, source), code=3)
    assert done.stdout == "" and done.stderr.count("not cured:") == 2, done.stderr
    assert "keeps all the data which the program could read" in done.stderr


@long
def test_the_last_step_of_a_large_job_is_compared_too(run):
    source = """
        data, penalty = torch.ones(13 << 20), 0
        extra = torch.ones(1, requires_grad=True)
        optimizer.add_param_group({"params": [extra]})
        for step in range(120):
            train()
            penalty += (extra * 2).sum()
        learn(penalty + model(data[:8]).sum())
    """
    done = fix(run, program(run, source), code=3)
    assert done.stdout == "" and "the parameters differ from step 121" in done.stderr, done.stderr


@long
def test_a_hook_that_feeds_a_file_is_not_removed_before_it_runs(run):
    source = """
        seen = set()
        def watch(step, weights):
            model.register_forward_hook(lambda *_, kept=weights: seen.add(step))
            str(step)
        for step in range(100):
            watch(step, torch.ones(4000))
            train()
        open("seen.txt", "w").write(str(len(seen)))
    """
    done = fix(run, program(run, source), code=3)
    assert done.stdout == "" and "no longer writes the same seen.txt" in done.stderr, done.stderr


@long
def test_a_library_is_never_edited(run):
    library = run.folder / "site-packages"
    library.mkdir()
    source = """
        import torch
        total, notes = 0, []
        def log(loss):
            global total
            total = total + loss
            notes.append(torch.ones(999))
    """
    (library / "logbook.py").write_text(textwrap.dedent(source))
    script = program(run, "import logbook\nfor step in range(100):\n    logbook.log(train())")
    done = fix(run, script, code=3, env=os.environ | {"PYTHONPATH": str(library)})
    assert added(done) == ["logbook.log(train().detach())"], done.stderr
    assert "For a bug report" in done.stderr and "logbook.py:7: notes.append(torch.ones(999))" in done.stderr


@long
def test_a_run_that_dies_of_its_leak_is_patched_to_its_end(run, stand_in_gpu):
    source = """
        model.cuda()
        total = 0
        for step in range(100):
            learn(model(torch.ones(4, 8, device="cuda")).mean())
            total += model(torch.ones(1 << 16, 8, device="cuda")).mean()
    """
    done = run.call(*stand_in_gpu, LEAKTOP, "fix", program(run, source), env=os.environ | {"STAND_IN_GPU_MIB": "320"})
    assert done.returncode == 0 and len(added(done)) == 1, done.stderr
    assert "ran out of memory after" in done.stderr and "ran to its end in 100 steps" in done.stderr


def start(run, *arguments, until):
    pipe = subprocess.PIPE
    words = ["env", "--default-signal", LEAKTOP, "fix", *arguments]
    process = subprocess.Popen(words, cwd=run.folder, stdout=pipe, stderr=pipe, text=True)
    assert any(until in line for line in iter(process.stderr.readline, ""))
    return process


def test_a_file_that_has_changed_meanwhile_is_not_written(run):
    script = program(run, TOTAL.format(100, "pass"))
    process = start(run, "--write", script, until="run 2:")
    script.write_text(mine := script.read_text() + "# mine\n")
    diff, said = process.communicate()
    assert (process.returncode, script.read_text()) == (1, mine) and "changed meanwhile" in said and "@@" in diff


def test_an_interrupt_ends_the_search_and_writes_nothing(run):
    script = program(run, TOTAL.format(100, "pass"))
    process = start(run, "--write", script, until="run 2:")
    process.send_signal(signal.SIGINT)
    diff, said = process.communicate()
    assert (process.returncode, diff) == (130, "") and "interrupted" in said and ".detach()" not in script.read_text()


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("for step in range(100): train()", 0, "nothing to patch"),
        ("for step in range(5): train()", 4, "5 steps cannot show"),
        ("train(); 1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_a_program_with_nothing_to_patch_runs_once(run, source, code, words):
    done = fix(run, program(run, source), code=code)
    assert done.stdout == "" and words in done.stderr and "run 2" not in done.stderr


SYSTEMS = {
    "an ordinary user's": "exec unshare --user --map-user=1000 --map-group=1000",
    "no namespaces": "mount -t tmpfs none /dev/shm; echo 0 | tee /proc/sys/user/max_{mnt,user}_namespaces >&2;",
}


@long
@pytest.mark.parametrize("system", SYSTEMS)
def test_each_way_of_isolation_has_the_edits_and_spares_the_files(run, system):
    if run.call("unshare", "-Urm", "true").returncode:
        pytest.skip("this system refuses user namespaces")
    script = program(run, TOTAL.format(100, "open('log', 'w').write(__file__[-8:])"))
    before = script.read_text()
    done = run.call("unshare", "-Urm", "bash", "-c", f"{SYSTEMS[system]} {LEAKTOP} fix train.py")
    if "Landlock is off" in done.stderr:
        pytest.skip("this system has no Landlock")
    assert added(done) == ["total += train().detach()"] and "+++ b/train.py" in done.stdout, done.stderr
    assert "1 file" in done.stderr and script.read_text() == before and not (run.folder / "log").exists()
