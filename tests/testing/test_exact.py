"""What is exact stays exact, and in 16 bits a kernel may be as far off as eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from testing.test_deep import pasted

from ulpfuzz import Kernel, Mismatch, assert_matches

pytestmark = pytest.mark.usefixtures("no_cause")

X = torch.arange(32.0).view(4, 8).sin()
BANNED = torch.arange(8).expand(4, 8) > 4
PADDED = (torch.arange(4) != 1)[:, None].expand(4, 4)
HALVES = torch.arange(-8, 8) / 2
LARGE = 2**60 + 1


def log_p(x, banned):
    return x.masked_fill(banned, -torch.inf).log_softmax(-1)


def away_from_zero(x):
    return (x.abs() + 0.5).floor() * x.sign()


WRONG = {
    "a mask of -inf is ignored": (
        lambda x, mask: x / 0.7,
        lambda x, mask: x / 0.7 + mask,
        *(X, torch.zeros(4, 8).masked_fill(BANNED, -torch.inf)),
    ),
    "banned tokens get probability 1": (
        lambda x, banned: log_p(x, banned).masked_fill(banned, 0),
        *(log_p, X, BANNED),
    ),
    "NaN for 0 in a padded row of attention": (
        lambda q, mask: (q @ q.mT / 8**0.5).masked_fill(~mask, -torch.inf).softmax(-1) @ q,
        lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask),
        *(X[None, None], PADDED),
    ),
    "a stable sort skips an exact tie": (
        lambda x: torch.tensor([[0, 2]]),
        lambda x: x.sort(descending=True, stable=True).indices[:, :2],
        torch.tensor([[2.0, 2.0, 1.0]]),
    ),
    "halves are rounded away from zero": (away_from_zero, lambda x: (x / 1.0).round(), HALVES),
    "large halves in 16 bits are too": (
        lambda x: away_from_zero(x / 2),
        lambda x: (x / 2).round(),
        torch.arange(100.0, 200).bfloat16(),
    ),
    "an exact quotient is floored too low": (
        lambda x: (x * 0.33333).floor(),
        lambda x: (x / 3).floor(),
        torch.arange(1.0, 9) * 3,
    ),
    "a large scalar is rounded": (
        lambda x: torch.where(x > 0, LARGE - 1, 0),
        lambda x: torch.where(x > 0, LARGE, 0),
        X,
    ),
    "a large sum is rounded": (lambda x: (x > 0) + (LARGE - 1), lambda x: (x > 0) + LARGE, X),
}


@pytest.mark.parametrize("name", WRONG)
def test_an_exact_result_is_due(name):
    kernel, reference, *tensors = WRONG[name]
    assert_matches(reference, reference, *tensors)
    with pytest.raises(Mismatch):
        assert_matches(kernel, reference, *tensors)


def test_a_message_has_every_digit_of_a_large_integer():
    with pytest.raises(Mismatch, match=f"got {LARGE + 1}, expected {LARGE},"):
        assert_matches(lambda x: x + 1, torch.clone, torch.tensor([LARGE]))


def test_a_stable_sort_of_a_tie_is_its_only_right_order_in_the_radius_too(monkeypatch):
    monkeypatch.setattr("ulpfuzz.oracle.judge.Judge._samples_for", lambda *_: None)
    with pytest.raises(Mismatch):
        assert_matches(*WRONG["a stable sort skips an exact tie"])


NARROW = {
    "var": lambda x, y: x.var(-1) + y.std(-1),
    "cross": lambda x, y: torch.linalg.cross(x[:, :3], y[:, :3]),
    "addr": lambda x, y: torch.addr(x, y[:, 0], y[0], alpha=0.3),
    "layer_norm": lambda x, y: F.layer_norm(x, [256], y[0], y[1]),
    "div": lambda x, y: x / y,
    "index_put": lambda x, y: x.index_put((torch.arange(64) % 3,), y, accumulate=True),
}


def narrow(dtype):
    return [torch.randn(64, 256).to(dtype).requires_grad_() for _ in range(2)]


@pytest.mark.filterwarnings("ignore:.*in eager PyTorch")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", NARROW)
def test_eager_pytorch_matches_itself_in_16_bits(name, dtype):
    assert_matches(NARROW[name], NARROW[name], *narrow(dtype))


def in_16_bits(x):
    """As careless as PyTorch's own 16-bit kernels can be, and no trace shows it."""
    return torch.linalg.cross(x[:, :3], x[:, 3:6])


def test_the_user_is_told_when_pytorch_is_beyond_the_budget_and_thrice_that_fails():
    x = narrow(torch.bfloat16)[0].detach()
    exact, eager = in_16_bits(x.double()), in_16_bits(x).double()
    if ((eager - exact).abs() <= exact.abs() / 64).all():
        pytest.skip("this PyTorch computes a cross product in float32")
    with pytest.warns(UserWarning, match=r"^output: in eager PyTorch, the reference is itself"):
        assert_matches(in_16_bits, in_16_bits, x)
    with pytest.raises(Mismatch, match="in eager PyTorch"):
        assert_matches(lambda x: (exact + 3 * (eager - exact)).bfloat16(), in_16_bits, x)


@pytest.mark.slow
def test_a_search_finds_a_narrow_sum_that_a_single_call_excuses():
    def reference(x, bias):
        return F.layer_norm(x, x.shape[1:], torch.ones_like(bias), bias)

    def backwards(x, bias):
        return reference(x.flip(0), bias).flip(0)

    example = torch.randn(256, 64).bfloat16(), torch.zeros(64).bfloat16().requires_grad_()
    ones = torch.ones(512, 64).bfloat16()
    if torch.autograd.grad(reference(ones, example[1]), example[1], ones)[0][0] == 512:
        pytest.skip("this PyTorch adds up that gradient in float32")
    with pytest.warns(UserWarning, match=r"^grad_bias: in eager PyTorch"):
        assert_matches(backwards, reference, *example)
    Kernel(reference, reference, example).fuzz(cases=1)
    Kernel(backwards, reference, example, like_eager=True).fuzz(cases=1)
    with pytest.raises(Mismatch, match=r"^grad_bias") as caught:
        Kernel(backwards, reference, example).fuzz(cases=1)
    with pytest.raises(Mismatch, match=r"^grad_bias"):
        pasted(caught.value, backwards=backwards, reference=reference)
