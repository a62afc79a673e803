"""`assert_matches` on faults that no single element shows."""

import pytest
import torch
import torch.nn.functional as F
from testing.test_assert_matches import randn

from ulpfuzz import Kernel, Mismatch, assert_matches


def cause_of(kernel, reference, *args):
    assert_matches(reference, reference, *args)
    with pytest.raises(Mismatch) as caught:
        assert_matches(kernel, reference, *args)
    return caught.value.cause


def truncated(x):
    return (x.view(torch.int32) >> 16).to(torch.int16).view(torch.bfloat16)


def plain(*shape, **options):
    return randn(*shape, **options).detach()


def test_a_cast_that_truncates():
    def reference(x, weight):
        wide = x.float()
        return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype) * weight

    def kernel(x, weight):
        return truncated(reference(x.float(), weight.float()))

    x, weight = plain(4, 1024, dtype=torch.bfloat16), plain(1024, dtype=torch.bfloat16, seed=1)
    assert cause_of(kernel, reference, x, weight) == "biased_rounding"


@pytest.mark.parametrize("terms", [1024, 16384])
def test_narrow_operands_in_a_long_product(terms):
    def kernel(x, weight):
        return F.linear(x.half().float(), weight.half().float())

    assert (
        cause_of(kernel, F.linear, plain(16, terms), plain(16, terms, seed=1)) == "narrow_operands"
    )


def test_narrow_operands_that_a_kernel_has_declared():
    def kernel(x, weight):
        return F.linear(
            *((own.view(torch.int32) >> 13 << 13).view(torch.float32) for own in (x, weight))
        )

    example = plain(16, 4096), plain(16, 4096, seed=1)
    Kernel(kernel, F.linear, example, traits=["tf32"]).assert_matches(*example)
    assert cause_of(kernel, F.linear, *example) == "narrow_operands"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_partial_sums_in_16_bits(dtype):
    def reference(a, b):
        return (a.float() @ b.float()).to(dtype)

    def split(a, b):
        parts = map(reference, a.tensor_split(4, 1), b.tensor_split(4))
        return sum(part.float() for part in parts).to(dtype)

    a, b = plain(16, 8192, dtype=dtype), plain(8192, 16, dtype=dtype, seed=1)
    assert cause_of(split, reference, a, b) == "narrow_accumulator"


def test_an_element_that_is_never_written():
    def kernel(x):
        output = torch.empty_like(x)
        output[x > 0] = x[x > 0]
        return output

    assert cause_of(kernel, torch.relu, plain(50)) == "unwritten_output"


def test_a_write_past_an_inputs_end():
    def kernel(x):
        x.as_strided([x.numel() + 1], [1])[-1] = 0
        return x.relu()

    assert cause_of(kernel, torch.relu, plain(50)) == "out_of_bounds"


def test_a_nan_for_the_gradient_of_a_norm_at_zero():
    x = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    with pytest.raises(Mismatch, match="grad_x: 2 of 4"):
        assert_matches(lambda x: x.square().sum(1).sqrt(), lambda x: x.norm(dim=1), x)


def test_a_nan_that_a_beta_of_zero_should_leave_out():
    addend, a = torch.full((2, 2), torch.nan), plain(2, 2)
    with pytest.raises(Mismatch, match="output: 4 of 4"):
        assert_matches(lambda c, a: 0 * c + a @ a, lambda c, a: c.addmm(a, a, beta=0), addend, a)


def test_a_batch_invariant_kernel_is_held_to_that():
    def kernel(x):
        return (x.flip(1) if len(x) > 4 else x).T.contiguous().numpy().sum(0)

    def tested(**options):
        x = plain(8, 300)
        own = Kernel(lambda x: torch.tensor(kernel(x)), lambda x: x.sum(1), (x,), **options)
        own.assert_matches(x)

    tested()
    with pytest.raises(Mismatch, match="other bits in a batch of 8"):
        tested(traits=["batch_invariant"])


def test_a_batch_invariant_kernel_of_bfloat16_passes():
    x = plain(8, 300).bfloat16()
    Kernel(lambda x: x * 3, lambda x: 3 * x, (x,), traits=["batch_invariant"]).assert_matches(x)
