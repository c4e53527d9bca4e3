"""Leaks in every way that leaktop searches for, beside threads that do what a search could trip over: busy.py STEPS

It prints what went wrong for any of them, which is nothing when it runs alone. A run has only a few searches, so with
a further argument it also calls leaktop's walks itself, again and again.
"""

import ctypes
import faulthandler
import gc
import lzma
import mmap
import os
import sys
import threading
import time

import numpy
import torch
from torch import nn

BLOB = lzma.compress(bytes(range(256)) * 40, preset=0)

faulthandler.enable()
torch.set_num_threads(1)
torch.manual_seed(0)
lock, stop, faults = threading.RLock(), threading.Event(), set()


def trainer():
    model = nn.Linear(8, 1)
    return model, torch.optim.Adam(model.parameters())


def learn(model, optimizer):
    loss = model(torch.ones(4, 8)).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


class Handle:
    """Garbage whose finalizer needs the lock that a second trainer holds around its steps."""

    def __init__(self):
        self.me = self

    def __del__(self):
        with lock:
            pass


def fill_a_tuple():
    # It has empty places while the generator waits.
    tuple(time.sleep(0.0002) or [index] for index in range(12))


def fill_an_array():
    numpy.frompyfunc(lambda index: time.sleep(0.0002) or [index], 1, 1)(numpy.arange(12))


def decompress():
    lzma.decompress(BLOB)


def clear_gradients():
    for parameter in parameters:
        parameter.grad = torch.zeros(64)
    for parameter in parameters:
        setattr(parameter, "grad", None)  # noqa: B010


def close_a_mapping():
    # Closing fails if anybody else still has the view.
    with mmap.mmap(-1, 4096) as mapping:
        view = memoryview(mapping)
        time.sleep(0.001)
        del view


def train_under_the_lock():
    with lock:
        learn(*critic)


def fork():
    if (child := os.fork()) == 0:
        torch.ones(1) + 1
        os._exit(0 if gc.isenabled() else 1)
    watchdog = threading.Timer(60, os.kill, (child, 9))
    watchdog.start()
    status = os.waitpid(child, 0)[1]
    watchdog.cancel()
    if status:
        faults.add(f"a fork ended with status {status}")
    time.sleep(0.05)


def start_threads():
    thread = threading.Thread(target=dict)
    thread.start()
    thread.join()


def walk():
    from leaktop import _native

    trace = _native.WorkerTrace([], True)
    for is_last in (False, True):
        time.sleep(0.01)
        trace.advance(is_last)
    trace.finish()
    _native.tensors_behind([[parameters], [losses]], None)
    _native.instances_of(torch.optim.Optimizer)


def repeat(work):
    while not stop.wait(0.0005):
        try:
            work()
        except Exception as error:
            faults.add(f"{work.__name__}: {error!r}")


parameters = nn.ParameterList(torch.zeros(64) for _ in range(20))
their_optimizer = torch.optim.SGD(parameters, lr=0.1)
(model, optimizer), critic = trainer(), trainer()
learn(model, optimizer)
works = [fill_a_tuple, fill_an_array, decompress, decompress, clear_gradients, close_a_mapping, start_threads]
# AddressSanitizer's own allocator can hang in the child of a process that has threads.
works += [] if "ASAN_OPTIONS" in os.environ else [fork]
threads = [threading.Thread(target=repeat, args=(work,)) for work in [*works, train_under_the_lock]]
for thread in threads:
    thread.start()

losses, log, malloc = [], [], ctypes.CDLL(None).malloc
for step in range(int(sys.argv[1])):
    faulthandler.dump_traceback_later(120, exit=True)
    learn(model, optimizer)
    losses.append(model(torch.ones(4 + step, 8)).sum())
    log.append(bytes(100_000))
    malloc(400_000)
    Handle()
    time.sleep(0.002)
    if sys.argv[2:] and step % 4 == 0:
        walk()
stop.set()
for thread in threads:
    thread.join()
faulthandler.cancel_dump_traceback_later()
print(sorted(faults), model.weight.sum().item())
