"""The start-up hook never raises into the program, whatever finds or loads its torch."""

import subprocess
import sys
from pathlib import Path

import pytest

HOOK = Path(__file__).parents[2] / "src" / "sitecustomize.py"

# The torch here is an empty module, so that each case takes milliseconds.
PROGRAM = """
import importlib.machinery, importlib.util, runpy, sys, types
calls = []
def then():
    calls.append("torch" in sys.modules)
def finds(loader):
    def find_spec(name, path=None, target=None):
        return importlib.machinery.ModuleSpec(name, loader) if name in ("torch", "other") else None
    sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))
def make(name):
    return sys.modules.setdefault(name, types.ModuleType(name))
class Loader:
    __slots__ = ()
    create_module = exec_module = lambda *_: None
{case}
finders = list(sys.meta_path)
runpy.run_path({hook!r})["await_torch"](then)
{meanwhile}
import torch
assert (calls, sys.meta_path) == ([True], finders), calls
assert "Leaktop" not in repr([torch.__loader__, torch.__spec__])
"""

old_python = pytest.mark.skipif(sys.version_info >= (3, 12), reason="Python itself no longer accepts this")
CASES = [
    pytest.param("sys.meta_path.insert(0, types.SimpleNamespace(find_module=lambda *_: None))", "", id="an old finder"),
    pytest.param("finds(types.SimpleNamespace(load_module=make))", "", id="an old loader", marks=old_python),
    pytest.param("finds(Loader())", "", id="a loader with slots"),
    pytest.param("finds(Loader)", "importlib.util.find_spec('torch'); import other", id="a shared loader"),
    pytest.param("", "for _ in range(2): importlib.util.find_spec('torch').loader.get_source('torch')", id="a search"),
    pytest.param("def then(): calls.append(True); sys.stderr.close(); 1 / 0", "", id="a failure with no stderr"),
]


@pytest.mark.parametrize(("case", "meanwhile"), CASES)
def test_torch_is_imported_as_it_is_alone_and_then_watched_once(tmp_path, case, meanwhile):
    (tmp_path / "torch.py").touch()
    program = PROGRAM.format(case=case, meanwhile=meanwhile, hook=str(HOOK))
    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
