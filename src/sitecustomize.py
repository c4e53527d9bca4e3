"""Waits for the program to import torch and attaches then, so the program itself runs as it always does.

Under `leaktop run`, Python comes to this file in two ways. Its folder is on PYTHONPATH, which reaches a Python that has
no leaktop package too. And the package installs it as `_leaktop_startup`, which `leaktop.pth` calls whatever has become
of PYTHONPATH. Any Python that the command starts may read this file, so it keeps to plain, old syntax.

It is imported before pytest is, which would warn of that without this word: PYTEST_DONT_REWRITE.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys


def _say(text: str) -> None:
    """The program may have closed or removed its stderr."""
    with contextlib.suppress(Exception):
        sys.stderr.write(f"leaktop: {text}\n")


def _attach() -> None:
    if importlib.util.find_spec("leaktop") is None:
        _say(
            f"{sys.executable} has no leaktop package, so it runs unwatched. "
            f"In a leaktop checkout, run: {sys.executable} -m pip install ."
        )
        return
    # The agent cannot even be imported beside a torch that is too old.
    importlib.import_module("leaktop._build._shim").find_torch()
    importlib.import_module("leaktop._agent._session").attach_to_program()


def _others() -> "list[object]":
    """By name, since this file may have been loaded twice."""
    return [finder for finder in sys.meta_path if type(finder).__name__ != _LeaktopFinder.__name__]


class _LeaktopFinder:
    """Finds torch as Python would, and calls `then` once its import has finished."""

    def __init__(self, then: object) -> None:
        self._then = then
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            # Python's own search knows which kinds of finder this release of Python accepts.
            spec = importlib.util.find_spec(name)
            if spec is not None and spec.loader is not None and not isinstance(spec.loader, _LeaktopLoader):
                spec.loader = _LeaktopLoader(spec, self._then)  # type: ignore[assignment]
            return spec
        except Exception:
            # Python goes on to the other finders, and the program gets from them what it would get alone.
            return None
        finally:
            self._is_searching = False


class _LeaktopLoader:
    """Stands in for torch's loader until it is used. That loader may be shared or immutable, so it is left alone."""

    def __init__(self, spec: "importlib.machinery.ModuleSpec", then: object) -> None:
        self._spec, self._loader, self._then = spec, spec.loader, then

    def __getattr__(self, name: str) -> object:
        # A copy that is being made has no attributes yet.
        found = getattr(vars(self).get("_loader"), name)
        # An old loader has only the second of these.
        return functools.partial(self._load, found) if name in ("exec_module", "load_module") else found

    def _load(self, load: object, *args: object, **kwargs: object) -> object:
        with contextlib.suppress(Exception):
            self._withdraw(*args)
        result = load(*args, **kwargs)  # type: ignore[operator]
        try:
            self._then()  # type: ignore[operator]
        except Exception as error:
            _say(f"{error}\nleaktop: the program runs unwatched.")
        return result

    def _withdraw(self, module: object = None) -> None:
        sys.meta_path[:] = _others()  # type: ignore[assignment]
        for owner, name in ((self._spec, "loader"), (module, "__loader__")):
            if getattr(owner, name, None) is self:
                setattr(owner, name, self._loader)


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
