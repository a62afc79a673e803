"""Pooling, composed from `reduce_window`."""

from dataclasses import replace
from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops.pool import pool_windows
from ulpfuzz.strategies.ops.windows import Window

from ..base import as_sliding, unless
from .formula import Formula, Writer, Writers, one_call


def _geometry(windows: list[Window], leading: int) -> str:
    axes = [Window(1, 1, 1, 1, 0, 0)] * leading + windows
    padding = [(w.before, w.after + w.overhang) for w in axes]
    text = f"{[w.kernel for w in axes]}, {[w.stride for w in axes]}, {padding}"
    dilation = tuple(w.dilation for w in axes)
    return text + (f", window_dilation={dilation}" if max(dilation) > 1 else "")


def _average(case: Case) -> Formula:
    unless(DTYPES[case.dtype].floating, "no integer average")
    shape, params = case.inputs["input"].shape, case.params
    windows = pool_windows(shape, params)
    counted = [
        replace(w, size=w.before + w.size + w.after, before=0, after=w.overhang, ceil_mode=False)
        if params["count_include_pad"]
        else w
        for w in windows
    ]
    ones = f"jnp.ones({[w.size for w in counted]}, input.dtype)"
    count = f"jax.lax.reduce_window({ones}, 0.0, jax.lax.add, {_geometry(counted, 0)})"
    geometry = _geometry(windows, len(shape) - len(windows))
    lines = [
        f"total = jax.lax.reduce_window(input, 0.0, jax.lax.add, {geometry})",
        f"output = total / {params.get('divisor_override') or count}",
    ]
    return Formula(lines, composed=True)


def _maximum(case: Case) -> Formula:
    shape, dtype = case.inputs["input"].shape, DTYPES[case.dtype]
    windows = pool_windows(shape, case.params)
    lowest = "-np.inf" if dtype.floating else f"np.{dtype.name}({dtype.lowest})"
    geometry = _geometry(windows, len(shape) - len(windows))
    return one_call(f"jax.lax.reduce_window(input, {lowest}, jax.lax.max, {geometry})")


def _adaptive(plain: Writer, case: Case) -> Formula:
    return plain(as_sliding(case))


OPS: Writers = {
    f"{prefix}{kind}_pool{rank}d": partial(_adaptive, write) if prefix else write
    for kind, write in (("avg", _average), ("max", _maximum))
    for prefix in ("", "adaptive_")
    for rank in (1, 2, 3)
}
