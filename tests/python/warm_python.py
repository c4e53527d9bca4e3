"""Imports torch once, and forks for each script that it is asked to run. Importing takes longer than most tests.

A request is a line of JSON, and the answer is the script's exit code. A watched script gets the agent that
`leaktop run` would give it, and reports by itself.
"""

import json
import multiprocessing
import os
import runpy
import sys
import traceback

import torch._dynamo  # noqa: F401 (every optimizer imports it)

from leaktop._agent import _session


def run(folder, argv, environment):
    os.chdir(folder)
    os.environ.update(environment)
    for descriptor, name in [(1, "stdout"), (2, "stderr")]:
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = argv
    # Python 3.14 would start workers afresh, and only `leaktop run` gives those the agent.
    multiprocessing.set_start_method("fork")
    if "LEAKTOP_HEADLESS" in environment:
        _session._start(embedded=False)
    failure = None
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except Exception as error:
        traceback.print_exc()
        failure = error
    _session.finish(failure)
    sys.stdout.flush()
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(failure is not None)


for request in sys.stdin:
    child = os.fork()
    if child == 0:
        run(*json.loads(request))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
