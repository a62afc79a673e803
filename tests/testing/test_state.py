"""What a kernel does besides returning values: its parameters, buffers, caches and keys."""

import copy
from collections import namedtuple
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from testing.test_deep import pasted
from torch import nn
from torch.utils.checkpoint import checkpoint

from ulpfuzz import Kernel, Mismatch, UsageError, assert_matches
from ulpfuzz.checking import check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.workers.inprocess import InProcess

pytestmark = pytest.mark.usefixtures("no_cause")


@pytest.fixture
def x():
    return torch.randn(4, 8, requires_grad=True)


def test_a_momentum_that_is_never_stored():
    def step(p, g, m):
        return p - 0.1 * m.mul_(0.9).add_(g)

    with pytest.raises(Mismatch, match=r"^m_after: 32 of 32"):
        assert_matches(lambda p, g, m: p - 0.1 * (0.9 * m + g), step, *torch.randn(3, 32))


def test_a_cache_that_is_returned_but_never_written():
    def append(cache, key):
        cache[2] = key
        return cache

    with pytest.raises(Mismatch, match=r"^cache_after: 4 of 12"):
        assert_matches(lambda c, k: append(c.clone(), k), append, torch.zeros(3, 4), torch.ones(4))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(w)
        return x * w

    @staticmethod
    def backward(ctx, g):
        (w,) = ctx.saved_tensors
        return g * w, torch.full_like(w, 1e6)


class Layer(nn.Module):
    def __init__(self, function, name="weight"):
        super().__init__()
        self.name, self.function = name, function
        setattr(self, name, nn.Parameter(torch.ones(8)))

    def forward(self, x):
        return self.function(x, getattr(self, self.name))


def widened(module):
    twin = copy.deepcopy(module).double()
    return lambda x: twin(x.double()).float()


WRAPPERS = {
    "Sequential": nn.Sequential,
    "compiled": partial(torch.compile, backend="eager"),
    "data parallel": nn.DataParallel,
    "lambda": lambda module: lambda x: module(x),
    "method": lambda module: module.forward,
    "partial": lambda module: partial(lambda own, x: own(x), module),
    "float64": widened,
}


@pytest.mark.parametrize("wrapped", WRAPPERS.values(), ids=WRAPPERS)
def test_a_parameter_is_found_through_any_wrapper(wrapped, x):
    plain = Layer(torch.mul)
    assert_matches(wrapped(Layer(torch.mul)), plain, x)
    for reference in (plain, nn.Sequential(plain), lambda x: plain(x)):
        with pytest.raises(Mismatch, match=r"^grad_(0_|arg_0_)?weight"):
            assert_matches(wrapped(Layer(Scale.apply)), reference, x)
    assert plain.weight.grad is None


def test_a_parameter_that_both_use_is_compared(x):
    fused, weight = Layer(Scale.apply), torch.ones(8, requires_grad=True)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        assert_matches(fused, lambda x: x * fused.weight, x)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        assert_matches(lambda x: Scale.apply(x, weight), lambda x: x * weight, x)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        assert_matches(lambda own, x: own(x), lambda own, x: x * own.weight, fused, x)


def test_a_parameter_with_another_name_must_be_paired(x):
    right, wrong, plain = Layer(torch.mul, "gamma"), Layer(Scale.apply, "gamma"), Layer(torch.mul)
    for kernel in (right, wrong):
        with pytest.raises(UsageError, match="the kernel's parameter gamma cannot be checked"):
            assert_matches(kernel, plain, x)
    with pytest.raises(UsageError, match="gamma cannot be checked"):
        Kernel(right, plain, (x,)).fuzz(cases=3)
    Kernel(right, plain, (x,), names={"gamma": "weight"}).assert_matches(x)
    Kernel(wrong, plain, (x,), names={"gamma": None, "weight": None}).assert_matches(x)
    with torch.no_grad():
        assert_matches(wrong, plain, x)
    with pytest.raises(UsageError, match="names: unknown parameter or buffer 'gama'"):
        Kernel(wrong, plain, (x,), names={"gama": "weight"})
    with pytest.raises(Mismatch, match=r"^grad_weight") as caught:
        Kernel(wrong, plain, (x,), names={"gamma": "weight"}).fuzz(cases=3)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        pasted(caught.value, wrong=wrong, kernel=wrong, plain=plain)


def test_running_statistics_are_compared_and_the_users_stay_as_they_were(x):
    reference = nn.BatchNorm1d(8)
    assert_matches(nn.BatchNorm1d(8), reference, x)
    assert Kernel(nn.BatchNorm1d(8), reference, (x,)).fuzz(cases=8, seed=0).compared > 4
    with pytest.raises(Mismatch, match=r"^running_mean_after"):
        assert_matches(nn.BatchNorm1d(8, momentum=0.9), reference, x)
    assert not reference.running_mean.any()
    assert reference.num_batches_tracked == 0


def test_training_batch_norm_as_a_function(x):
    def training(x, mean, var, momentum=0.1):
        return F.batch_norm(x, mean, var, training=True, momentum=momentum)

    assert_matches(training, training, x, torch.zeros(8), torch.ones(8))
    with pytest.raises(Mismatch, match=r"^mean_after"):
        assert_matches(partial(training, momentum=0.2), training, x, torch.zeros(8), torch.ones(8))


class Tracking(nn.Module):
    """It replaces its buffer, and does not write to it."""

    def __init__(self, decay, name="peak"):
        super().__init__()
        self.decay, self.name = decay, name
        self.register_buffer(name, torch.ones(8))

    def forward(self, x):
        if self.decay:
            setattr(self, self.name, getattr(self, self.name) * self.decay + x.detach().amax(0))
        return x * 2


def test_a_buffer_that_is_replaced_counts_as_changed(x):
    assert_matches(Tracking(0.9), reference := Tracking(0.9), x)
    assert reference.peak.equal(torch.ones(8))
    with pytest.raises(Mismatch, match=r"^peak_after"):
        assert_matches(Tracking(0.8), reference, x)
    with pytest.raises(Mismatch, match="changed its buffer peak"):
        assert_matches(Tracking(0.8), Tracking(0), x)
    for kernel in (Tracking(0.8, "top"), Tracking(0, "top")):
        with pytest.raises(UsageError, match=r"buffer (top|peak) cannot be checked"):
            assert_matches(kernel, reference, x)
    assert_matches(Tracking(0, "table"), Tracking(0), x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_has_its_parameters_too(x):
    layer = nn.Linear(8, 8)
    assert_matches(torch.jit.script(layer), layer, x)


def test_modules_are_judged_in_inference_mode(x):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.inference_mode():
        assert_matches(layer, layer, x[None] * 1)
        with pytest.raises(Mismatch):
            assert_matches(lambda x: layer(x) * 1.01, layer, x[None] * 1)


def test_results_are_matched_by_their_keys(x):
    def named(x):
        return {"mean": x.mean(1), "max": x.amax(1)}

    assert_matches(lambda x: {"max": x.amax(1), "mean": x.mean(1)}, named, x)
    assert_matches(lambda x: namedtuple("Both", "max mean")(x.amax(1), x.mean(1)), named, x)
    assert_matches(lambda x: (x.mean(1), x.amax(1)), named, x)
    with pytest.raises(Mismatch, match=r"^output"):
        assert_matches(lambda x: {"max": x.mean(1), "mean": x.amax(1)}, named, x)
    with pytest.raises(Mismatch, match=r"the keys \['mean', 'top'\]"):
        assert_matches(lambda x: {"mean": x.mean(1), "top": x.amax(1)}, named, x)


class Triple(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 3)
    backward = staticmethod(lambda ctx, grad: grad.mul_(3))


def test_an_upstream_gradient_may_be_overwritten_only_if_that_is_declared(x):
    with pytest.raises(Mismatch, match="changed its upstream gradient grad_output"):
        assert_matches(Triple.apply, lambda x: x * 3, x)
    Kernel(Triple.apply, lambda x: x * 3, (x,), mutates=["grad_output"]).assert_matches(x)


def test_a_sparse_gradient_is_compared_as_a_dense_one(x):
    indices = torch.tensor([1, 2, 1])
    assert_matches(partial(F.embedding, sparse=True), F.embedding, indices, x)
    assert_matches(F.embedding, partial(F.embedding, sparse=True), indices, x)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        assert_matches(partial(F.embedding, sparse=True, padding_idx=1), F.embedding, indices, x)


def test_reentrant_checkpointing(x):
    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=True)

    plain, fused = Layer(torch.mul), Layer(Scale.apply)
    assert_matches(checkpointed(F.silu), F.silu, x)
    assert_matches(F.silu, checkpointed(F.silu), x)
    assert_matches(checkpointed(plain), plain, x)
    with pytest.raises(Mismatch, match=r"^grad_weight"):
        assert_matches(checkpointed(fused), plain, x)
    assert plain.weight.grad is fused.weight.grad is x.grad is None


def test_a_case_that_was_stored_without_the_buffers_still_runs(x):
    served = Kernel(nn.BatchNorm1d(8, momentum=0.9), nn.BatchNorm1d(8), (x,))._served
    stored = Kernel(*[nn.BatchNorm1d(8, track_running_stats=False)] * 2, (x,))._served
    old = InProcess(stored).references[stored.name].case(stored.subject.example, {})
    assert "running_mean" not in old.inputs
    (outcome,) = check(InProcess(served), Judge(old))
    assert (outcome.verdict, outcome.output) == ("wrong", "running_mean_after")
    assert "output" in served.run(stored.subject.tensors, {}, 1, {})
