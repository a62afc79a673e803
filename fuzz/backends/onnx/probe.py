"""Runs in the worker: describes ONNX Runtime. Sessions name their one provider, so it computes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import onnxruntime


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    return {"version": f"onnxruntime {onnxruntime.__version__}"}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append("CPUExecutionProvider")
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array, array.dtype.name
