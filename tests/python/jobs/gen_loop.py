"""Generation, with no optimizer. --bug is none, cache (never evicted) or nograd (decoding without no_grad)."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=8, help="requests")
p.add_argument("--tokens", type=int, default=150)
p.add_argument("--bug", default="none")
a = p.parse_args()
torch.manual_seed(0)
m = GPT2LMHeadModel(
    GPT2Config(vocab_size=500, n_positions=1024, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
).eval()
sessions = {}


def handle(i):
    ids = torch.randint(1, 500, (1, 8))
    if a.bug == "nograd":
        past = None
        for _ in range(a.tokens):
            out = m(ids, past_key_values=past, use_cache=True)
            past, ids = out.past_key_values, out.logits[:, -1:].argmax(-1)
        return
    out = m.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        min_new_tokens=a.tokens,
        max_new_tokens=a.tokens,
        pad_token_id=0,
        return_dict_in_generate=True,
    )
    if a.bug == "cache":
        sessions[i] = out.past_key_values


for i in range(a.steps):
    handle(i)
