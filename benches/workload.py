"""A healthy job. For each line on stdin it runs a block of steps, and answers with their time and page faults."""

import ctypes
import functools
import importlib
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

# A step, and how many make a block.
Workload = tuple[Callable[[], object], int]


def trainer(model: Any, loss_of: Callable[[], torch.Tensor], amp: bool = False, **adam: Any) -> Callable[[], None]:
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr=1e-4, **adam)
    forward = torch.autocast("cuda", torch.bfloat16)(loss_of) if amp else loss_of

    def step() -> None:
        loss = forward()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def classifier(model: nn.Module, x: torch.Tensor, y: torch.Tensor, amp: bool = False) -> Callable[[], None]:
    return trainer(model, lambda: nn.functional.cross_entropy(model(x).flatten(0, -2), y), amp)


def language_model(model: Any, batch: tuple[int, int], **options: Any) -> Callable[[], None]:
    x = torch.randint(1000, batch)
    return trainer(model, lambda: model(x, labels=x).loss, **options)


def mlp() -> Workload:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    return classifier(model, torch.randn(64, 784), torch.randint(10, (64,))), 40


def transformer() -> Workload:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(256, 128), encoder, nn.Linear(128, 256))
    return classifier(model, torch.randint(256, (16, 64)), torch.randint(256, (16 * 64,))), 1


def resnet(name: str, batch: int, side: int, steps: int) -> Workload:
    model = getattr(importlib.import_module("torchvision.models"), name)().to(memory_format=torch.channels_last)
    x = torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)
    return classifier(model, x, torch.randint(1000, (batch,)), amp=True), steps


def llama(hidden: int, inner: int, layers: int, **options: Any) -> Any:
    library = importlib.import_module("transformers")
    config = library.LlamaConfig(hidden_size=hidden, intermediate_size=inner, num_hidden_layers=layers, **options)
    return library.LlamaForCausalLM(config)


def small_llama() -> Workload:
    """It has no fused attention, which the stand-in cannot run."""
    model = llama(128, 256, 8, vocab_size=1000, num_attention_heads=4, attn_implementation="eager")
    return language_model(model, (4, 64)), 3


def gpt2() -> Workload:
    library = importlib.import_module("transformers")
    return language_model(library.GPT2LMHeadModel(library.GPT2Config()), (8, 1024), amp=True, fused=True), 2


def lora() -> Workload:
    peft, model = importlib.import_module("peft"), llama(2048, 8192, 16, num_key_value_heads=8).bfloat16()
    return language_model(peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear")), (2, 512)), 2


def decode() -> Workload:
    model, x = llama(2048, 8192, 16, num_key_value_heads=8).bfloat16().eval(), torch.randint(32000, (1, 32))
    return lambda: model.generate(x, min_new_tokens=24, max_new_tokens=24, do_sample=False, pad_token_id=0), 1


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp": mlp,
    "transformer": transformer,
    "small-llama": small_llama,
    "resnet18-cifar": functools.partial(resnet, "resnet18", 128, 32, 10),
    "resnet50": functools.partial(resnet, "resnet50", 128, 224, 2),
    "gpt2": gpt2,
    "lora-1b": lora,
    "decode-1b": decode,
}


def add_empty_callback(path: str) -> None:
    library = ctypes.PyDLL(path)
    library.add_empty_callback()
    library.set_recording.restype = None
    register_optimizer_step_pre_hook(lambda *_: library.set_recording(False))
    register_optimizer_step_post_hook(lambda *_: library.set_recording(True))


def main(name: str, device: str, peer: str = "") -> None:
    """`peer` is the library with the empty callback, or the stacks that torch's own recorder is to take."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if peer.endswith(".so"):
        add_empty_callback(peer)
    elif peer:
        torch.cuda.memory._record_memory_history(max_entries=100_000, stacks=peer)
    with torch.device(device):
        step, steps = WORKLOADS[name]()
    # A GPU's time passes while the process waits.
    clock = time.process_time if device == "cpu" else time.perf_counter

    for _ in sys.stdin:
        start, faults = clock(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(steps):
            step()
        if device != "cpu":
            torch.cuda.synchronize()
        seconds, faults = clock() - start, resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        print(seconds / steps, faults / steps, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
