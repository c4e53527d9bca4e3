"""A full buffer whose entries are replaced is at no step a leak, and a fixed length does not hide one."""

import json

import pytest

ENTRIES = "[torch.ones(2000) for _ in range(300)]"
FULL = {
    "deque": (f"collections.deque({ENTRIES}, 300)", "kept.append(torch.ones(2000))"),
    "in-turn": (ENTRIES, "kept[turns[step]] = torch.ones(2000)"),
    "at-random": (ENTRIES, "kept[random.randrange(300)] = torch.ones(2000)"),
    "records": (
        "[[torch.ones(400) for _ in range(5)] for _ in range(100)]",
        "kept[turns[step] % len(kept)] = [torch.ones(400) for _ in range(5)]",
    ),
    "keyed": (f"dict(enumerate({ENTRIES}))", "kept[turns[step]] = torch.ones(2000)"),
    "cache": ("functools.lru_cache(300)(lambda key: make()); [kept(-key) for key in range(1, 301)]", "kept(step)"),
}
FILLING = {
    "slots": ("[None] * 300", "kept[step % 300] = torch.ones(2000)"),
    "slots-by-length": ("[None] * 300", "kept[step % len(kept)] = torch.ones(2000)"),
    "keys": ("{}", "kept[step % 300] = torch.ones(2000)"),
    "vast-ring": ("[None] * 100_000", "kept[step % 100_000] = torch.ones(2000)"),
    "slots-of-arrays": ("[None] * 3000", "kept[step] = bytearray(100_000)"),
    "queue": ("__import__('queue').Queue(5000)", "kept.put(torch.ones(2000))"),
}
LEAKS = {
    "old-entries": (ENTRIES, "kept.append(torch.ones(2000))"),
    "gaps": ("[]", "kept.append(torch.ones(2000) if step % 2 else None)"),
    "too-many-slots": ("[None] * 2_000_000", "kept[step] = torch.empty(1 << 20)"),
    "placeholders": ("[torch.empty(0) for _ in range(5000)]", "kept[step] = torch.ones(2000)"),
    "histories": ("{key: [] for key in range(300)}", "kept[step % 300].append(torch.ones(2000))"),
    "while-batches-go": (f"[]; batches = {ENTRIES} * 2", "kept.append(torch.ones(2000)); batches.pop(0)"),
}

SCRIPT = """
    import collections, contextlib, functools, json, random
    import leaktop
    random.seed(0)
    turns, make = [step % 300 for step in range({steps})], lambda: torch.ones(2000)
    kept = {made}
    with {watch} as run:
        for step in range({steps}):
            learn(model(torch.ones(4, 8)).square().mean())
            {store}
    print(json.dumps(run and run.report))
"""


MODES = {"default": {}, "trace": {"LEAKTOP_TRACE": "1"}, "light": {"LEAKTOP_LIGHT": "1"}}


def report(warm, mode, made, store, steps):
    """`late` starts to watch once the buffer has been made, as attaching does."""
    watch = "leaktop.watch()" if mode == "late" else "contextlib.nullcontext()"
    script = warm.write(SCRIPT.format(made=made, store=store, steps=steps, watch=watch))
    if mode == "late":
        return json.loads(warm.alone(script))
    return warm.watched(script, **MODES[mode]).report


def assert_never_a_leak(report):
    assert (report["verdict"], report["findings"], report["withdrawn"]) == ("healthy", [], [])


@pytest.mark.parametrize("mode", ["default", "trace", "late"])
@pytest.mark.parametrize("buffer", FULL)
def test_a_full_buffer_is_never_a_leak(warm, buffer, mode):
    assert_never_a_leak(report(warm, mode, *FULL[buffer], steps=400))


@pytest.mark.parametrize("buffer", FILLING)
def test_a_ring_is_left_to_fill(warm, buffer):
    assert_never_a_leak(report(warm, "default", *FILLING[buffer], steps=400))


def test_light_mode_withdraws_the_finding_once_a_buffer_is_full(warm):
    # The source is not meant to show that it trims.
    store = "kept.insert(0, torch.ones(20_000)); step >= 200 and getattr(kept, 'pop')()"
    found = report(warm, "light", "[]", store, steps=3000)
    assert (found["verdict"], [finding["holder"] for finding in found["withdrawn"]]) == ("healthy", ["kept"])


def test_light_mode_never_withdraws_a_leak_that_goes_on(warm):
    found = report(warm, "light", "[]", "kept.append(torch.ones(100))", steps=3000)
    assert (found["verdict"], found["withdrawn"]) == ("leak", [])


@pytest.mark.parametrize("mode", ["default", "late"])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_container_that_was_long_from_the_start_hides_no_leak(warm, leak, mode):
    found = report(warm, mode, *LEAKS[leak], steps=500)
    assert [finding["holder"] for finding in found["findings"]] == ["kept"]


@pytest.mark.parametrize("entry", ["torch.ones(2000)", "bytes(40_000)"])
@pytest.mark.parametrize(
    "store",
    [
        "for it in (ring, kept): it.append(make())",
        "ring.append(new := make()); kept.append(new)",
        "ring.append((make(), make()))\n            kept.append(make())",
    ],
)
def test_a_bounded_buffer_acquits_no_other_holder(warm, entry, store):
    made = f"collections.deque(); ring = collections.deque(maxlen=5000); make = lambda: {entry}"
    assert [finding["holder"] for finding in report(warm, "default", made, store, steps=300)["findings"]] == ["kept"]


def test_a_leak_of_the_heap_that_begins_late_is_found_beside_a_log(warm):
    store = "log.append({'step': step, 'loss': step / 3, 'rate': step / 7}); step > 400 and kept.append(bytes(8000))"
    assert [finding["holder"] for finding in report(warm, "default", "[]; log = []", store, steps=800)["findings"]] == [
        "kept"
    ]
