"""Whose memory is whose: private pools, a device that shares the host's memory, and shared tensors."""

import pytest

MIB = 1 << 20

TRAINS = """
import json, time

def new(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

def train_until(is_answered):
    '''NVML has a thread of its own, whose answer shows in the recording.'''
    for _ in range(1000):
        learn(model(torch.ones(8, device="cuda")))
        events = map(json.loads, open("run.jsonl").read().split("\\n")[:-1])
        if any(is_answered(event["devices"][0]) for event in events if "devices" in event):
            return
        time.sleep(0.03)

model.cuda()
"""
IN_MEMPOOL = "pool = torch.cuda.MemPool()\nwith torch.cuda.use_mem_pool(pool): kept = new(240)\n"
IN_GRAPH = "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): new(240).zero_()\n"


def watch(warm_gpu, source, **options):
    script = warm_gpu.write(source, prelude=warm_gpu.PRELUDE + TRAINS)
    return warm_gpu.watched(script, record="run.jsonl", **{"STAND_IN_GPU_MIB": "512"} | options)


@pytest.mark.parametrize("pool", [IN_MEMPOOL, IN_GRAPH])
def test_the_room_leaves_out_a_private_pool_once_whether_it_is_full_or_empty(warm_gpu, pool):
    watch(warm_gpu, pool + "new(200)\ntrain_until(lambda device: device['total'])")
    device = warm_gpu.events("sample")[-1]["devices"][0]
    assert device["room"] == pytest.approx((512 - 240) * MIB, abs=8 * MIB)


def test_what_is_free_in_a_private_pool_is_no_fragmentation(warm_gpu):
    oom = watch(warm_gpu, IN_GRAPH + "new(300)", code=1).report["oom"]
    assert oom["cause"] == "private-pools" and "share one pool" in oom["advice"]


def test_a_device_without_memory_figures_has_the_hosts_room(warm_gpu):
    source = "train_until(lambda device: device.get('room', 1 << 43) < 1 << 43)"
    watch(warm_gpu, source, STAND_IN_GPU_MIB=str(1 << 24), STAND_IN_NVML_SHARES_HOST="1")
    sample = warm_gpu.events("sample")[-1]
    assert sample["devices"][0]["room"] == pytest.approx(sample["host_free"], rel=0.5)


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_shared_tensors_are_known_under_either_strategy(warm, strategy):
    source = f"""
        torch.multiprocessing.set_sharing_strategy({strategy!r})
        batch, = torch.utils.data.DataLoader([torch.ones(1 << 18)], num_workers=1)
        rows = batch.view(-1, 8)
        for _ in range(3):
            learn(model(rows[:2]).sum())
    """
    assert warm.watched(warm.write(source)).report["last"]["devices"][0]["shared"] == MIB
