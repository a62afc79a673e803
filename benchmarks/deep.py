"""Deep references: modules that others wrote, beside `torch.testing.assert_close`."""

import copy
import time
import warnings
from collections import Counter
from functools import partial
from unittest import mock

import torch

import ulpfuzz
from ulpfuzz.report.markdown import table

from .kernels import pool

from deep.modules import RIGHT, TORCH, WRONG, built  # isort: skip

DTYPES = torch.float32, torch.bfloat16
TOLERANCES = {"default": {}, "1e-2": {"atol": 1e-2, "rtol": 1e-2}}


def modules():
    from .hugging_face import MODULES

    return TORCH | MODULES


def _results(module, x):
    """The output and each gradient, as a test by hand would compare them."""
    y, leaves = (module := copy.deepcopy(module))(x), [x, *module.parameters()]
    seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y.dtype)
    found = y, *torch.autograd.grad(y, leaves, seed, materialize_grads=True)
    return [own.detach().to(x.dtype) for own in found]


def _outcome(call):
    try:
        call()
    except (AssertionError, ulpfuzz.UsageError) as error:
        return "refused" if isinstance(error, ulpfuzz.UsageError) else "fails", str(error)
    return "passes", ""


def on_module(name, seed=0):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    counts = Counter()
    for dtype in DTYPES:
        module, x = built(*modules()[name], dtype, seed)
        for label, make in (RIGHT | WRONG).items():
            kernel, due = make(module), "passes" if label in RIGHT else "fails"
            with mock.patch("ulpfuzz.testing.matching._cause", return_value=None):
                outcome, text = _outcome(partial(ulpfuzz.assert_matches, kernel, module, x))
            counts[dtype, label, "ulpfuzz"] += outcome == due
            if outcome != due:
                print(f"{name}, {dtype}, {label}: {outcome} {text[:400]}", flush=True)
            pair = _results(kernel, x), _results(module, x)
            for key, tolerance in TOLERANCES.items():
                close = partial(torch.testing.assert_close, *pair, **tolerance)
                counts[dtype, label, key] += _outcome(close)[0] == due
    return counts


def _seconds(dtype):
    """The second call's, on a transformer layer of width 128 with gradients."""
    make = partial(torch.nn.TransformerEncoderLayer, 128, 2, 512, dropout=0)
    layer, x = built(make, (64, 2, 128), dtype)
    ulpfuzz.assert_matches(layer, layer, x)
    start = time.perf_counter()
    ulpfuzz.assert_matches(layer, layer, x)
    return time.perf_counter() - start


def deep():
    """Deep references

    Each module of `torch.nn` or `transformers` is the reference for three correct kernels and four
    wrong ones, with the gradients of its input and of every parameter. A cell counts the modules
    that get the right verdict. The last column has an `atol` and an `rtol` of 0.01.
    """
    with pool() as workers:
        counts = sum(workers.map(on_module, modules()), Counter())
    heads = [f"Of {len(modules())} modules", "Should", "ulpfuzz", "assert_close", "at 0.01"]
    rows = [
        [
            f"{label}, {str(dtype).removeprefix('torch.')}",
            "pass" if label in RIGHT else "fail",
            *(counts[dtype, label, key] for key in ("ulpfuzz", *TOLERANCES)),
        ]
        for dtype in DTYPES
        for label in RIGHT | WRONG
    ]
    times = ", ".join(f"{_seconds(dtype):.2f} s in {dtype}" for dtype in DTYPES)
    return f"{table(heads, rows)}\n\nA transformer layer of width 128: {times}"
