"""What goes wrong before a run, and the compiling of the shim."""

import os
import re
import subprocess
import sys

import pytest
from conftest import LEAKTOP

from leaktop._build import _shim


def fake_torch(run, version):
    (run.folder / "torch").mkdir()
    run.write("", prelude="", name="torch/__init__.py")
    run.write(f"__version__ = {version!r}\n", prelude="", name="torch/version.py")


@pytest.mark.parametrize("version", ["2.5.1+cu121", "1.13.0"])
def test_an_unsupported_torch_names_the_supported_ones(run, version):
    fake_torch(run, version)
    script = run.write("import torch; print('ran')", prelude="")
    done = run.call(LEAKTOP, "run", script, env=os.environ | {"PYTHONPATH": str(run.folder)})
    assert (done.returncode, done.stdout) == (1, "")
    assert f"torch {version} is not supported" in done.stderr and "2.6 to 2.16" in done.stderr


def test_a_command_that_turns_out_to_have_an_unsupported_torch_runs_unwatched(run):
    fake_torch(run, "2.5.1")
    done = run.call(LEAKTOP, "run", "--", sys.executable, run.write("import torch; print('ran')", prelude=""))
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "torch 2.5.1 is not supported" in done.stderr and "runs unwatched" in done.stderr


def test_a_newer_torch_is_tried_with_a_warning(warm):
    script = """
        import leaktop
        leaktop._build._shim.NEWEST = (2, 0)
        with leaktop.watch() as run:
            learn(model(torch.randn(4, 8)).sum())
        print(run.report["steps"], *run.report["warnings"])
    """
    assert re.match(r"1 torch \S+ is newer than the 2.6 to 2.16", warm.alone(warm.write(script)))


def test_free_threaded_python_is_told_that_it_is_not_supported(monkeypatch):
    monkeypatch.setattr(_shim.sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)
    with pytest.raises(_shim.SetupError, match="free-threaded Python is not supported"):
        _shim.find_torch()


def test_no_torch_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(_shim.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(_shim.SetupError, match="has no torch.*pip install"):
        _shim.find_torch()


def test_no_compiler_names_the_cure_in_a_run_and_in_doctor(run):
    environment = {**os.environ, "PATH": str(run.folder), "LEAKTOP_CACHE": str(run.folder), "CXX": ""}
    done = run.call(LEAKTOP, "run", run.write(""), env=environment)
    assert done.returncode == 1 and "Install g++" in done.stderr
    doctor = run.call(LEAKTOP, "doctor", env=environment)
    assert doctor.returncode == 1 and "Install g++" in " ".join(doctor.stdout.split())


def test_processes_that_start_at_once_compile_once(run):
    compiler = run.write(
        '#!/bin/sh\necho ran >> "$0.log"\nsleep 1\nwhile [ "$1" != -o ]; do shift; done\necho shim > "$2"\n', "", "cxx"
    )
    compiler.chmod(0o755)
    environment = {**os.environ, "LEAKTOP_CACHE": str(run.folder), "CXX": str(compiler)}
    builders = [subprocess.Popen([sys.executable, "-m", "leaktop.prepare"], env=environment) for _ in range(4)]
    assert [builder.wait() for builder in builders] == [0] * 4
    assert (run.folder / "cxx.log").read_text() == "ran\n"
    assert [shim.read_text() for shim in run.folder.glob("shims/*.so")] == ["shim\n"]


def test_a_compiler_that_fails_is_quoted_and_leaves_nothing_cached(run):
    compiler = run.write("#!/bin/sh\necho 'error: unrecognized option -std=c++20'\nexit 1\n", "", "cxx")
    compiler.chmod(0o755)
    environment = {**os.environ, "LEAKTOP_CACHE": str(run.folder), "CXX": str(compiler)}
    done = run.call(LEAKTOP, "run", run.write(""), env=environment)
    assert done.returncode == 1 and "unrecognized option" in done.stderr and "set CXX" in done.stderr
    assert list(run.folder.glob("shims/*.so")) == []
