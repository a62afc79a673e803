"""Runs in the worker: describes JAX. Jitted or not, XLA computes every result."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    if option != "gpu":
        return {"version": f"jax {jax.__version__}"}
    if jax.default_backend() != "gpu":
        return {"missing": "JAX finds no GPU"}
    return {"version": f"jax {jax.__version__}, {jax.devices()[0].device_kind}"}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append(f"xla:{jax.default_backend()}")
    return nullcontext()


def export(value: jax.Array) -> tuple[Any, str]:
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array, array.dtype.name


def environment() -> str:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # A worker may hold the GPU.
    try:
        jax.devices()
    except RuntimeError:
        jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    return str(jax.print_environment_info(return_string=True))
