"""Frameworks, each healthy and with a planted leak. `make test-ecosystem` runs these."""

import pytest

pytestmark = pytest.mark.ecosystem


def test_lightning(run):
    script = run.write("""
        import sys
        import lightning

        class Regression(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model, self.outputs = model, []

            def training_step(self, batch):
                loss = self.model(batch[0]).square().mean()
                self.log("loss", loss)
                if sys.argv[1:]:
                    self.outputs.append(self.model(batch[0]))
                return loss

            def validation_step(self, batch):
                self.log("validation", self.model(batch[0]).square().mean())

            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())

        data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(200, 8)), 4)
        quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=6, accelerator="cpu", **quiet)
        trainer.fit(Regression(), data, data)
        print(trainer.callback_metrics)
    """)
    leaking = run.check_both_ways(script, "graph-retained", "self.outputs.append")
    assert (leaking.report["steps"], leaking.finding["holder"]) == (300, "self.outputs (Regression)")


def test_hugging_face_trainer(run):
    script = run.write("""
        import sys
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        model.transformer.wte.requires_grad_(False)
        model.transformer.h[:4].requires_grad_(False)
        model.transformer.wpe.requires_grad_(False)
        texts = [tokenizer(f"At step {step} the memory was flat.").input_ids for step in range(20)]

        class Logging(transformers.Trainer):
            losses = []

            def compute_loss(self, model, inputs, **options):
                loss = super().compute_loss(model, inputs, **options)
                if sys.argv[1:]:
                    self.losses.append(loss / 2)
                return loss

        arguments = transformers.TrainingArguments(
            "out", max_steps=80, per_device_train_batch_size=1, use_cpu=True, save_strategy="no", report_to=[]
        )
        trainer = Logging(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids} for ids in texts])
        trainer.remove_callback(transformers.ProgressCallback)
        print(trainer.train().training_loss)
    """)
    assert run.check_both_ways(script, "graph-retained", "self.losses.append").report["steps"] == 80


def test_torchmetrics(run):
    script = run.write("""
        import sys
        import torchmetrics

        error, ranking = torchmetrics.MeanSquaredError(), torchmetrics.AUROC("binary")
        for step in range(200):
            x = torch.randn(16, 8)
            scores = model(x).squeeze(1)
            learn(F.mse_loss(scores, x[:, 0]))
            error(scores, x[:, 0])
            ranking.update(scores.detach().sigmoid(), x[:, 0] > 0)
            if step % 25 == 24:
                print(error.compute().item(), ranking.compute().item())
                if not sys.argv[1:]:
                    ranking.reset()
    """)
    leaking = run.check_both_ways(script, "tensor-retained", "ranking.update")
    assert "(BinaryAUROC)" in leaking.finding["holder"]


@pytest.mark.parametrize(
    ("compiled", "steps"),
    [
        ("forward = torch.compile(model)", 100),
        ("forward = torch.compile(model); learn = torch.compile(learn, backend='aot_eager')", 99),
    ],
    ids=["the model", "backward and the optimizer too"],
)
def test_compile_has_no_extra_graph_breaks_or_recompiles(run, compiled, steps):
    script = run.write(f"""
        import sys
        from torch._dynamo.utils import counters

        {compiled}
        total = 0
        for step in range(100):
            loss = forward(torch.randn(4, 8)).square().mean()
            learn(loss)
            if sys.argv[1:]:
                total = total + loss
        print(repr(loss.item()), sum(counters["graph_break"].values()))
        print(dict(counters["stats"]), counters["frames"]["total"] - counters["frames"]["ok"])
    """)
    report = run.check_both_ways(script, "graph-chain", "total = total + loss").report
    assert report["steps"] == steps
    assert "no-gradient" not in [note["kind"] for note in report["notes"]]
