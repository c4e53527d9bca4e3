"""The code that `leaktop attach` has a job run, on a new thread. The job may have no leaktop package, so this loads it.

It is sent as text, with a call of `arrive` added. Nothing in it may raise, since the job would print that.
"""

import importlib.util
import os
import sys
import time
import traceback


def arrive(package: str, answer: str, deadline: float, shim: str, request: tuple[str, str]) -> None:
    def reply(refusal: str) -> None:
        try:
            with open(f"{answer}.draft", "w", encoding="utf-8", errors="replace") as draft:
                draft.write(refusal)
            os.rename(f"{answer}.draft", answer)
        except OSError:
            pass

    # A job that was stuck may come to this long after the command has given up.
    if time.time() > deadline:
        return
    try:
        loaded = getattr(sys.modules.get("leaktop"), "__file__", None)
        if loaded is None:
            spec = importlib.util.spec_from_file_location("leaktop", os.path.join(package, "__init__.py"))
            assert spec is not None and spec.loader is not None
            sys.modules["leaktop"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["leaktop"])
        elif not os.path.samefile(os.path.dirname(loaded), package):
            return reply(f"has imported another leaktop, {loaded}; attach with the command of that installation")
        importlib.import_module("leaktop._attach._watcher").visit(shim, request, reply)
    except BaseException as error:
        reply(f"could not start leaktop, and goes on without it: {_describe(error, package)}")


def _describe(error: BaseException, package: str) -> str:
    """This may go into a report. The job's import and audit hooks can raise too, and their text may be secret."""
    file, line = "", 0
    for frame, number in traceback.walk_tb(error.__traceback__):
        file, line = frame.f_code.co_filename, number
    text = f": {error}" if file.startswith(os.path.join(package, "")) else ""
    return f"{type(error).__name__} at {os.path.basename(file)}:{line}{text}"
