"""CUDA under the stand-in GPU, and with the mark `gpu` on a real card."""

import pytest

TRAINING = """
    import sys
    model.cuda()
    optimizer = torch.optim.Adam(model.parameters())
    kept = []
    for step in range({steps}):
        loss = model(torch.randn({batch}, 8).cuda()).square().mean()
        learn(loss)
        if sys.argv[1:]:
            kept.append(model(torch.randn(4096, 8).cuda()))
    print(repr(loss.item()))
"""


def check_leak_on_cuda(run, under):
    script = run.write(TRAINING.format(steps=100, batch=4))
    healthy = run.watched(script, under=under)
    assert healthy.report["verdict"] == "healthy"
    assert "loss" in healthy.report["last"]["scalars"]
    leaking = run.watched("--fix", "auto", script, "leak", under=under)
    assert (leaking.finding["kind"], leaking.finding["holder"]) == ("graph-retained", "kept")
    assert leaking.report["fixes"][0]["outcome"] == "stopped"
    device = leaking.report["last"]["devices"][0]
    assert device["name"] == "cuda:0"
    # Up to torch 2.12, cuBLAS workspaces stay allocated. They belong to no tensor, and come in whole MiB.
    assert (device["requested"] - device["tensor_bytes"]) % (1 << 20) == 0
    return script, healthy, leaking


def test_a_leak_is_found_and_fixed_under_the_stand_in(run, stand_in_gpu):
    check_leak_on_cuda(run, stand_in_gpu)


@pytest.mark.gpu
def test_on_a_real_card_watching_and_fixing_change_no_bit(run):
    script, healthy, leaking = check_leak_on_cuda(run, ())
    assert (healthy.stdout, leaking.stdout) == (run.alone(script), run.alone(script, "leak"))


@pytest.mark.gpu
def test_on_a_real_card_reading_the_loss_does_not_synchronise(run):
    script = run.write("""
        model.cuda()
        batch = torch.randn(4, 8).cuda()
        torch.cuda.set_sync_debug_mode("warn")
        for step in range(100):
            learn(model(batch).mean())
    """)
    watched = run.watched(script)
    assert "synchronizing" not in watched.stderr
    assert "loss" in watched.report["last"]["scalars"]
