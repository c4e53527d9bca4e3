"""The pytest marker, the manual's recipe for pull requests, and the metrics as their real readers see them."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

CI_PAGE = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()

MARKED = """
import pytest

def train(steps, kept):
    for _ in range(steps):
        output = model(torch.randn(512, 8))
        learn(output.sum())
        kept.append(output.detach())

class Nowhere:
    def append(self, _): pass

@pytest.mark.leaktop
def test_leaks():
    outputs = []
    train(100, outputs)

@pytest.mark.leaktop(ignore="kept")
def test_intended():
    train(100, [])

@pytest.mark.leaktop(max_peak="10KiB")
def test_too_big():
    train(100, Nowhere())

@pytest.mark.leaktop
def test_short():
    train(3, Nowhere())

@pytest.mark.leaktop("1MiB", fail_on_leak=False)
def test_peak_only():
    train(3, Nowhere())

@pytest.mark.leaktop(max_peak="lots")
def test_wrong_size():
    pass

@pytest.mark.leaktop
def test_own_error():
    assert 1 + 1 == 3
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_marker_fails_a_test_with_the_diagnosis(run, workers):
    run.write(MARKED, name="test_it.py")
    (run.folder / "test_manual.py").write_text(re.search(r"```python\n(.*?)```", CI_PAGE, re.DOTALL)[1])
    (run.folder / "leaktop.toml").write_text("fail-on-leak = true\nreport = 'r.json'\n")
    done = run.call(sys.executable, "-m", "pytest", "-rA", "--strict-markers", "-n", workers)
    passed = set(re.findall(r"^PASSED \S+::test_(\w+)", done.stdout, re.MULTILINE))
    assert passed == {"intended", "peak_only", "training_does_not_leak"}, done.stdout
    for words in ("+2 KiB", "tensor-retained at test_it.py", "over the 10 KiB", "3 steps are", "as in 20GiB", "== 3"):
        assert words in done.stdout
    assert (done.returncode, done.stderr, (run.folder / "r.json").exists()) == (1, "", False)


def test_the_settings_hold_for_a_test_whose_fixture_leaves_the_project(run):
    source = """
import pytest

@pytest.fixture(autouse=True)
def elsewhere(monkeypatch):
    monkeypatch.chdir("/")

@pytest.mark.leaktop
def test_it():
    kept = []
    for _ in range(100):
        output = model(torch.randn(512, 8))
        learn(output.sum())
        kept.append(output.detach())
"""
    run.write(source, name="test_it.py")
    (run.folder / "leaktop.toml").write_text("max-peak = '10KiB'\nignore = 'kept'\n")
    done = run.call(sys.executable, "-m", "pytest")
    assert "over the 10 KiB" in done.stdout and "LEAK" not in done.stdout, done.stdout


def test_an_unmarked_test_loads_neither_torch_nor_the_native_module(run):
    source = "import sys\ndef test_it():\n    assert not {'torch', 'leaktop._native'} & set(sys.modules)\n"
    run.write(source, prelude="", name="test_it.py")
    assert "1 passed" in run.alone("-m", "pytest")


def test_the_recipe_for_pull_requests_names_the_line_after_it_has_moved(run):
    source = """
        class Net(nn.Module):
            def forward(self, x):
                x = model[0](x)
                x = F.gelu(x)
                return model[2](x)

        net = Net()
        for _ in range(100):
            learn(net(torch.randn(2048, 8)).square().mean())
    """
    (run.folder / "repository").mkdir()
    script = run.write(source, name="repository/train.py")
    commit = "git add .; git -c user.name=test -c user.email=test@example.com commit -qm start"
    run.call("bash", "-ec", f"cd repository; git init -q; {commit}; git update-ref refs/remotes/origin/main HEAD")
    written_out = "0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3)))"
    script.write_text("\n\n\n" + script.read_text().replace("F.gelu(x)", written_out))
    line = script.read_text().splitlines().index(f"        x = {written_out}") + 1

    recipe = re.search(r"```sh\n(git worktree.*?)```", CI_PAGE, re.DOTALL)[1]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = run.call("bash", "-ec", f"cd repository\n{recipe}", env=environment)
    assert done.returncode == 3, done.stderr
    rows = [row for row in (run.folder / "memory" / "comment.md").read_text().splitlines() if "train.py:" in row]
    assert re.fullmatch(rf"\| \+\S+ \w+ \| 256 KiB \| .* \| `train.py:{line}` \| `x = 0.5 .*` \|", rows[0]), rows


def test_the_readers_and_the_program_get_the_same_figures(run, stand_in_gpu):
    script = run.write("""
        import json, leaktop
        model.cuda()
        assert leaktop.latest() == {}
        kept = []
        for step in range(1, 301):
            learn(model(torch.randn(4, 8, device="cuda")).sum())
            assert leaktop.latest()["leaktop/step"] == step
            if step > 200:
                kept.append(torch.ones(4096, device="cuda"))
            figures = leaktop.latest()
        print(json.dumps(figures))
    """)
    watched = run.watched("--metrics", "a/job.prom", "--metrics", "board/", script, under=stand_in_gpu)
    latest, last = json.loads(watched.stdout), watched.report["last"]
    families = text_string_to_metric_families((run.folder / "a" / "job.prom").read_text())
    gauges = {(it.name, it.labels.get("device")): it.value for family in families for it in family.samples}
    board = EventAccumulator(str(run.folder / "board")).Reload()
    for name, device, value in [
        ("tensor_bytes", None, last["bytes"]),
        ("leaks", None, 1),
        ("peak_bytes", None, latest["leaktop/peak_bytes"]),
        ("reserved_bytes", "cuda:0", last["devices"][0]["reserved"]),
    ]:
        tag = "/".join(filter(None, ["leaktop", device, name]))
        point = board.Scalars(tag)[-1]
        assert (point.step, point.value, latest[tag]) == (300, pytest.approx(value, rel=0.01), value), tag
        assert gauges[f"leaktop_{'device_' if device else ''}{name}", device] == pytest.approx(value, rel=0.01)
    assert [point.step for point in board.Scalars("leaktop/tensors")][:200] == list(range(1, 201))
