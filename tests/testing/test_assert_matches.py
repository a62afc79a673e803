"""`assert_matches`: what it checks, what it says, and what it leaves alone."""

import copy

import pytest
import torch
import torch.nn.functional as F
from fused.catalogue import FAMILIES

from ulpfuzz import Kernel, Mismatch, UsageError, assert_matches, load_case, save_case


def randn(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def doubled(x):
    return x * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_correct_kernel_passes_on_its_example(family, dtype):
    assert_matches(family.kernel(), family.reference, *family.example(dtype))


def test_a_failure_says_where_by_how_much_and_why():
    def whole_blocks(x, weight):
        kept = x.shape[1] // 64 * 64
        return x[:, :kept] @ weight[:, :kept].T

    with pytest.raises(Mismatch) as caught:
        assert_matches(whole_blocks, F.linear, randn(5, 100), randn(3, 100, seed=1))
    lines = str(caught.value).split("\n")
    assert lines[0] == "output: 15 of 15 elements are beyond the budget"
    assert "Cause: the last n mod 64 terms are left out" in lines[1]
    where = "grad_weight: 108 of 300 elements are beyond the budget, all in columns 64 and up"
    assert where in lines
    assert (caught.value.output, caught.value.cause) == ("output", "dropped_tail")


def test_the_kernel_gets_the_callers_strides_and_leaves_the_caller_as_it_was():
    base, seen = randn(6, 8), []
    x = base[1::2, 2:5].t()
    base.grad, before, state = torch.ones(6, 8), base.detach().clone(), torch.get_rng_state()

    def kernel(x):
        seen.append((x.stride(), x.storage_offset()))
        return x * 2 + 0 * torch.rand(())

    assert_matches(kernel, doubled, x)
    assert seen == [(x.stride(), x.storage_offset())]
    assert base.equal(before)
    assert base.grad.equal(torch.ones(6, 8))
    assert torch.get_rng_state().equal(state)


def test_a_changed_input_is_a_mismatch_unless_it_is_declared():
    def in_place(x):
        return x.mul_(2)

    x = torch.ones(4)
    with pytest.raises(Mismatch, match="changed its input x"):
        assert_matches(in_place, doubled, x)
    Kernel(in_place, doubled, (x,), mutates=["x"]).assert_matches(randn(4))
    assert x.equal(torch.ones(4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("start", "stop"), [(0, 16), (0, 15), (1, 17), (2, 16), (3, 4)])
def test_a_write_to_the_last_element_or_beside_it_shows_at_any_alignment(dtype, start, stop):
    def writing(beyond):
        def kernel(x):
            result = x * 2
            x.as_strided([1], [1], x.storage_offset() + len(x) - 1 + beyond).fill_(7)
            return result

        return kernel

    x = randn(20, dtype=dtype).detach()[start:stop]
    assert_matches(lambda x: x * 2, doubled, x)
    with pytest.raises(Mismatch, match="changed its input"):
        assert_matches(writing(0), doubled, x)
    with pytest.raises(Mismatch, match="wrote beside its input"):
        assert_matches(writing(1), doubled, x)


def test_the_callers_upstream_gradient_and_the_cases_stay_as_they_were():
    def clearing(x):
        result = x * 2
        if result.requires_grad:
            result.register_hook(lambda grad: grad.zero_())
        return result

    seed = torch.ones(8, dtype=torch.bfloat16)
    with pytest.raises(Mismatch, match="upstream gradient") as caught:
        assert_matches(clearing, doubled, randn(8, dtype=torch.bfloat16), grad_outputs=seed)
    assert seed.all()
    assert caught.value.case.grad_output.array.all()


def test_what_the_reference_writes_in_place_is_compared():
    def append(cache, row, at=1):
        cache[at] = row * 2

    cache, row = torch.zeros(3, 4), randn(4).detach()
    assert_matches(append, append, cache, row)
    with pytest.raises(Mismatch, match="8 of 12 elements"):
        assert_matches(lambda cache, row: append(cache, row, 2), append, cache, row)


def test_an_explicit_float_must_be_kept_wide():
    def narrow(x, y):
        return x * y + 1

    x, y = randn(999, dtype=torch.bfloat16), randn(999, dtype=torch.bfloat16, seed=1)
    assert_matches(narrow, narrow, x, y)
    with pytest.raises(Mismatch):
        assert_matches(narrow, lambda x, y: (x.float() * y + 1).to(x.dtype), x, y)


def test_attention_may_round_its_tiles_although_its_reference_is_all_float32():
    def reference(q, k, v):
        scores = torch.einsum("bhld,bhsd->bhls", q.float(), k.float()) * q.shape[-1] ** -0.5
        return (scores.softmax(-1) @ v.float()).to(q.dtype)

    family = FAMILIES["attention"]
    assert_matches(family.kernel(), reference, *family.example(torch.bfloat16))
    assert_matches(family.kernel(), F.scaled_dot_product_attention, *family.example(torch.bfloat16))


def test_a_lost_gradient_is_a_mismatch():
    with pytest.raises(Mismatch, match="no gradient flows back from the kernel's output_2"):
        assert_matches(lambda x: (x * 2, x.detach() + 1), lambda x: (x * 2, x + 1), randn(4))


def test_the_parameters_of_two_equal_modules_get_their_gradients_checked():
    class Frozen(torch.nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, [8], self.weight, self.bias.detach())

    reference = torch.nn.LayerNorm(8)
    assert_matches(copy.deepcopy(reference), reference, randn(3, 8))
    with pytest.raises(Mismatch, match=r"^grad_bias"):
        assert_matches(Frozen(8), reference, randn(3, 8))
    assert reference.weight.grad is None


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: (x * 2).double(), "dtype float64, expected float32"),
        (lambda x: (x * 2)[:2], r"shape \[2\], expected \[4\]"),
        (lambda x: x @ x[:2], "RuntimeError"),
        (lambda x: x * torch.nan, "got nan, expected"),
    ],
)
def test_any_other_failure_is_a_mismatch_too(kernel, message):
    with pytest.raises(Mismatch, match=message):
        assert_matches(kernel, doubled, randn(4))


def test_a_mask_of_minus_infinity_is_ordinary_input():
    x = torch.tensor([[0.0, -torch.inf, 1]])
    with pytest.raises(Mismatch, match="got nan, expected"):
        assert_matches(lambda x: (x - x.mean()).softmax(-1), lambda x: x.softmax(-1), x)


def test_either_of_two_tied_choices_is_right_and_a_third_is_not():
    x, reference = torch.tensor([[3.0, 1, 3]]), lambda x: x.argmax(-1).int()
    for index in (0, 2):
        assert_matches(lambda x, index=index: torch.tensor([index]).int(), reference, x)
    with pytest.raises(Mismatch):
        assert_matches(lambda x: torch.tensor([1]).int(), reference, x)


def refusing(x):
    raise AssertionError("needs a multiple of 16")


@pytest.mark.parametrize(
    ("kernel", "reference", "x", "message"),
    [
        (
            doubled,
            lambda x: x @ x[:2],
            randn(4),
            "on the example, the reference raised RuntimeError",
        ),
        (lambda x: (x, x), doubled, randn(4), "the kernel gives 2 outputs, and the reference 1"),
        (lambda x: None, doubled, randn(4), "the kernel gives 0 outputs"),
        (lambda x: 1.0, doubled, randn(4), "returned a float"),
        (doubled, lambda x: None, randn(4), "returned no tensor"),
        (refusing, doubled, randn(4), "refused its arguments: AssertionError: needs a multiple"),
        (doubled, doubled, torch.full([4], torch.nan), "nothing could be judged"),
        (doubled, doubled, randn(0), "every output is empty"),
        (doubled, doubled, [1.0], "no tensor among the arguments"),
        (doubled, doubled, torch.ones(2, dtype=torch.uint16), "x: unknown dtype 'uint16'"),
    ],
)
def test_what_cannot_be_judged_never_passes(kernel, reference, x, message):
    with pytest.raises(UsageError, match=message):
        assert_matches(kernel, reference, x)


def test_a_large_tensor_is_judged_in_blocks_to_the_same_end(no_cause):
    family, shape = FAMILIES["add_rms_norm"], (1, 700, 400)
    arguments = [
        randn(*own, dtype=torch.bfloat16, seed=n) for n, own in enumerate((shape, shape, [400]))
    ]
    assert_matches(family.kernel(), family.reference, *arguments)

    def one_off(*arguments):
        out, residual = family.kernel()(*arguments)
        return out + (torch.arange(out.numel()).view(shape) == 279_999).to(out.dtype), residual

    with pytest.raises(Mismatch, match=r"1 of 280,000 elements is[^\n]*\nworst at \[0, 699, 399\]"):
        assert_matches(one_off, family.reference, *arguments)


def test_the_case_of_a_mismatch_is_saved_and_loaded_as_data(tmp_path):
    with pytest.raises(Mismatch) as caught:
        assert_matches(
            lambda x, mask: x,
            lambda x, mask: x.masked_fill(mask, -torch.inf).softmax(0),
            randn(9),
            randn(9) > 1,
        )
    save_case(caught.value.case, tmp_path / "case.json")
    loaded = load_case(tmp_path / "case.json")
    assert loaded == caught.value.case
    assert loaded.graph.nodes == caught.value.case.graph.nodes
