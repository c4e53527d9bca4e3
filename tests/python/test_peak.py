"""What is alive at the peak of a step, and who owns each byte."""

import pytest

MIB = 1 << 20

NESTED = """
    import sys
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            block = lambda width: nn.Sequential(nn.Linear(64, width), nn.Tanh(), nn.Linear(width, 64))
            self.encoder = nn.ModuleDict({"layers": nn.ModuleList(map(block, (64, 64, 64, 4096)))})
        def forward(self, x):
            for layer in self.encoder.layers:
                x = layer(x)
            return x
    model = Model().to(sys.argv[1])
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(12):
        learn(model(torch.ones(2048 if step == 7 else 16, 64, device=sys.argv[1])).sum())
    print(sum(parameter.nbytes for parameter in model.parameters()))
    print(torch.cuda.memory_stats()["requested_bytes.all.peak"] if sys.argv[1] == "cuda" else 0)
"""


@pytest.mark.parametrize(("runner", "device"), [("warm", "cpu"), ("warm_gpu", "cuda")])
def test_the_peak_is_split_by_role_module_and_tensor(request, runner, device):
    runner = request.getfixturevalue(runner)
    watched = runner.watched(runner.write(NESTED), device, record="run.jsonl")
    peak, (weights, allocators_peak) = watched.report["peak"], map(int, watched.stdout.split())
    roles = peak["roles"]
    assert (peak["step"], sum(roles.values()), roles["parameters"]) == (8, peak["bytes"], weights)
    assert roles["optimizer"] == pytest.approx(2 * weights, rel=0.01)
    # Backward through the wide tanh has its result, the gradient of that, and the gradient of its input.
    assert roles["activations"] > 32 * MIB and 96 * MIB < peak["bytes"]
    assert peak["bytes"] == pytest.approx(allocators_peak or 105 * MIB, rel=0.02)
    assert next(module["name"] for module in peak["modules"] if module["name"][-1].isdigit()) == "encoder.layers.3"
    assert peak["tensors"][0]["shape"] == "float32[2048, 4096]"
    peaks = [sample["devices"][0]["peak"] for sample in runner.events("sample")]
    assert peaks[7] > 96 * MIB > 1.5 * max(peaks[8:])


def test_the_programs_own_statistics_stay_as_they_are(warm_gpu):
    script = warm_gpu.write("""
        model.cuda()
        for step in range(20):
            learn(model(torch.ones(1 << 16 if step == 3 else 4, 8).cuda()).sum())
            print(torch.cuda.max_memory_allocated(), torch.cuda.memory_stats()["allocation.all.allocated"])
            if step == 10:
                torch.cuda.reset_peak_memory_stats()
    """)
    watched = warm_gpu.watched(script)
    assert watched.stdout == warm_gpu.alone(script)
    assert watched.report["peak"]["step"] == 4


def test_a_block_gives_its_peak_for_a_test(warm):
    script = warm.write("""
        import leaktop
        with leaktop.watch() as run:
            for step in range(3):
                torch.empty(step << 22, dtype=torch.uint8)
                leaktop.step()
        print(run.peak["bytes"])
    """)
    assert int(warm.alone(script)) == 8 * MIB


def test_a_wrapper_subclass_counts_its_inner_tensors(warm):
    script = warm.write("""
        from torch.testing._internal.two_tensor import TwoTensor
        pair, kept = TwoTensor(torch.ones(1024), torch.ones(1024)), []
        for step in range(100):
            learn(model(torch.ones(8)))
            kept.append(pair * 2)
    """)
    finding = warm.watched(script).finding
    assert finding["holder"] == "kept" and 8192 <= finding["growth_per_step"]["bytes"] < 12_000


def test_a_storage_that_is_resized_to_nothing_counts_as_nothing(warm):
    script = warm.write("""
        layers = [torch.ones(1 << 18) for _ in range(16)]
        for step in range(10):
            for layer in layers:
                layer.untyped_storage().resize_(1 << 20)
                layer.fill_(1).sum()
                layer.untyped_storage().resize_(0)
            learn(model(torch.ones(8)))
    """)
    warm.watched(script, record="run.jsonl")
    last = warm.events("sample")[-1]
    assert last["bytes"] < 10_000 and last["devices"][0]["peak"] < 2 * MIB


@pytest.mark.parametrize(("method", "kind"), [("pin_memory", "pinned"), ("share_memory_", "shared")])
def test_pinned_and_shared_memory_are_shown_as_such(warm_gpu, method, kind):
    script = warm_gpu.write(f"""
        model.cuda()
        staged = []
        for step in range(100):
            learn(model(torch.ones(8).cuda()))
            staged.append(torch.ones(1 << 14).{method}())
    """)
    watched = warm_gpu.watched(script)
    assert [finding["holder"] for finding in watched.report["findings"]] == ["staged"]
    assert f"on cpu, {kind}" in watched.finding["evidence"][0]
    assert watched.report["last"]["devices"][-1][kind] > 0


def test_a_loop_that_only_replays_a_graph_has_steps(warm_gpu):
    script = warm_gpu.write("""
        def train():
            model.cuda()
            batch, graph, copies = torch.ones(4, 8).cuda(), torch.cuda.CUDAGraph(), []
            with torch.cuda.graph(graph):
                learn(model(batch).sum())
            for step in range(100):
                graph.replay()
                copies.append(batch.clone())
            return len(torch.stack(copies))
        train()
    """)
    watched = warm_gpu.watched(script)
    assert (watched.report["steps"], watched.finding["holder"]) == (101, "copies in train()")


@pytest.mark.parametrize("grower", ["library", "other process"])
def test_growth_outside_the_allocator_is_a_finding_only_if_it_is_ours(warm_gpu, grower):
    script = warm_gpu.write("""
        import ctypes, os, sys, time
        model.cuda()
        for step in range(200):
            learn(model(torch.ones(step * 100 + 1, 8).cuda()).sum())
            if sys.argv[1] == "library":
                ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(2 << 20))
            else:
                os.truncate("other", step << 21)
            time.sleep(0.01)
    """)
    (warm_gpu.folder / "other").touch()
    settings = {"STAND_IN_GPU_MIB": "4096", "STAND_IN_OTHER_PROCESS": "other"}
    findings = warm_gpu.watched(script, grower, record="run.jsonl", **settings).report["findings"]
    found = [(finding["kind"], finding["growth_per_step"]["bytes"]) for finding in findings]
    assert found == ([("device-growth", pytest.approx(2 * MIB, rel=0.3))] if grower == "library" else [])
    devices = [sample["devices"][0] for sample in warm_gpu.events("sample")]
    assert all(device["reserved"] <= device["used"] for device in devices if device.get("used"))


def test_resident_memory_falls_after_detach(warm):
    script = warm.write("""
        total = 0
        for step in range(100):
            learn(model(torch.ones(8)))
            for _ in range(20):
                total = total + model(torch.ones(512, 8)).mean()
    """)
    warm.watched(script, fix="detach:train.py:20@80", record="run.jsonl")
    resident = [sample["rss"] for sample in warm.events("sample")]
    assert resident[78] - resident[5] > 80 * MIB > 2 * (resident[90] - resident[5])
