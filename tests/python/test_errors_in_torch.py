"""The probe runs none of a tensor subclass's code, and goes on watching after the program's own errors."""

import pytest


@pytest.mark.parametrize(
    "policy",
    [
        "dispatch_sizes_strides_policy='sizes'",
        "dispatch_sizes_strides_policy='strides'",
        "dispatch_device=True",
        "dispatch_layout=True",
    ],
)
def test_a_subclass_is_never_asked_about_itself(warm, policy):
    script = warm.write(f"""
        asked = []
        class Lazy(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl
            def __new__(cls):
                return torch.Tensor._make_wrapper_subclass(cls, (100,), {policy})
            @classmethod
            def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                if func is torch.ops.aten.neg.default:
                    return Lazy()
                if func is torch.ops.prim.device.default and is_in_operator:
                    return torch.device("cpu")
                asked.append(func)
                raise NotImplementedError(func)
        kept = []
        for step in range(70):
            is_in_operator = True
            kept.append(-Lazy())
            is_in_operator = False
            learn(model(torch.ones(8)))
        print(asked)
    """)
    assert warm.watched(script).stdout == "[]\n"


def test_operators_are_counted_after_an_optimizer_has_raised(warm):
    script = warm.write("""
        for step in range(10):
            learn(model(torch.ones(8)))
        optimizer.param_groups[0]["lr"] = "fast"
        try:
            optimizer.step()
        except TypeError:
            large = torch.ones(1 << 20)
    """)
    assert warm.watched(script).report["peak"]["bytes"] >> 20 == 4
