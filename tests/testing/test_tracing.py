"""What a reference may be written with. Eager PyTorch is the kernel, so it must always pass."""

import math

import pytest
import torch
import torch.nn.functional as F

from ulpfuzz import Mismatch, UsageError, assert_matches
from ulpfuzz.backends.own.example import on_example
from ulpfuzz.backends.own.subject import Subject

TABLE = torch.linspace(-1, 1, 8)
MASK = torch.arange(48).reshape(6, 8) % 3 == 1
INDEX = torch.tensor([3, 0, 5, 1, 1, 2])


def in_place(x, y):
    z = x * 2
    z[:, ::2] += y[:, 1::2]
    z[1].mul_(y[0]).sub_(1)
    z.t()[3] = 0.5
    return z


def scan(x, y):
    state, out = torch.zeros_like(x[0]), torch.empty_like(x)
    for step in range(len(x)):
        state = state * torch.sigmoid(y[step]) + x[step]
        out[step] = state
    return out


def masked_update(x, y):
    z = x.clone()
    z[MASK] = 0
    z[INDEX[:3]] = y[:3]
    return z


def straight_through(x, y):
    with torch.no_grad():
        scale = y.abs().amax()
    return x + (x.floor() - x).detach() + x.data * y / scale


def experts(x, y):
    weights, chosen = x.float().softmax(-1).topk(2, -1)
    out = torch.zeros_like(y)
    for expert in range(8):
        token, slot = torch.where(chosen == expert)
        out.index_add_(0, token, (y[token] * weights[token, slot, None] * expert).to(y.dtype))
    return out


def rotary(x, y):
    angles = torch.outer(torch.arange(6.0), 100 ** -(torch.arange(0, 8, 2) / 8))
    cos, sin = (part.to(x.dtype) for part in (angles.cos(), angles.sin()))
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2) + y


def lowest_mask(x, y):
    bias = (1 - torch.ones(6, 6, dtype=x.dtype).tril()) * torch.finfo(x.dtype).min
    return (x @ y.T / math.sqrt(8) + bias).softmax(-1, dtype=torch.float32).to(x.dtype) @ y


def spelt_softmax(x, y):
    scores = (x * y).float().masked_fill(MASK, torch.finfo(torch.float32).min)
    weights = (scores - scores.max(-1, keepdim=True).values).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def heads(x):
    return x.reshape(1, 6, 2, 4).transpose(1, 2)


REFERENCES = {
    "casts": lambda x, y: (x.float().pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt().type_as(x) * y,
    "float32 weight": lambda x, y: (x * TABLE).to(x.dtype) + y,
    "two casts": lambda x, y: (x.float() * y - x.float() * (y + 0.1)).to(x.dtype),
    "alpha": lambda x, y: torch.add(x, y, alpha=0.1).sub(y, alpha=3),
    "double": lambda x, y: (x.double() * y.double()).exp().to(x.dtype),
    "einsum": lambda x, y: torch.einsum("ij,kj,kl->il", x, y, y),
    "einsum diagonal": lambda x, y: torch.einsum("ii,ij->j", x[:, :6], y),
    "chunk": lambda x, y: F.silu(x.chunk(2, -1)[0]) * y.split([3, 4, 1], -1)[1],
    "unbind": lambda x, y: sum(x.unbind(0)) * y[-1],
    "tril": lambda x, y: x.tril(1) + y.triu(),
    "masked_fill": lambda x, y: (x + y).masked_fill(MASK, -torch.inf).softmax(-1),
    "infinite output": lambda x, y: (x + y).masked_fill(MASK, -torch.inf),
    "gather": lambda x, y: -(x * y).log_softmax(-1).gather(1, INDEX[:, None]).squeeze(1),
    "take_along_dim": lambda x, y: y.take_along_dim(x.argsort(-1), -1) * x,
    "indexing": lambda x, y: x[torch.arange(6), INDEX] + y[INDEX].sum(1) + x[MASK].mean(),
    "index_put": lambda x, y: x.index_put((INDEX,), y, accumulate=True),
    "embedding": lambda x, y: F.embedding(INDEX, x) * y.index_select(0, INDEX),
    "topk": lambda x, y: (x.topk(3).values * y[:, :3], x.topk(3).indices.int()),
    "scatter": lambda x, y: torch.zeros_like(x).scatter(1, *reversed(x.topk(2))) * y,
    "one_hot": lambda x, y: F.one_hot(x.argmax(-1), 8) * y + x,
    "max": lambda x, y: (x.max(), *y.min(0), torch.max(x, y)),
    "where": lambda x, y: torch.where((x > 0) & ~(y < -1) | MASK, x, 0.1 * y),
    "mask product": lambda x, y: (x > y).to(x.dtype) * x + (y >= 0).sum(-1, keepdim=True),
    "clamp": lambda x, y: x.clamp(min=-0.5) + y.clamp_max(0.3) + x.clamp(-y.abs(), y.abs()),
    "scalars": lambda x, y: (1 - x) / 3 + 2 / (y * y + 1) + 2**x + x**3 + (y.abs() + 1) ** 0.3,
    "cat": lambda x, y: torch.cat([-x[:, 4:], x[:, :4], y], -1).roll(3, -1).flip(0),
    "repeat": lambda x, y: x.repeat(2, 1) * y.repeat_interleave(2, 0) + x[0].expand(12, 8),
    "pad": lambda x, y: F.pad(x, (2, 0)) + F.pad(y[None], (1, 1), mode="reflect")[0],
    "unfold": lambda x, y: x.unfold(1, 3, 1).sum(-1) + y.diagonal()[:, None],
    "norms": lambda x, y: F.layer_norm(x, [8], y[0], y[1]) + F.rms_norm(x, [8], y[2], 1e-5),
    "mixed norm": lambda x, y: F.layer_norm(x * y, [8], TABLE, TABLE),
    "group_norm": lambda x, y: F.group_norm(x.view(2, 4, 6), 2, y[0, :4], y[1, :4]),
    "normalize": lambda x, y: (
        F.normalize(x, dim=-1) * y.norm() + F.cosine_similarity(x, y)[:, None]
    ),
    "var_mean": lambda x, y: (*torch.var_mean(x, -1, unbiased=False), y.std(0)),
    "activations": lambda x, y: F.gelu(x, approximate="tanh") * F.softplus(y) + F.relu(x) ** 2,
    "softcap": lambda x, y: 30 * torch.tanh(x / 30) - F.logsigmoid(y) + F.glu(x).sum(),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=0.5).lerp(y, 0.1),
    "scans": lambda x, y: x.cumsum(-1) + y.logsumexp(0),
    "linear": lambda x, y: F.linear(x, y, y[:, 0]) + torch.addmm(x[:, :6], x, y.T),
    "conv": lambda x, y: F.conv1d(x[None], y[:, None, :3], padding=2, groups=6)[..., :8],
    "pool": lambda x, y: F.max_pool1d(x[None], 2) + F.avg_pool1d(y[None], 2),
    "cross_entropy": lambda x, y: F.cross_entropy(
        x * y, INDEX, ignore_index=1, label_smoothing=0.1
    ),
    "kl_div": lambda x, y: F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean"),
    "mse": lambda x, y: F.mse_loss(x, y) + F.binary_cross_entropy_with_logits(x, y.sigmoid()),
    "attention": lambda x, y: F.scaled_dot_product_attention(*map(heads, (x, y, y)), ~MASK[:, :6]),
    "attention bias": lambda x, y: F.scaled_dot_product_attention(*map(heads, (x, y, y)), x[:, :6]),
    "dropout off": lambda x, y: F.dropout(x, 0.5, training=False) * F.dropout(y, 0.0),
    "nan_to_num": lambda x, y: torch.nan_to_num(x * y) + x.isfinite(),
    "item": lambda x, y: x / y.abs().max().item() if x.sum() < 1e3 else y,
    "out": lambda x, y: torch.mul(x.detach(), 2, out=torch.empty_like(x)) + y,
    "nested": lambda x, y: {"sum": x + y, "parts": [x * y, None]},
    **{own.__name__: own for own in (in_place, scan, masked_update, straight_through, experts)},
    **{own.__name__: own for own in (rotary, lowest_mask, spelt_softmax)},
}


def arguments(dtype):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(6, 8, generator=generator).to(dtype).requires_grad_() for _ in range(2)]


@pytest.mark.filterwarnings("ignore:.*in eager PyTorch")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", REFERENCES)
def test_a_reference_matches_itself_and_everything_is_judged(name, dtype):
    assert_matches(REFERENCES[name], REFERENCES[name], *arguments(dtype))


@pytest.mark.parametrize("name", REFERENCES)
def test_the_trace_covers_it(name):
    subject = Subject(REFERENCES[name], REFERENCES[name], arguments(torch.float32), {})
    assert not on_example(subject).graph.sampled


@pytest.mark.parametrize("name", REFERENCES)
def test_a_slope_that_is_a_thousandth_off_is_a_mismatch(name, no_cause):
    def kernel(*tensors):
        return REFERENCES[name](*(x.detach() + (x - x.detach()) * 1.001 for x in tensors))

    with pytest.raises(Mismatch, match=r"^grad_"):
        assert_matches(kernel, REFERENCES[name], *arguments(torch.float32))


@pytest.mark.parametrize(
    ("reference", "named"),
    [
        (lambda x, y: F.dropout(x, 0.5), "random numbers.*pass mask = "),
        (lambda x, y: torch.fft.fft(x).real + torch.rand(8), "random numbers"),
        (lambda x, y: F.scaled_dot_product_attention(x, y, y, dropout_p=0.1), "random numbers"),
        (lambda x, y: x.to(torch.uint16), "uint16"),
        (lambda x, y: torch.from_numpy(x.detach().numpy() * 2), "outside PyTorch"),
        (lambda x, y: TABLE.add_(x[0]), "not its argument"),
    ],
)
def test_what_no_judge_can_follow_is_named(reference, named):
    with pytest.raises(UsageError, match=named):
        assert_matches(reference, reference, *arguments(torch.float32))
    assert TABLE[0] == -1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8])
@pytest.mark.parametrize(
    "reference, wrapping",
    [
        (lambda x, n: torch.add(x, n, alpha=100), lambda x, n: x + n * 100),
        (lambda x, n: torch.sub(x, n, alpha=100), lambda x, n: x - n * 100),
        (lambda x, n: torch.rsub(n, x, alpha=100), lambda x, n: x - n * 100),
        (lambda x, n: x * (0.5 - n), lambda x, n: x * (0.5 + -n)),
    ],
)
def test_an_integer_is_promoted_before_it_is_scaled_or_negated(dtype, reference, wrapping):
    x, n = torch.tensor([1.5, -2, 3]), torch.tensor([3, 128, 7]).to(dtype)
    assert_matches(reference, reference, x, n)
    with pytest.raises(Mismatch):
        assert_matches(wrapping, reference, x, n)
