"""Watching raises the peak of resident memory by no more than 5% and 32 MiB, with glibc's default settings."""

import pytest

# The loops keep nothing, and allocate 400 MiB or more in tensors of the given size, within one step.
LOOPS = """
import sys
import leaktop
from torch.func import functional_call, grad, vmap

kind, rows = sys.argv[1], int(sys.argv[2]) // 4
model = nn.Sequential(nn.Linear(8, 1024), nn.ReLU(), nn.LayerNorm(1024), nn.Linear(1024, 4))
optimizer = torch.optim.Adam(model.parameters())
loss_of = lambda rows: model(torch.randn(rows, 8)).square().mean()
weights = {name: weight.detach() for name, weight in model.named_parameters()}
per_sample = vmap(grad(lambda weights, x: functional_call(model, weights, (x,)).sum()), in_dims=(None, 0))
one_pass = {
    "validation": torch.no_grad()(lambda: loss_of(rows).item()),
    "validation with graphs": lambda: loss_of(rows).item(),
    "accumulation": lambda: loss_of(rows).backward(),
    "per-sample gradients": lambda: per_sample(weights, torch.randn(rows // 8, 8)),
}[kind]
for step in range(6):
    learn(loss_of(16))
    leaktop.step()
for _ in range(40_000 // rows):
    one_pass()
with open("/proc/self/status") as status:
    print(next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM")))
"""


@pytest.mark.parametrize(
    "kib", [2048, *(pytest.param(kib, marks=pytest.mark.long) for kib in (128, 500, 1024, 4096, 6000))]
)
@pytest.mark.parametrize("kind", ["validation", "validation with graphs", "accumulation", "per-sample gradients"])
def test_a_long_step_takes_the_resident_memory_that_it_takes_alone(run, kind, kib):
    # These are whole processes. A fork starts without the pages of torch's libraries, so its RSS is far too low, and
    # the symbol tables that the loader has read already would be charged to leaktop.
    command = run.write(LOOPS), kind, kib
    alone, watched = int(run.alone(*command)), int(run.watched(*command).stdout)
    assert watched <= alone * 1.05 + 32


def test_the_peak_has_its_roles_although_the_dead_are_released_within_the_step(warm):
    script = warm.write("""
        import leaktop
        model = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4)))
        for step in range(3):
            model(torch.ones(1, 1024)).sum().backward()
            torch.ones(1 << 20)
            model.zero_grad()
            torch.ones(1 << 20).add(1).add(1)
            leaktop.step()
    """)
    roles = warm.watched(script).report["peak"]["roles"]
    assert [roles[role] >> 20 for role in ("parameters", "gradients", "other")] == [16, 16, 4]
