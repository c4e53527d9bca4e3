"""Trainer with LoRA and evaluations. --bug is none, loss (a running total) or preds (the logits are kept)."""

import argparse
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=200)
p.add_argument("--bug", default="none")
p.add_argument("--eval-size", type=int, default=400)
p.add_argument("--eval-every", type=int, default=40)
a = p.parse_args()
torch.manual_seed(0)
model = GPT2LMHeadModel(
    GPT2Config(vocab_size=1000, n_positions=32, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
)
model = get_peft_model(model, LoraConfig(r=4, target_modules=["c_attn"], task_type="CAUSAL_LM", fan_in_fan_out=True))


def data(n):
    return [{"input_ids": x, "labels": x} for x in torch.randint(0, 1000, (n, 32)).tolist()]


history = []


def compute_metrics(ev):
    if a.bug == "preds":
        history.append(ev.predictions)
    return {"acc": float((ev.predictions.argmax(-1) == ev.label_ids).mean())}


class MyTrainer(Trainer):
    running = 0

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        out = model(**inputs)
        if a.bug == "loss" and model.training:
            self.running += out.logits.softmax(-1).max(-1).values.mean()
        return (out.loss, out) if return_outputs else out.loss


args = TrainingArguments(
    tempfile.mkdtemp(),
    max_steps=a.steps,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    eval_strategy="steps",
    eval_steps=a.eval_every,
    logging_steps=20,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
MyTrainer(model, args, train_dataset=data(512), eval_dataset=data(a.eval_size), compute_metrics=compute_metrics).train()
