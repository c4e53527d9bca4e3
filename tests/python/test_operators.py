"""A seeded sample of torch's own test inputs gives the same bits, and the same errors, alone and watched."""

import os

import pytest

SAMPLE = """
    import hashlib, random, sys, warnings
    from itertools import islice
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db
    from torch.utils._pytree import tree_leaves

    warnings.simplefilter("ignore")
    # These give memory that was never written.
    UNDEFINED = ("empty", "resize")

    def tensors(values):
        return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]

    def report(name, compute, inputs):
        torch.manual_seed(0)
        try:
            outputs = tensors(compute())
            roots = [output.to_dense().abs().sum() for output in outputs if output.requires_grad]
            leaves = [value for value in tensors(inputs) if value.requires_grad]
            gradients = torch.autograd.grad(roots, leaves, allow_unused=True) if roots and leaves else ()
            facts = [
                (value.dtype, value.shape, value.requires_grad, value._version, value.detach().to_dense().tolist())
                for value in tensors([outputs, gradients])
            ]
            print(name, hashlib.sha1(repr(facts).encode()).hexdigest())
        except Exception as error:
            print(name, "raised", type(error).__name__)
        optimizer.step()

    def sample(infos):
        return random.Random(0).sample(infos, round(len(infos) * float(sys.argv[1])))

    for info in sample([info for info in op_db if not any(word in info.name for word in UNDEFINED)]):
        if torch.float32 in info.supported_dtypes("cpu"):
            for inputs in islice(info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd), 3):
                arguments = (inputs.input, inputs.args, inputs.kwargs)
                report(info.full_name, lambda: info.op(inputs.input, *inputs.args, **inputs.kwargs), arguments)

    for info in sample(module_db):
        cases = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True)
        for case in islice((case for case in cases if case.forward_input), 2):
            module = info.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs)
            args, kwargs = case.forward_input.args, case.forward_input.kwargs
            report(info.name, lambda: module(*args, **kwargs), (args, kwargs, list(module.parameters())))
"""


@pytest.mark.long
def test_operators_and_modules_are_unchanged(warm):
    script, share = warm.write(SAMPLE), os.environ.get("LEAKTOP_TEST_SHARE", "0.4")
    plain = warm.alone(script, share).splitlines()
    assert sum("raised" not in line for line in plain) > 0.9 * len(plain) > 100
    watched = warm.watched(script, share, fix="auto")
    assert watched.stdout.splitlines() == plain
    assert watched.report["steps"] > 100
