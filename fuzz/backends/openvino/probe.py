"""Runs in the worker: describes OpenVINO, and names the kernels of the model that it ran."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

import numpy as np

_NO_KERNELS = ("Input", "Output", "Const", "Reorder")


def _openvino() -> Any:
    import sys

    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def describe(device: str, prelude: dict[str, Any]) -> dict[str, Any]:
    ov = _openvino()
    version = f"openvino {ov.__version__.partition('-')[0]}"
    if device == "CPU":
        return {"version": version}
    try:
        name = ov.Core().get_property(device, "FULL_DEVICE_NAME")
    except RuntimeError:
        return {"missing": f"OpenVINO has no device {device}; it has {ov.Core().available_devices}"}
    return {"version": f"{version}, {name}", "gpu": True}


@contextmanager
def watch(device: str, kernels: list[str]) -> Iterator[None]:
    kind = _openvino().CompiledModel
    with mock.patch.object(kind, "__call__", autospec=True, side_effect=kind.__call__) as called:
        yield
    for call in called.call_args_list:
        for op in call.args[0].get_runtime_model().get_ordered_ops():
            facts = op.get_rt_info()
            layer, kernel = (facts[key].astype(str) for key in ("layerType", "primitiveType"))
            kernels += [f"openvino:{layer} {kernel}"] if layer not in _NO_KERNELS else []


def unwatched(device: str, kernels: list[str]) -> AbstractContextManager[None]:
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.array(value)
    foreign = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if foreign else array, array.dtype.name


def environment() -> str:
    facts = {
        "OpenVINO Version": _openvino().__version__,
        "Operating System": platform.platform(),
        "CPU": _openvino().Core().get_property("CPU", "FULL_DEVICE_NAME"),
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items())
