"""Each feature is healthy and unchanged when watched, and a leak planted beside it is found on its line."""

import pytest

LOOP = """
import sys

def main():
    kept = []
{setup}
    for step in range(100):
{step}
        learn(loss)
        if sys.argv[1:]:
            kept.append(loss * 2)
    print(repr(loss.item()), {shown})

if __name__ == "__main__":
    main()
"""

PLAIN = "loss = model(torch.randn(4, 8)).square().mean()"
LOADER = """
data = torch.utils.data.TensorDataset(torch.randn(400, 8))
batches = iter(torch.utils.data.DataLoader(data, 4, num_workers=2, multiprocessing_context={!r}, collate_fn=collate))
"""
COLLATE = """
def collate(rows, transform=nn.Tanh()):
    return transform(torch.stack([row[0] for row in rows]))
"""

FEATURES = {
    "forked workers": (LOADER.format("fork"), "loss = model(next(batches)).square().mean()", "0"),
    "spawned workers": (LOADER.format("spawn"), "loss = model(next(batches)).square().mean()", "0"),
    "autocast": ("", f"with torch.autocast('cpu'):\n    {PLAIN}", "loss.dtype"),
    "checkpointing": (
        "from torch.utils.checkpoint import checkpoint",
        "x = torch.randn(4, 8, requires_grad=True)\n"
        "loss = checkpoint(model, x, use_reentrant=False).mean() + checkpoint(model, x, use_reentrant=True).mean()",
        "0",
    ),
    "profiler": (
        "profile = torch.profiler.profile()",
        f"if step == 10: profile.start()\nif step == 15: profile.stop()\n{PLAIN}",
        "sorted((event.key, event.count) for event in profile.key_averages())",
    ),
    "swap_tensors": (
        "first, second = torch.zeros(3), torch.ones(5)\ntorch.__future__.set_swap_module_params_on_conversion(True)",
        f"torch.utils.swap_tensors(first, second)\nif step == 0: model.float()\n{PLAIN}",
        "first",
    ),
    "sparse and meta": (
        "table = nn.Embedding(50, 8, sparse=True)\noptimizer.add_param_group({'params': table.parameters()})",
        "huge = torch.empty(1 << 40, device='meta') + 1\n"
        "mixed = torch.eye(4).to_sparse_csr() @ table(torch.randint(50, (4,)))\nloss = model(mixed).square().mean()",
        "table.weight.grad.layout",
    ),
}


def indented(text, depth):
    return "\n".join(" " * depth + line for line in text.strip().splitlines())


@pytest.mark.parametrize("name", FEATURES)
def test_feature(run, warm, name):
    # Whether workers are watched is decided by how the command starts a program.
    run = run if "workers" in name else warm
    setup, step, shown = FEATURES[name]
    script = run.write(COLLATE + LOOP.format(setup=indented(setup, 4), step=indented(step, 8), shown=shown))
    leaking = run.check_both_ways(script, "graph-retained", "kept.append")
    assert leaking.report["steps"] == 100
    assert leaking.report["last"]["bytes"] < 1 << 20
    assert "ranks" not in leaking.finding


def test_function_transforms_are_unchanged(warm):
    script = warm.write("""
        from torch.func import functional_call, grad, vmap
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        for step in range(100):
            each = vmap(grad(lambda w, x: functional_call(model, w, x).sum()), (None, 0))(weights, torch.randn(4, 8))
            weights = {name: weight - 0.001 * each[name].mean(0) for name, weight in weights.items()}
        print(weights["2.bias"].item())
    """)
    watched = warm.watched(script)
    assert (watched.stdout, watched.report["findings"]) == (warm.alone(script), [])
