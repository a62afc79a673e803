"""Runs in the worker: describes ONNX Runtime. Sessions name their one provider, so it computes."""

import platform
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import packages_distributions
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnxruntime

_CUDA = "CUDAExecutionProvider"
_CONVOLUTION = """<ir_version: 10, opset_import: ["" : 22]>
    graph (float[1,1,3,3] x, float[1,1,3,3] w) => (float[1,1,1,1] y) { y = Conv (x, w) }"""


def warm_up(onnx: ModuleType, provider: str) -> str:
    """Run a convolution, which loads the provider's libraries. Returns why it cannot, or ""."""
    model, ones = onnx.parser.parse_model(_CONVOLUTION), np.ones((1, 1, 3, 3), np.float32)
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=[provider], enable_fallback=0
        )
        # One that fails to load is only logged, and the CPU takes its place.
        if provider not in session.get_providers():
            return f"{provider} does not load; it needs a GPU, its driver, CUDA and cuDNN"
        session.run(None, {"x": ones, "w": ones})
    except Exception as error:  # Its own exceptions have no common base.
        return f"{provider} does not start: {error}"
    return ""


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    version = f"onnxruntime {onnxruntime.__version__}"
    if option != "cuda":
        return {"version": version}
    if _CUDA not in onnxruntime.get_available_providers():  # Those that it was built with.
        return {"missing": "needs the onnxruntime-gpu package"}
    if missing := warm_up(prelude["onnx"], _CUDA):
        return {"missing": missing}
    return {"version": version, "gpu": True}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels.append(_CUDA if option == "cuda" else "CPUExecutionProvider")
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    foreign = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if foreign else array, array.dtype.name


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
