"""Runs in the worker: describes JAX. Jitted or not, XLA computes every result."""

import os
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

PROGRAMS_KEPT = 256
"""A failure is examined long after its compile, and each program holds only about a megabyte."""


def warm_up() -> None:
    """Pay for the context, the compiler and the libraries before a case is timed or measured."""
    x = np.ones((2, 8, 8, 8), np.float32)
    jax.jit(lambda x: jax.lax.conv(x @ x, x, (1, 1), "SAME"))(x).block_until_ready()


def _why_no_gpu() -> str:
    """JAX only logs why a plug-in failed, unless it is asked for that platform by name."""
    if not (plugins := [entry.name for entry in entry_points(group="jax_plugins")]):
        return "JAX finds no GPU"
    try:
        jax.devices("rocm" if "rocm" in plugins[0] else "cuda")
    except RuntimeError as error:
        return f"JAX finds no GPU: {error}"
    return "JAX finds no GPU"


def describe(platform: str, prelude: dict[str, Any]) -> dict[str, Any]:
    if platform == "cpu":
        if find_spec("jax_plugins"):  # The first call loads their libraries too.
            jax.numpy.zeros(()).block_until_ready()
        return {"version": f"jax {jax.__version__}"}
    try:
        if platform == "gpu" and jax.default_backend() != "gpu":
            return {"missing": _why_no_gpu()}
        warm_up()
    except RuntimeError as error:
        return {"missing": f"JAX cannot use the device {platform}: {error}"}
    device = jax.devices()[0]
    memory = device.memory_stats() or {}
    free = memory["bytes_limit"] - memory["bytes_in_use"] if "bytes_limit" in memory else None
    version = f"jax {jax.__version__}, {device.device_kind}"
    return {"version": version, "gpu": True, "free_gpu_bytes": free}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append(f"xla:{jax.default_backend()}")
    return nullcontext()


def export(value: jax.Array) -> tuple[Any, str]:
    array = np.array(value)
    foreign = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if foreign else array, array.dtype.name


def environment() -> str:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # A worker may hold the GPU.
    try:
        jax.devices()
    except RuntimeError:
        jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    return str(jax.print_environment_info(return_string=True))
