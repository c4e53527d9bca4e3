"""torch.distributed, with DDP over gloo on loopback."""

import sys

TORCHRUN = (
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    2,
)

DDP = """
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    parallel = nn.parallel.DistributedDataParallel(model)
    total = 0
    for step in range(120):
        loss = parallel(torch.randn(4, 8) + rank).square().mean()
        learn(loss)
        if rank == 0:
            total = total + loss
    if rank == 0:
        print(repr(loss.item()))
    torch.distributed.destroy_process_group()
"""


def without_greetings(output):
    """torch 2.9's ranks greet at the same time, in any order."""
    return [line for line in output.splitlines() if line and "connected" not in line]


def test_the_rank_that_leaks_alone_is_singled_out_and_fixed(run, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = run.write(DDP)
    watched = run.watched("--fix", "auto", "--", *TORCHRUN, script)
    assert (watched.blamed, watched.finding["ranks"]) == ("total = total + loss", [0])
    assert (watched.report["steps"], watched.report["fixes"][0]["outcome"]) == (120, "stopped")
    assert without_greetings(watched.stdout) == without_greetings(run.alone(*TORCHRUN[1:], script)) != []
