"""Notebooks, through a real kernel."""

import json
import textwrap

import nbformat
import pytest
from conftest import PRELUDE
from nbclient import NotebookClient

LOOP = """
    for _step in range(100):
        learn(model(torch.randn(4, 8)).square().mean())
        losses.append(model(torch.randn(4, 8)).square().mean())
"""

CELLS = {
    "load": "%load_ext leaktop",
    "setup": PRELUDE + "import leaktop, time, weakref; losses = []",
    "leak": f"def train():{LOOP}train()",
    "fix": "leaktop.fix('detach')\ntrain()\nprint(sum(loss.grad_fn is not None for loss in losses[:-1]))",
    "off": "%leaktop fix off\ntrain()\nprint(losses[-2].grad_fn is not None)",
    "on again": "%leaktop fix\ntrain()\nprint(losses[-2].grad_fn is not None)",
    "report": "%leaktop",
    "wrong": "%leaktop fix melt",
    "magic": """
        %%leaktop result
        for _step in range(100):
            learn(model(torch.randn(4, 8)).square().mean())
            time.sleep(0.03)
        6 * 7
    """,
    "result": "print(result.verdict, result.report['steps'])",
    "block": "with leaktop.watch() as run:" + LOOP + "run",
    "raises": "%%leaktop failed\n1 / 0",
    "failure": "print(failed.report['ended'])",
    "named": "big = torch.ones(2**20); big",
    "unnamed": "torch.ones(2**21)",
    "traceback": """
        def attempt():
            global seen
            activations = torch.ones(2**22)
            seen = weakref.ref(activations), weakref.ref(_)
            raise RuntimeError("no room")
        attempt()
    """,
    "free": "%leaktop free\nprint([each() is None for each in seen])",
    "unload": "%unload_ext leaktop\nprint(leaktop._state.session)",
}


class Client(NotebookClient):
    frames = 0

    def process_message(self, message, cell, index):
        self.frames += message["msg_type"] == "update_display_data" and index == list(CELLS).index("magic")
        return super().process_message(message, cell, index)


def execute(cells):
    sources = [textwrap.dedent(source).strip() for source in cells.values()]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = Client(notebook, timeout=600, allow_errors=True)
    client.execute()
    return client, {name: cell.outputs for name, cell in zip(cells, notebook.cells, strict=True)}


def text(outputs, kind="text/plain"):
    return "".join(each.get("text") or each.get("evalue") or each.get("data", {}).get(kind, "") for each in outputs)


def test_a_notebook_from_loading_to_unloading():
    client, shown = execute(CELLS)
    assert [name for name in CELLS if any(each.output_type == "error" for each in shown[name])] == [
        "raises",
        "traceback",
    ]
    assert (shown["load"], shown["setup"]) == ([], [])

    assert "Cell In[3]:4 | losses.append(model(" in text(shown["leak"]) and "holder: losses" in text(shown["leak"])
    assert "Cell In[3]:4" in text(shown["leak"], "text/html") and "<svg" in text(shown["leak"], "text/html")
    assert "fixes tried" in text(shown["report"]) and "no fix called" in text(shown["wrong"])
    printed = {name: text(each for each in shown[name] if each.get("name") == "stdout").split() for name in CELLS}
    assert [printed[name][-1] for name in ("fix", "off", "on again")] == ["0", "True", "False"]

    assert "42" in text(shown["magic"]) and text(shown["magic"]).count("HEALTHY") == 1 and client.frames
    assert (printed["result"], printed["failure"]) == (["healthy", "100"], ["failed"])
    assert text(shown["block"]).count("holder: losses") == text(shown["block"], "text/html").count("Held by") == 1

    assert "kept alive" not in text(shown["named"])
    assert "8 MiB of tensors is kept alive only by Out[15] (also _)" in text(shown["unnamed"])
    assert "16 MiB of tensors is kept alive only by the last traceback" in text(shown["traceback"])
    assert (printed["free"], printed["unload"]) == (["[True,", "True]"], ["None"])


def test_the_cells_of_ipython_7_have_their_numbers_and_source(warm):
    """That release has no `_filename_map`. This stands in for what it keeps instead."""
    source = """
        import linecache, sys
        from types import SimpleNamespace as Fields

        cell = "kept, meant = [], []\\nfor _ in range(100):\\n learn(model(torch.ones(8)))\\n"
        cell += " kept.append(torch.ones(9999))\\n meant.append(torch.ones(9999))  # leaktop: " + "ignore\\n"
        file, history = "/ipykernel_1/2.py", Fields(input_hist_parsed=["", "import torch", cell.rstrip()])
        shell = Fields(compile=Fields(), history_manager=history, user_ns=globals(), user_ns_hidden={})
        sys.modules["IPython.core.interactiveshell"] = Fields(InteractiveShell=Fields(_instance=shell))
        linecache.cache[file] = len(cell), None, cell.splitlines(True), file
        linecache._ipython_cache = {file: linecache.cache[file]}
        exec(compile(cell, file, "exec"))
    """
    (finding,) = warm.watched(warm.write(source)).report["findings"]
    assert finding["source"][0] == {"file": "Cell In[2]", "line": 4, "text": "kept.append(torch.ones(9999))"}


@pytest.mark.long
def test_results_that_pile_up_cell_by_cell_are_held_by_out():
    step = "def step():\n    learn(model(torch.randn(4, 8)).sum())\n    return model(torch.randn(4, 8)).sum()"
    cells = {"load": "%load_ext leaktop", "setup": PRELUDE + step} | {str(number): "step()" for number in range(70)}
    assert "holder: Out (the results of earlier cells)" in text(execute(cells | {"report": "%leaktop"})[1]["report"])


@pytest.mark.long
def test_under_the_command_the_cell_has_its_picture_and_the_command_its_report(run):
    cells = [CELLS[name] for name in ("setup", "load", "leak")]
    code = f"""
        import json, nbformat, nbclient, textwrap
        cells = [nbformat.v4.new_code_cell(textwrap.dedent(source).strip()) for source in {cells!r}]
        print(json.dumps(nbclient.execute(nbformat.v4.new_notebook(cells=cells)).cells[-1].outputs))
    """
    watched = run.watched(run.write(code, prelude=""))
    assert watched.finding["source"][0]["file"] == "Cell In[3]"
    assert "holder: losses" in text(json.loads(watched.stdout))
