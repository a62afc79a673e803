"""Runs in the worker: describes JAX. Every program is jitted, so XLA computes every result."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    return {"version": f"jax {jax.__version__}"}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append(f"xla:{jax.default_backend()}")
    return nullcontext()


def export(value: jax.Array) -> tuple[Any, str]:
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array, array.dtype.name


def environment() -> str:
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    return str(jax.print_environment_info(return_string=True))
