"""Runs in the worker: describes an ONNX runtime. A session has one provider, so that computes."""

import platform
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import packages_distributions
from types import ModuleType
from typing import Any

import numpy as np

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CONVOLUTION = """<ir_version: 10, opset_import: ["" : 22]>
    graph (float[1,1,3,3] x, float[1,1,3,3] w) => (float[1,1,1,1] y) { y = Conv (x, w) }"""


def warm_up(onnx: ModuleType, provider: str) -> str:
    """Run a convolution, which loads the provider's libraries. Returns why it cannot, or ""."""
    import onnxruntime

    model, ones = onnx.parser.parse_model(_CONVOLUTION), np.ones((1, 1, 3, 3), np.float32)
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=[provider], enable_fallback=0
        )
        # One that fails to load is only logged, and the CPU takes its place.
        if provider not in session.get_providers():
            return f"{provider} does not load; it needs its device, a driver and its libraries"
        session.run(None, {"x": ones, "w": ones})
    except Exception as error:  # Its own exceptions have no common base.
        return f"{provider} does not start: {error}"
    return ""


def _of_an_interface(setup: dict[str, Any]) -> dict[str, Any]:
    if not callable(setup.get("prepare")):
        return {"missing": "its setup has no function `prepare`, as ONNX's backend interface has"}
    package = sys.modules.get(setup["__name__"].partition(".")[0])
    number = setup.get("__version__") or getattr(package, "__version__", "")
    name = setup["__name__"].replace("<run_path>", "ONNX runtime")
    return {"version": f"{name} {number}".strip()}


def describe(provider: str, prelude: dict[str, Any]) -> dict[str, Any]:
    if not provider:
        return _of_an_interface(prelude["setup"])
    version, present = (
        f"onnxruntime {prelude['ort'].__version__}",
        prelude["ort"].get_available_providers(),
    )
    if provider == _CPU:
        return {"version": version}
    if provider not in present:  # Those that it was built with.
        others = f"this build has no {provider}; it has {', '.join(present)}"
        return {"missing": "needs the onnxruntime-gpu package" if provider == _CUDA else others}
    if missing := warm_up(prelude["onnx"], provider):
        return {"missing": missing}
    return {"version": f"{version}, {provider}", "gpu": True}


def watch(provider: str, kernels: list[str]) -> AbstractContextManager[None]:
    kernels += [provider] if provider else []
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    foreign = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if foreign else array, array.dtype.name


def environment() -> str:
    import onnx
    import onnxruntime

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
