"""Python imports this at start-up under `leaktop run`, which puts its folder on PYTHONPATH.

It waits for the program to import torch and attaches then, so the program itself runs as it always
does. Any Python that the command starts may read this file, so it keeps to plain, old syntax.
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


class _TorchFinder:
    """Finds torch as Python would, and attaches once its import has finished."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _TorchFinder))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        load = loader.exec_module

        def load_and_attach(module: object) -> None:
            del loader.exec_module
            sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _TorchFinder)]
            load(module)  # type: ignore[arg-type]
            _attach()

        loader.exec_module = load_and_attach  # type: ignore[method-assign]
        return spec


def _step_aside() -> None:
    """Leaves the import path as it was, and runs the sitecustomize that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = ours
    else:
        importlib.import_module(__name__)


sys.meta_path.insert(0, _TorchFinder())  # type: ignore[arg-type]
_step_aside()
