"""The IPython extension. It imports torch only once the notebook has."""

import importlib
import re
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from leaktop import _api
from leaktop._build import _shim
from leaktop._notebook._picture import show
from leaktop._run import Run

if TYPE_CHECKING:
    from leaktop._notebook._kernel import Notebook
    from leaktop._notebook._results import KeptResults

_CELL_MAGIC = re.compile(r"\s*%%leaktop(?:[ \t]+([^\W\d]\w*))?[ \t]*(?:\n|$)")
_USAGE = "write %leaktop, %leaktop fix [PLAN], %leaktop fix off or %leaktop free"

_loaded = ExitStack()


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._notebook: Notebook | None = None
        self._kept_results: KeptResults | None = None
        # The variable that is to get the run of the `%%leaktop` cell under way, or "" for none.
        self._block: str | None = None
        self._is_loaded = True

    def start(self) -> None:
        """It may run at the end of the notebook's `import torch`, which must not fail for it."""
        if not self._is_loaded or self._notebook is not None:
            return
        try:
            from leaktop._notebook import _kernel, _results

            _kernel.current().watch_kernel()
        except Exception as error:
            print(f"leaktop: {error}\nleaktop: the notebook runs unwatched.", file=sys.stderr)
            return
        self._notebook, self._kept_results = _kernel.current(), _results.KeptResults(self._shell)

    def stop(self) -> None:
        self._is_loaded = False
        if self._notebook is not None:
            self._notebook.leave_kernel()

    def pre_run_cell(self, cell: Any) -> None:
        if magic := _CELL_MAGIC.match(cell.raw_cell):
            self.start()
        if self._notebook is not None and magic:
            self._notebook.begin_block()
            self._block = magic[1] or ""
        elif self._notebook is not None:
            self._notebook.begin_cell()

    def post_run_cell(self, result: Any) -> None:
        if self._notebook is None or self._kept_results is None:
            return
        block, self._block = self._block, None
        if block is not None:
            run = Run()
            self._notebook.end_block(run, result and (result.error_before_exec or result.error_in_exec))
            self._shell.user_ns.update({block: run} if block else {})
        self._notebook.end_cell()
        for line in self._kept_results.news() or ():
            print(f"leaktop: {line}", file=sys.stderr)

    def line_magic(self, line: str) -> None:
        """`%leaktop` shows the report so far. `%leaktop fix [PLAN]` and `%leaktop fix off` switch fixes.

        `%leaktop free` lets go of what `Out`, `_` and the last traceback hold.
        """
        if self._notebook is None or self._kept_results is None:
            raise UsageError("leaktop starts watching when the notebook imports torch")
        match line.split(maxsplit=1):
            case []:
                show(*self._notebook.report() or ("leaktop is not watching",))
                for text in self._kept_results.describe():
                    print(f"leaktop: {text}")
            case ["fix", *plan]:
                try:
                    _api.fix(*plan)
                except ValueError as error:
                    raise UsageError(str(error)) from None
                print("leaktop: that takes effect as training goes on")
            case ["free"]:
                self._kept_results.free()
            case _:
                raise UsageError(_USAGE)

    def cell_magic(self, line: str, cell: str) -> None:
        """`%%leaktop [NAME]` watches this cell by itself, and puts the result into the variable NAME."""
        raise UsageError("write %%leaktop as the cell's first line, with at most a variable's name after it")


def _as_plain_cell(lines: list[str]) -> list[str]:
    """So a `%%leaktop` cell runs as any other, with its line numbers, its result and its traceback."""
    return [f"# {lines[0]}", *lines[1:]] if lines and _CELL_MAGIC.match(lines[0]) else lines


def load(shell: Any) -> None:
    try:
        _shim.build(_shim.find_torch())
    except _shim.SetupError as error:
        raise UsageError(f"leaktop: {error}") from None
    extension = _Extension(shell)
    _loaded.callback(extension.stop)
    for event in ("pre_run_cell", "post_run_cell"):
        shell.events.register(event, getattr(extension, event))
        _loaded.callback(shell.events.unregister, event, getattr(extension, event))
    shell.input_transformers_cleanup.append(_as_plain_cell)
    _loaded.callback(shell.input_transformers_cleanup.remove, _as_plain_cell)
    for kind, magic in (("line", extension.line_magic), ("cell", extension.cell_magic)):
        shell.register_magic_function(magic, kind, "leaktop")
        _loaded.callback(shell.magics_manager.magics[kind].pop, "leaktop")
    if "torch" in sys.modules:
        extension.start()
    else:
        importlib.import_module("_leaktop_startup").await_torch(extension.start)


def unload() -> None:
    _loaded.close()
