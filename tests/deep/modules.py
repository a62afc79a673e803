"""Modules that others wrote, each with an input; correct twins of them, and wrong ones."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


class Called(nn.Module):
    """A module with the call that gives its main output for one tensor."""

    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, x):
        return self.call(self.inner, x)


def first(module, x):
    return module(x)[0]


def encoder(**options):
    return nn.TransformerEncoderLayer(64, 4, 128, 0, batch_first=True, **options)


def decoding(module, x):
    causal = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return module(x, x.flip(1), tgt_mask=causal)


def convolutions(norm, activation):
    return nn.Sequential(
        *(nn.Conv2d(4, 16, 3, padding=1, bias=False), norm(), activation()),
        *(nn.Conv2d(16, 16, 3, padding=1), activation(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 1)),
    )


def perceptron(activation):
    return nn.Sequential(
        *(nn.Linear(64, 128), activation(), nn.Linear(128, 128), activation(), nn.Linear(128, 64))
    )


TOKENS, IMAGES = (2, 24, 64), (4, 4, 12, 12)
TORCH = {
    "encoder layer": (encoder, TOKENS),
    "encoder layer, norm first": (lambda: encoder(norm_first=True, activation="gelu"), TOKENS),
    "three encoder layers": (lambda: nn.TransformerEncoder(encoder(), 3), TOKENS),
    "decoder layer": (
        lambda: Called(nn.TransformerDecoderLayer(64, 4, 128, 0, batch_first=True), decoding),
        TOKENS,
    ),
    "multi-head attention": (
        lambda: Called(nn.MultiheadAttention(64, 4, batch_first=True), lambda m, x: m(x, x, x)[0]),
        TOKENS,
    ),
    "LSTM": (lambda: Called(nn.LSTM(64, 32, batch_first=True), first), TOKENS),
    "two-way LSTM of two layers": (
        lambda: Called(nn.LSTM(64, 32, 2, batch_first=True, bidirectional=True), first),
        (2, 8, 64),
    ),
    "GRU": (lambda: Called(nn.GRU(64, 32, batch_first=True), first), TOKENS),
    "RNN": (lambda: Called(nn.RNN(64, 32, batch_first=True), first), TOKENS),
    "RNN with ReLU": (
        lambda: Called(nn.RNN(64, 32, nonlinearity="relu", batch_first=True), first),
        TOKENS,
    ),
    "perceptron with ReLU": (lambda: perceptron(nn.ReLU), TOKENS),
    "perceptron with SiLU": (lambda: perceptron(nn.SiLU), TOKENS),
    "convolutions with batch norm": (
        lambda: convolutions(lambda: nn.BatchNorm2d(16), nn.ReLU),
        IMAGES,
    ),
    "convolutions with group norm": (
        lambda: convolutions(lambda: nn.GroupNorm(4, 16), nn.GELU),
        IMAGES,
    ),
    "upsampling block": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(4, 8, 4, 2, 1),
            nn.InstanceNorm2d(8, affine=True),
            nn.LeakyReLU(0.2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.Conv2d(8, 4, 3, padding=1),
        ),
        (2, 4, 6, 6),
    ),
}


def built(make, shape, dtype, seed=0):
    torch.manual_seed(seed)
    return make().to(dtype), torch.randn(shape).to(dtype).requires_grad_()


class _Reordered(TorchFunctionMode):
    """Adds up the terms of each linear layer from the last, in four parts, in float32."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is not F.linear:
            return func(*args, **(kwargs or {}))
        x, weight, bias = (*args, (kwargs or {}).get("bias"))[:3]
        parts = (own.float().flip(-1).tensor_split(4, -1) for own in (x, weight))
        total = sum(map(F.linear, *parts))
        return (total if bias is None else total + bias).to(x.dtype)


def _reordered(module, x):
    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with _Reordered(), sdpa_kernel(SDPBackend.MATH):
            return module(x)
    finally:
        torch.backends.mkldnn.enabled = enabled


def _last_row_zero(y):
    """Of an image, that is the last row of each channel, since a ReLU may have zeroed one."""
    kept = torch.ones(y.shape, dtype=y.dtype)
    kept[-1, ..., -1, :] = 0
    return y * kept


def _one_moved(y):
    """By the root mean square of all."""
    moved = torch.zeros(y.shape, dtype=y.dtype)
    moved.view(-1)[y.numel() * 3 // 7] = y.detach().square().mean().sqrt()
    return y + moved


def _scaled(y):
    return y * (1.1 if y.dtype == torch.bfloat16 else 1.01)


def _only_backward(change):
    """Leaves the output right, and spoils the gradients."""
    return lambda y: y.detach() + (change(y) - change(y).detach())


RIGHT = {
    "itself": lambda module: module,
    "float64 twin": lambda module: Called(
        copy.deepcopy(module).double(), lambda twin, x: twin(x.double()).to(x.dtype)
    ),
    "reordered twin": lambda module: Called(copy.deepcopy(module), _reordered),
}
WRONG = {
    name: lambda module, change=change: Called(module, lambda own, x: change(own(x)))
    for name, change in {
        "last row zero": _last_row_zero,
        "one element moved": _one_moved,
        "scaled": _scaled,
        "gradients scaled": _only_backward(_scaled),
    }.items()
}
