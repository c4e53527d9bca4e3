"""Lightning 2 idiom: validation_step_outputs, with .clear() forgotten (--bug)."""

import argparse

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("--steps", type=int, default=800)
p.add_argument("--bug", action="store_true")
p.add_argument("--epoch", type=int, default=100)
p.add_argument("--val", type=int, default=60)
a = p.parse_args()
torch.manual_seed(0)


class M(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1000))
        self.validation_step_outputs = []

    def training_step(self, b, i):
        loss = nn.functional.cross_entropy(self.net(b[0]), b[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, b, i):
        logits = self.net(b[0])
        self.validation_step_outputs.append({"logits": logits, "y": b[1]})

    def on_validation_epoch_end(self):
        o = self.validation_step_outputs
        self.log("acc", torch.cat([(x["logits"].argmax(1) == x["y"]).float() for x in o]).mean(), prog_bar=True)
        if not a.bug:
            o.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def dl(n):
    return DataLoader(TensorDataset(torch.randn(n * 32, 32), torch.randint(0, 1000, (n * 32,))), batch_size=32)


L.Trainer(max_steps=a.steps, logger=False, enable_checkpointing=False, accelerator="cpu").fit(
    M(), dl(a.epoch), dl(a.val)
)
