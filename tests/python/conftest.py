import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

LEAKTOP = str(Path(sys.executable).with_name("leaktop"))
STAND_IN = str(Path(__file__).parents[1] / "support" / "gpu-stand-in" / "with-gpu")
WARM_PYTHON = str(Path(__file__).with_name("warm_python.py"))

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

"""


@dataclass
class Watched:
    code: int
    stdout: str
    stderr: str
    report: dict

    @property
    def finding(self):
        assert self.report["verdict"] == "leak", self.stderr
        return self.report["findings"][0]

    @property
    def blamed(self):
        """The text of the line that the first finding blames."""
        site = self.finding["sites"][0]
        return Path(site["file"]).read_text().splitlines()[site["line"] - 1].strip()


class Runner:
    """Runs scripts in a scratch folder, alone or under leaktop."""

    PRELUDE = PRELUDE

    def __init__(self, folder):
        self.folder = folder

    def write(self, source, prelude=PRELUDE, name="train.py"):
        script = self.folder / name
        script.write_text(prelude + textwrap.dedent(source))
        return script

    def call(self, *command, **options):
        options.setdefault("input", "")
        words = [str(word) for word in command]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=900, **options)

    def alone(self, *command):
        done = self.call(sys.executable, *command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def leaktop(self, mode, *command, under=(), code=0, **options):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        done = self.call(*under, LEAKTOP, mode, "--headless", "--report", report, *command, **options)
        assert done.returncode == code, done.stderr
        return Watched(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()))

    def watched(self, *command, **options):
        return self.leaktop("run", *command, **options)

    def events(self, kind, recording="run.jsonl"):
        events = map(json.loads, (self.folder / recording).read_text().splitlines())
        return [event for event in events if event.get("event") == kind]

    def check_both_ways(self, script, kind, line):
        """The script is healthy and unchanged by watching, and with the argument `leak` it leaks on `line`."""
        healthy = self.watched(script)
        assert healthy.report["verdict"] == "healthy", healthy.stderr
        assert healthy.stdout == self.alone(script) != ""
        leaking = self.watched(script, "leak")
        assert (leaking.finding["kind"], line in leaking.blamed) == (kind, True), leaking.stderr
        return leaking


class WarmRunner(Runner):
    """Runs them in forks of a Python that has torch imported, with the agent but without the command."""

    def __init__(self, folder, server):
        super().__init__(folder)
        self.server = server

    def fork(self, command, environment, code=0):
        request = [str(self.folder), [str(word) for word in command], environment]
        print(json.dumps(request), file=self.server.stdin, flush=True)
        actual = int(self.server.stdout.readline())
        stdout, stderr = ((self.folder / name).read_text() for name in ("stdout", "stderr"))
        assert actual == code, stderr
        return stdout, stderr

    def alone(self, *command):
        return self.fork(command, {})[0]

    def watched(self, *command, fix=None, record=None, code=0, **environment):
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        environment |= {"LEAKTOP_HEADLESS": "1", "LEAKTOP_REPORT": str(report)}
        environment |= {"LEAKTOP_FIX": fix or "", "LEAKTOP_RECORD": record or ""}
        return Watched(code, *self.fork(command, environment, code), json.loads(report.read_text()))


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


def start_warm_python(*under):
    # Compiled under no file name, so that its lines do not pass for the user's.
    start = f"exec(compile(open({WARM_PYTHON!r}).read(), '<warm>', 'exec'))"
    pipe = subprocess.PIPE
    return subprocess.Popen([*under, sys.executable, "-c", start], stdin=pipe, stdout=pipe, text=True)


@pytest.fixture(scope="session")
def warm_python():
    with start_warm_python() as server:
        yield server


@pytest.fixture(scope="session")
def warm_python_on_stand_in(stand_in_gpu):
    with start_warm_python(*stand_in_gpu) as server:
        yield server


@pytest.fixture
def warm_gpu(tmp_path, warm_python_on_stand_in):
    return WarmRunner(tmp_path, warm_python_on_stand_in)


@pytest.fixture
def warm(tmp_path, warm_python):
    return WarmRunner(tmp_path, warm_python)


@pytest.fixture(scope="session")
def stand_in_gpu():
    from leaktop._build import _shim

    if not (_shim.find_torch().cuda or "").startswith("13."):
        pytest.skip("the stand-in GPU needs a torch built for CUDA 13")
    return [STAND_IN]
