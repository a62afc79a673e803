"""Runs in the worker: describes the naive backend."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array, portable


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    return {"version": f"NumPy {np.__version__}"}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append("sequential")
    return nullcontext()


def export(value: Array) -> tuple[Array, str]:
    return portable(value), value.dtype.name
