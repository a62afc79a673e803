"""Compiled chains of steps give the very bits that NumPy gives, apart from the order of a sum."""

import itertools

import numpy as np
import pytest
import torch
from support import drawn

import ulpfuzz
from ulpfuzz import Case, Tensor
from ulpfuzz.arithmetic import bounded, compiling, fusing, plain
from ulpfuzz.arithmetic.recording import recorded
from ulpfuzz.arithmetic.traits import FLUSHES, OWN_KERNEL, TYPICAL
from ulpfuzz.oracle import expected, judge
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.testing import matching

ODD = np.array([0, -0.0, 1, -2.5, 5e-324, 1e308, np.inf, -np.inf, np.nan] * 3)


@pytest.fixture
def loops(monkeypatch):
    """For each run of a compiled loop, whether its conditions held. Blocks are small here."""
    held, run = [], compiling.run

    def counted(*arguments):
        held.append((found := run(*arguments)) is not None)
        return found

    monkeypatch.setattr(compiling, "run", counted)
    monkeypatch.setattr(bounded, "BLOCK", 70)
    monkeypatch.setattr(judge, "BLOCK", 70)
    monkeypatch.setattr(bounded, "HELD_WHOLE", 140)
    monkeypatch.setattr(plain, "HELD_WHOLE", 140)
    monkeypatch.setattr(fusing, "FUSED_FROM", 0)
    return held


def evaluated(case, traits):
    arithmetic = expected.arithmetic_for(case, traits)
    with np.errstate(all="ignore"):
        results = expected.evaluate(case, arithmetic).values()
        usual = [x.usual if isinstance(x, bounded.Choice) else x for x in results]
        arrays = [own for x in usual for own in (x.value, np.broadcast_to(x.radius, x.shape))]
    return arrays, arithmetic.overflowed


def assert_same_as_numpy(case, traits, monkeypatch):
    fused, overflowed = evaluated(case, traits)
    with monkeypatch.context() as patch:
        patch.setattr(fusing, "FUSED_FROM", np.inf)
        arrays, plainly = evaluated(case, traits)
    assert overflowed == plainly
    for own, other in zip(fused, arrays, strict=True):
        if case.spec.accumulates:
            size = np.abs(other).max(initial=0, where=np.isfinite(other))
            np.testing.assert_allclose(own, other, rtol=1e-9, atol=size * 1e-13)
        else:
            np.testing.assert_array_equal(own, other)


@pytest.mark.parametrize("op", [op for op, dtype in compiling._CODE if dtype == "float64"])
def test_each_instruction_is_numpys_function_on_odd_values(op):
    def function(a, b):
        if op == "view":
            return [(a.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)]
        ufunc = getattr(np, op)
        return [np.where(True, ufunc(*(a, b)[: ufunc.nin]), 0.0)]

    arrays = [ODD[None, :], ODD[:, None]]
    with np.errstate(all="ignore"):
        formula, _ = recorded(function, arrays, compiling.knows)
        wanted = np.broadcast_to(function(*arrays)[0], (ODD.size,) * 2)
    assert compiling.available()
    np.testing.assert_array_equal(compiling.run(formula, arrays)[0], wanted)


@pytest.mark.parametrize("shape", [(3, 2, 16), (3, 2, 37), (1, 5, 17), (4, 6, 3), (41,)])
def test_a_loop_adds_each_term_once_over_any_axes(shape):
    whole = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    arrays = [whole, whole[..., :1]]
    formula, _ = recorded(lambda a, b: [a * b, -b], arrays, compiling.knows)
    for count in range(1, len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            terms = whole * arrays[1], np.broadcast_to(-arrays[1], shape)
            for found, own in zip(compiling.run(formula, arrays, axes), terms, strict=True):
                np.testing.assert_array_equal(found, own.sum(axes, keepdims=True), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: [np.exp(a)],
        lambda a: [a[::-1]],
        lambda a: [np.asarray(a)],
        lambda a: [a / np.maximum.reduce(a, None)],
        lambda a: [a if (a > 3).any() else -a],
        lambda a: [a + np.arange(32)],
    ],
)
def test_what_is_not_elementwise_is_not_recorded(function):
    assert recorded(function, [np.arange(1.0, 33)], compiling.knows) is None


@pytest.mark.parametrize("traits", [(), (FLUSHES,), (OWN_KERNEL,), (TYPICAL,)])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [("layer_norm", "bfloat16"), ("mse_loss", "float16"), ("silu", "float32"), ("var", "float32")],
)
def test_a_fused_reference_is_the_same(op, dtype, traits, loops, monkeypatch):
    for case in drawn(2, [op], [dtype], lambda case: 400 < case.inputs["input"].size < 3000):
        for own in (case, *(with_values(case, kind, 1) for kind in ("special", "extreme"))):
            assert_same_as_numpy(own, traits, monkeypatch)
    assert any(loops)


@pytest.mark.parametrize("late", [3e38, np.inf, np.nan])
def test_a_block_that_leaves_the_range_is_left_to_numpy(late, loops, monkeypatch):
    values = np.linspace(1, 2, 700)
    values[500] = late
    tensor = Tensor.of(values, "float32")
    assert_same_as_numpy(Case("mul", {"input": tensor, "other": tensor}), (), monkeypatch)
    assert True in loops
    assert False in loops


def test_a_gradient_that_is_wrong_only_where_the_upstream_one_repeats_is_seen(monkeypatch):
    def scaled(x):
        return x * 3

    def wrong(x):
        if x.requires_grad:  # Its last row's gradient is that of the first.
            x.register_hook(lambda grad: torch.cat([grad[:-1], grad[:1]]))
        return x * 3

    monkeypatch.setattr(matching, "_PERIOD", 101)
    x = torch.linspace(1, 2, 40 * 32).reshape(40, 32).requires_grad_()
    ulpfuzz.assert_matches(lambda x: scaled(x), scaled, x)
    with pytest.raises(ulpfuzz.Mismatch, match="grad_x"):
        ulpfuzz.assert_matches(wrong, scaled, x)


def test_a_fused_reference_passes_a_kernel_and_sees_one_wrong_element(loops):
    def scaled(x, weight):
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True))).to(x.dtype) * weight

    def wrong(x, weight):
        result = scaled(x, weight)
        if len(x) == 40:
            result[31, 17] *= 1.125
        return result

    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(own, generator=generator).bfloat16() for own in ((40, 33), (33,)))
    ulpfuzz.assert_matches(lambda x, weight: scaled(x, weight), scaled, x.requires_grad_(), weight)
    assert sum(loops) > 40
    with pytest.raises(ulpfuzz.Mismatch, match=r"\[31, 17\]"):
        ulpfuzz.assert_matches(wrong, scaled, x.detach(), weight)
