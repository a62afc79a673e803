"""Ways for a model to run a norm of its own. Each is wrong: it forgets the square root."""

import ctypes

import numpy as np
import torch
from torch import nn


def wrong_norm(x):
    return x / (x * x).mean(-1, keepdims=True)


def at_address(address, shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), tuple(shape))


def through_a_pointer(x):
    """A Triton kernel is launched like this."""
    out = torch.empty_like(x)
    at_address(out.data_ptr(), x.shape)[:] = wrong_norm(at_address(x.data_ptr(), x.shape))
    return out


def through_numpy(x):
    out = torch.empty_like(x)
    out.numpy()[:] = wrong_norm(x.detach().numpy())
    return out


def unseen(x):
    """Like C++, this reaches the memory without a call that Python can see."""
    with torch._C.DisableTorchFunction():
        return at_address(x.data_ptr(), x.shape)


def filling(x):
    out = torch.empty(x.shape)
    unseen(out)[:] = wrong_norm(unseen(x))
    return out


def filling_with_zeros(x):
    out = x.new_empty(x.shape)
    unseen(out)[:] = 0
    return out


def in_place(x):
    unseen(x)[:] = wrong_norm(unseen(x))
    return x


class Raw(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return through_a_pointer(x)


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()


@torch.library.custom_op("mine::relu", mutates_args=())
def named_like_an_op(input: torch.Tensor) -> torch.Tensor:
    return through_numpy(input)


@torch.library.custom_op("mine::copy", mutates_args=["out"])
def named_like_a_move(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(through_numpy(x))


def with_an_out_argument(x):
    named_like_a_move(x, out := torch.empty_like(x))
    return out


OUTSIDE = "custom kernel in 1"
NORMS = {
    "pointer": (through_a_pointer, OUTSIDE),
    "numpy": (through_numpy, OUTSIDE),
    "numpy, copied back": (lambda x: torch.tensor(wrong_norm(np.asarray(x))), OUTSIDE),
    "lists": (lambda x: torch.tensor(wrong_norm(np.float32(x.tolist())).tolist()), OUTSIDE),
    "extension": (filling, OUTSIDE),
    "extension, all zeros": (filling_with_zeros, OUTSIDE),
    "extension, in place": (in_place, OUTSIDE),
    "extension, then a copy": (lambda x: filling(x).T.contiguous().T, OUTSIDE),
    "extension, own memory": (lambda x: torch.from_numpy(wrong_norm(unseen(x))), OUTSIDE),
    "function": (Raw.apply, "Raw"),
    "function, no_grad": (torch.no_grad()(lambda x: Raw.apply(x)), "Raw"),
    "function of operators": (Identity.apply, "Identity"),
    "custom op": (named_like_an_op, "mine::relu"),
    "custom op, no result": (with_an_out_argument, "mine::copy"),
}
"""Each with the name under which it must be listed."""


class Norm(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_norm(function=Raw.apply):
    return nn.Sequential(nn.Linear(4, 4), Norm(function), nn.Tanh())
