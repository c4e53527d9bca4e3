"""Waits for the program to import torch and attaches then, so the program itself runs as it always does.

Under `leaktop run`, Python comes to this file in two ways. Its folder is on PYTHONPATH, which reaches a Python that has
no leaktop package too. And the package installs it as `_leaktop_startup`, which `leaktop.pth` calls whatever has become
of PYTHONPATH. Any Python that the command starts may read this file, so it keeps to plain, old syntax.
"""

import importlib
import importlib.util
import os
import sys


def _attach() -> None:
    if importlib.util.find_spec("leaktop") is None:
        sys.stderr.write(
            f"leaktop: {sys.executable} has no leaktop package, so it runs unwatched. "
            f"In a leaktop checkout, run: {sys.executable} -m pip install .\n"
        )
        return
    try:
        # The agent cannot even be imported beside a torch that is too old.
        importlib.import_module("leaktop._shim").find_torch()
        importlib.import_module("leaktop._agent").attach_to_program()
    except Exception as error:
        sys.stderr.write(f"leaktop: {error}\nleaktop: the program runs unwatched.\n")


def _others() -> "list[object]":
    """By name, since this file may have been loaded twice."""
    return [finder for finder in sys.meta_path if type(finder).__name__ != _LeaktopFinder.__name__]


class _LeaktopFinder:
    """Finds torch as Python would, and calls `then` once its import has finished."""

    def __init__(self, then: object) -> None:
        self._then = then

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch":
            return None
        specs = (finder.find_spec(name, None) for finder in _others())  # type: ignore[attr-defined]
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        load = loader.exec_module

        def load_and_go_on(module: object) -> None:
            del loader.exec_module
            sys.meta_path[:] = _others()  # type: ignore[assignment]
            load(module)
            self._then()  # type: ignore[operator]

        loader.exec_module = load_and_go_on
        return spec


def await_torch(then: object = _attach) -> None:
    """A later call takes the place of an earlier one."""
    sys.meta_path[:] = [_LeaktopFinder(then), *_others()]  # type: ignore[list-item]


def _step_aside() -> None:
    """Leaves the import path as it was, and runs the sitecustomize that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = ours
    else:
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    await_torch()
    _step_aside()
