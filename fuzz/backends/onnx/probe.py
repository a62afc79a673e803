"""Runs in the worker: describes ONNX Runtime. Sessions name their one provider, so it computes."""

import platform
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import packages_distributions
from typing import Any

import numpy as np
import onnx
import onnxruntime


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    if option == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return {"missing": "needs the onnxruntime-gpu package"}
    return {"version": f"onnxruntime {onnxruntime.__version__}"}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append("CUDAExecutionProvider" if option == "cuda" else "CPUExecutionProvider")
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array, array.dtype.name


def environment() -> str:
    packaged = any(
        name.startswith("onnxruntime") for name in packages_distributions().get("onnxruntime", ())
    )
    facts = {
        "Platform": platform.system(),
        "OS Version": platform.platform(),
        "ONNX Runtime Installation": "Released Package" if packaged else "Built from Source",
        "ONNX Runtime Version or Commit ID": onnxruntime.__version__,
        "ONNX Runtime API": f"Python {platform.python_version()}",
        "Architecture": platform.machine(),
        "ONNX": onnx.__version__,
        "Build": onnxruntime.get_build_info(),
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items())
