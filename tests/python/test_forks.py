"""A fork of a watched process behaves as a fork of an unwatched one does."""

import pytest

# The child's thread has never run an operator, so its first one reads libtorch's list of callbacks.
FORKS = """
import os, signal, threading

def fork_often():
    children = []
    for _ in range(60):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            torch.ones(3)
            os._exit(0)
        children.append(child)
        trained.acquire()
    print("hung:", sum(os.waitpid(child, 0)[1] != 0 for child in children))

trained = threading.Semaphore(0)
forker = threading.Thread(target=fork_often)
learn(model(torch.ones(8)))
forker.start()
while forker.is_alive():
    loss = model(torch.ones(8))
    for _ in range(300):
        loss = loss + 1
    trained.release()
    learn(loss)
"""


@pytest.mark.parametrize("trace", ["1", ""], ids=["traced", "counted"])
def test_a_fork_from_another_thread_can_run_operators(warm, trace):
    assert warm.watched(warm.write(FORKS), LEAKTOP_TRACE=trace).stdout == "hung: 0\n"


@pytest.mark.parametrize("first", ["pass", "learn(model(torch.ones(8)))"], ids=["worker", "trainer"])
def test_a_fork_can_swap_the_tensors_that_it_has_inherited(run, first):
    script = run.write(f"""
        import multiprocessing
        torch.__future__.set_swap_module_params_on_conversion(True)
        def export():
            {first}
            print(model.double().half()[0].weight.dtype, flush=True)
        for step in range(3):
            learn(model(torch.ones(8)))
        child = multiprocessing.get_context("fork").Process(target=export)
        child.start()
        child.join()
        print(child.exitcode)
    """)
    assert run.watched(script).stdout == "torch.float16\n0\n"
