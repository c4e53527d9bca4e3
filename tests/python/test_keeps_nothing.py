"""Watching keeps no tensor alive, at the peak within a step as at its end."""

import json

import pytest

# Each makes thirty tensors of about a MiB in turn, and reads the heap while the last is alive.
KINDS = """
import ctypes, json, warnings
from torch.func import functionalize, grad, jvp, vmap

warnings.simplefilter("ignore")

class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f in_use g h".split()]

mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Heap
x, readings = torch.randn(512, 512), []

def read():
    heap = mallinfo()
    readings.append(heap.mapped + heap.in_use)

def chain(value, link=lambda value: value * 1.5):
    for _ in range(30):
        value = link(value)
    read()
    return value

class Remembers(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.copy = value.clone()
        return value * 2

def write_through_view(weight):
    result = weight * 2
    result[1:].mul_(weight[1:].exp())
    return weight

def quantize(_):
    scales = torch.rand(x.numel(), dtype=torch.float64) + 1
    return torch.quantize_per_channel(x.flatten(), scales, torch.zeros(x.numel(), dtype=torch.long), 0, torch.qint8)

leaf = x.clone().requires_grad_()
ragged = torch.nested.nested_tensor(list(torch.ones(2000, 2, 2)))
kinds = {
    "plain": lambda: chain(x),
    "vmap": lambda: vmap(chain)(x),
    "legacy vmap": lambda: torch._vmap_internals._vmap(chain)(x),
    "jvp": lambda: jvp(chain, (x,), (x,)),
    "grad": lambda: grad(lambda value: chain(value).sum())(x),
    "vmap of grad": lambda: vmap(grad(lambda value: chain(value).sum()))(x),
    "functionalize": lambda: functionalize(chain)(x),
    "mkldnn": lambda: chain(x.to_mkldnn(), torch.relu),
    "coo": lambda: chain(x.to_sparse()),
    "csr": lambda: chain(x.to_sparse_csr()),
    "bsc": lambda: chain(x.to_sparse_bsc(4), torch.clone),
    "nested": lambda: chain(ragged, lambda value: value.transpose(1, 2).transpose(1, 2).clone()),
    "jagged": lambda: chain(torch.nested.nested_tensor([x[:200], x[200:]], layout=torch.jagged)),
    "quantized": lambda: chain(None, quantize),
    "custom function": lambda: chain(None, lambda _: Remembers.apply(leaf).sum()),
    "write through a view": lambda: chain(leaf, write_through_view),
    "dead leaves": lambda: chain(None, lambda _: x.clone().requires_grad_().sum().backward()),
}
held = {}
for name, kind in kinds.items():
    for _ in range(2):
        learn(model(torch.ones(8)))
        read()
        kind()
    held[name] = (readings[-1] - readings[-2]) / 2**20
print(json.dumps(held))
"""


def test_no_kind_of_tensor_or_node_is_kept_within_a_step(warm):
    script = warm.write(KINDS)
    plain, watched = json.loads(warm.alone(script)), json.loads(warm.watched(script).stdout)
    assert plain["plain"] >= 1
    assert {name: held for name, held in watched.items() if held > plain[name] + 0.5} == {}


@pytest.mark.parametrize(
    "make",
    ["torch.eye(64).to_sparse_csr()", "torch.quantize_per_tensor(torch.ones(64), 0.1, 0, torch.qint8)"],
    ids=["csr", "quantized"],
)
def test_a_leak_of_tensors_that_cannot_be_held_is_still_found(warm, make):
    script = warm.write(f"""
        kept = []
        for step in range(60):
            learn(model(torch.ones(8)))
            kept.append({make})
    """)
    finding = warm.watched(script).finding
    assert (finding["kind"], finding["holder"]) == ("tensor-retained", "kept")


def test_code_that_the_program_has_dropped_dies(warm):
    script = warm.write("""
        import weakref
        namespace = {"torch": torch}
        exec("def make(): return torch.ones(1)", namespace)
        namespace["make"]()
        code = weakref.ref(namespace.pop("make").__code__)
        print(code())
    """)
    assert warm.watched(script).stdout == "None\n"
