"""The rest of the job: workers, children, descriptors, threads, shared memory, and other allocators."""

import ctypes.util
import os

import pytest

# The pause gives the job's thread its readings even on a loaded machine.
TRAIN = """
import multiprocessing, subprocess, sys, time
import numpy as np
from torch.utils.data import DataLoader, Dataset

def train(batches=None, each_step=lambda step: None, steps=300):
    batches = iter(batches or (torch.ones(4, 8) for _ in range(steps)))
    for step in range(steps):
        each_step(step)
        learn(loss := model(next(batches)).square().mean())
        time.sleep(0.003)
    print(repr(loss.item()))

def epochs(loader):
    while True:
        yield from loader

class Samples(Dataset):
    length = 100_000
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        return torch.from_numpy(np.full((4096, 8), index % 7, np.float32).mean(0))

"""

KEEPING = """
    class Photos(Samples):
        def __init__(self):
            self.records = [{} for _ in range(self.length)]
        def __getitem__(self, index):
            record = self.records[index]
            record["pixels"] = np.ones((1024, 8), np.float32)
            return torch.from_numpy(record["pixels"].mean(0))
    if __name__ == "__main__":
        train(DataLoader(Photos(), batch_size=8, num_workers=1, multiprocessing_context=sys.argv[1]))
"""

CACHING = """
    import functools
    class Decoded(Samples):
        @functools.lru_cache(maxsize={limit})
        def decode(self, index):
            return np.ones((1024, 8), np.float32)
        def __getitem__(self, index):
            return torch.from_numpy(self.decode(index).mean(0))
    train(DataLoader(Decoded(), batch_size=8, num_workers=1), steps=400)
"""

HEALTHY = {
    "workers replaced each epoch": """
        Samples.length = 400
        train(epochs(DataLoader(Samples(), batch_size=8, shuffle=True, num_workers=3)))
    """,
    "persistent workers that warm up and prefetch": """
        class Lazy(Samples):
            length, table = 800, None
            def __getitem__(self, index):
                if self.table is None and index > 200:
                    self.table = np.ones(10 << 20, np.float32)
                return super().__getitem__(index), torch.ones(64 << 10)
        loader = DataLoader(Lazy(), batch_size=8, num_workers=2, persistent_workers=True, prefetch_factor=16)
        train(x for x, _ in epochs(loader))
    """,
    "workers whose samples pass through the holes of an inherited heap": """
        class Listed(Samples):
            def __init__(self):
                self.paths = [f"{index}.jpg" for index in range(self.length)]
            def __getitem__(self, index):
                return super().__getitem__(len(self.paths[index])), torch.ones(150 << 10)
        pins = [bytes(100_000) + b"x" for _ in range(2000)][::20]
        train(x for x, _ in DataLoader(Listed(), batch_size=16, num_workers=2))
    """,
    "a parent that rewrites what its worker inherited": """
        table = np.ones((300, 64 << 10), np.float32)
        train(DataLoader(Samples(), batch_size=8, num_workers=1), lambda step: table[step].fill(2))
    """,
    "children that end one by one": """
        table = np.ones(30 << 20, np.float32)
        children = [multiprocessing.Process(target=time.sleep, args=(600,), daemon=True) for _ in range(8)]
        for child in children:
            child.start()
        def each_step(step):
            if step % 40 == 39:
                children[-1].terminate()
                children.pop().join()
        train(each_step=each_step)
        children[0].terminate()
    """,
    "workers that read an inherited array and a mapped file": """
        table = np.ones((2400, 8 << 10), np.float32)
        np.save("table.npy", table)
        mapped = np.load("table.npy", mmap_mode="r")
        class Rows(Samples):
            def __getitem__(self, index):
                return torch.full((8,), float(table[index % 2400].mean() + mapped[index % 2400].mean()))
        train(DataLoader(Rows(), batch_size=8, num_workers=2))
    """,
    "a short command in each step": """
        train(each_step=lambda step: subprocess.run(["sleep", "0.004"], check=True))
    """,
    "a helper that starts up beside training": """
        helpers = []
        code = "import torch._dynamo, sys; sys.stdin.read()"
        start = lambda: helpers.append(subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE))
        train(each_step=lambda step: step == 5 and start(), steps=600)
        helpers[0].kill()
    """,
}


def write(runner, source):
    return runner.write(source, prelude=runner.PRELUDE + TRAIN)


def alarms(runner):
    """The findings about other processes at any step. A heap that is settling may be a suspect for a while."""
    said = (finding for each in runner.events("diagnosis") for finding in each["findings"])
    return [finding["evidence"] for finding in said if finding["process"] != "main"]


def note(watched, kind):
    (text,) = [note["text"] for note in watched.report["notes"] if note["kind"] == kind]
    return text


def check_kept(watched):
    finding = watched.finding
    assert (finding["kind"], finding["process"], len(watched.report["findings"])) == ("host-growth", "worker", 1)
    assert watched.blamed.startswith('record["pixels"] ='), watched.stderr
    assert finding["growth_per_step"]["bytes"] == pytest.approx(256 << 10, rel=0.25)
    assert "copy-on-write" not in finding["advice"]


def test_a_worker_that_keeps_objects_names_its_line_and_yields_the_same(warm):
    script = write(warm, KEEPING)
    watched = warm.watched(script, "fork")
    check_kept(watched)
    assert watched.stdout == warm.alone(script, "fork")
    job = watched.report["job"]
    assert [process["role"] for process in job["processes"]] == ["main", "worker"]
    assert job["bytes"] == sum(process["bytes"] for process in job["processes"])


@pytest.mark.long
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_so_does_a_worker_that_is_not_forked(run, method):
    check_kept(run.watched(write(run, KEEPING), method))


def test_a_cache_of_tensors_is_named_by_the_line_that_stores_into_it(warm):
    source = """
        class Cached(Samples):
            def __init__(self):
                self.cache = {}
            def __getitem__(self, index):
                if index not in self.cache:
                    image = torch.ones(1024, 8)
                    self.cache[index] = image
                return self.cache[index].mean(0)
        train(DataLoader(torch.utils.data.Subset(Cached(), range(9000)), batch_size=8, num_workers=2))
    """
    watched = warm.watched(write(warm, source))
    assert (watched.blamed, watched.finding["holder"]) == ("self.cache[index] = image", "self.cache"), watched.stderr


def test_pages_copied_on_write_are_told_from_objects_that_are_kept(warm):
    source = """
        class Captions(Samples):
            def __init__(self):
                self.texts = [str(index) * 800 for index in range(10_000, 40_000)]
            def __getitem__(self, index):
                text = self.texts[index]
                return torch.full((8,), float(len(text) % 3))
        train(DataLoader(Captions(), batch_size=64, num_workers=2))
    """
    watched = warm.watched(write(warm, source))
    assert (watched.blamed, watched.finding["process"]) == ("text = self.texts[index]", "worker"), watched.stderr
    assert "copy-on-write" in watched.finding["advice"] and "`self.texts`" in watched.finding["advice"]
    assert watched.finding["growth_per_step"]["bytes"] == pytest.approx(64 * 4000, rel=0.3)


def test_a_cache_with_a_limit_is_left_to_fill(warm):
    watched = warm.watched(write(warm, CACHING.format(limit=1200)), record="run.jsonl")
    assert {each["verdict"] for each in warm.events("diagnosis")} <= {"too-early", "healthy"}, watched.stderr
    assert warm.watched(write(warm, CACHING.format(limit=None))).finding["holder"] == "self.decode"


def test_growth_that_ends_with_its_workers_is_withdrawn(warm):
    source = """
        kept = []
        class Keeping(Samples):
            length = 1600
            def __getitem__(self, index):
                kept.append(np.ones((1024, 8), np.float32))
                return torch.ones(8)
        train(epochs(DataLoader(Keeping(), batch_size=8, num_workers=1)), steps=580)
    """
    watched = warm.watched(write(warm, source), record="run.jsonl")
    assert watched.report["verdict"] == "healthy", watched.stderr
    assert [each["reason"] for each in warm.events("diagnosis")[-1]["withdrawn"]] == ["its memory was given back"]
    assert "train.py:" in note(watched, "released")


def test_pools_that_pile_up_name_the_line_that_starts_them(warm):
    source = """
        pools = []
        def each_step(step):
            if step % 40 == 0:
                pools.append(multiprocessing.Pool(2))
                pools[-1].map(abs, range(8))
        train(each_step=each_step, steps=400)
        for pool in pools:
            pool.terminate()
    """
    watched = warm.watched(write(warm, source))
    assert (watched.blamed, watched.finding["process"]) == ("pools.append(multiprocessing.Pool(2))", "child")
    assert "threads" in note(watched, "threads")


def test_a_child_that_grows_is_named_by_the_line_that_started_it(warm):
    source = """
        code = "import sys\\nkept = []\\nfor line in sys.stdin: kept.append(b'x' * 200_000); print(flush=True)"
        server = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        def ask(step):
            server.stdin.write(b"\\n")
            server.stdin.flush()
            server.stdout.readline()
        train(each_step=ask)
        server.communicate()
    """
    watched = warm.watched(write(warm, source))
    assert (watched.blamed.startswith("server = "), watched.finding["process"]) == (True, "child")


def test_descriptors_and_shared_memory_get_the_time_to_their_own_limits(warm):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000))
        kept = []
        train(each_step=lambda step: kept.append(torch.ones(16 << 10).share_memory_()))
    """
    watched = warm.watched(write(warm, source))
    assert "+1 per step. It reaches its limit of 1,000 (ulimit -n) in ~" in note(watched, "descriptors")
    assert "It reaches its size of" in note(watched, "shared-memory")


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_raises_no_alarm_at_any_step(warm, name):
    watched = warm.watched(write(warm, HEALTHY[name]), record="run.jsonl")
    assert (alarms(warm), watched.report["verdict"]) == ([], "healthy"), watched.stderr
    assert not {"descriptors", "threads", "not-seen"} & {note["kind"] for note in watched.report["notes"]}


@pytest.mark.long
def test_nor_do_spawned_and_forkserver_workers(run):
    source = """
        Samples.length = 1200
        if __name__ == "__main__":
            for method in ("spawn", "forkserver"):
                train(epochs(DataLoader(Samples(), batch_size=8, num_workers=1, multiprocessing_context=method)))
    """
    watched = run.watched("--record", "run.jsonl", write(run, source))
    assert (alarms(run), watched.report["verdict"]) == ([], "healthy"), watched.stderr


@pytest.mark.long
def test_a_child_that_is_watched_itself_is_reported_once(run):
    source = """
        def leak(started):
            kept = []
            train(each_step=lambda step: (started.set(), kept.append(b"x" * 400_000)))
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            child = context.Process(target=leak, args=(started := context.Event(),))
            child.start()
            started.wait()
            train()
            child.join()
    """
    watched = run.watched("--record", "run.jsonl", write(run, source))
    assert (alarms(run), watched.report["verdict"]) == ([], "leak"), watched.stderr


def under(run, library):
    found = ctypes.util.find_library(library)
    if found is None:
        pytest.skip(f"lib{library} is not installed")
    script = write(run, "kept = []\ntrain(each_step=lambda step: kept.append(b'x' * 100_000))")
    return run.watched(script, env=os.environ | {"LD_PRELOAD": found})


@pytest.mark.parametrize("library", ["jemalloc", "tcmalloc_minimal"])
def test_the_heap_is_read_under_other_allocators(run, library):
    finding = under(run, library).finding
    assert finding["growth_per_step"]["bytes"] == pytest.approx(100_000, rel=0.25)


def test_a_heap_that_cannot_be_read_is_said_to_be_so(run):
    assert "The heap cannot be read" in note(under(run, "mimalloc"), "not-seen")
