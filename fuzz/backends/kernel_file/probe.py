"""Runs in the worker: reads a kernel file's functions, traits and device."""

import inspect
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

_KERNELS = "ulpfuzz.testing.kernel"


def _function(value: Any) -> tuple[list[str], bool, list[str], str]:
    """The fields of `contract.Function`."""
    parameters = inspect.signature(value).parameters.values()
    single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    module = str(getattr(value, "__module__", None) or type(value).__module__)
    return (
        [p.name for p in single if p.kind != p.POSITIONAL_ONLY],
        any(p.kind == p.VAR_KEYWORD for p in parameters),
        [p.name for p in single if p.default is p.empty],
        "" if module == "<run_path>" else module.partition(".")[0],
    )


def _device(kernels: dict[str, Any]) -> dict[str, Any]:
    """Warm a file that declares `GPU = True` up, and ask it for the free memory."""
    if kernels.get("GPU") is not True:
        return {}
    if "warm_up" in kernels:
        kernels["warm_up"]()
    free = int(kernels["free_gpu_bytes"]()) if "free_gpu_bytes" in kernels else None
    return {"gpu": True, "free_gpu_bytes": free}


def _served(kernels: dict[str, Any]) -> dict[str, Any]:
    """The `Kernel` objects, known without importing ulpfuzz. Of two names for one, the first."""
    own = {id(v): name for name, v in reversed(kernels.items()) if type(v).__module__ == _KERNELS}
    return {name: kernels[name]._served for name in reversed(own.values())}


def ask(prelude: dict[str, Any], name: str, *question: Any) -> dict[str, Any]:
    from ulpfuzz.strategies.errors import UsageError

    try:
        return {"answer": prelude["kernels"][name]._served.answer(*question)}
    except UsageError as error:
        return {"error": error}


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    functions, served = {}, _served(prelude["kernels"])
    for name, value in prelude["kernels"].items():
        if callable(value) and not isinstance(value, type) and not served:
            with suppress(ValueError, TypeError):  # Some built-in functions have no signature.
                functions[name] = _function(value)
    traits = prelude["kernels"].get("TRAITS", ())
    traits = traits if isinstance(traits, set | frozenset | list | tuple | dict) else [traits]
    try:
        device = _device(prelude["kernels"])
    except Exception as error:
        return {"missing": f"its warm-up raised {type(error).__name__}: {error}"}
    if served:
        sys.modules["torch"].set_num_threads(1)  # The searchers already fill the cores.
        for own in (own for own in served.values() if own.devices):
            device["gpu"] = True
            own.warm_up()
    return device | {
        "kernels": list(served),
        "version": option or "kernel file",
        "functions": functions,
        "mutates": prelude["kernels"].get("MUTATES"),
        "omits": prelude["kernels"].get("OMITS"),
        "traits": frozenset(map(str, traits)),
    }


def watch(option: str, kernels: list[str]) -> AbstractContextManager[Any]:
    return np.errstate(all="ignore")


def export(value: Any) -> tuple[Any, str]:
    if hasattr(value, "requires_grad"):
        value, dtype = sys.modules["ulpfuzz.backends.own.tensors"].exported(value)
    else:
        dtype = value.dtype.name
    plain = np.float32 if value.dtype.type.__module__ == "ml_dtypes" else value.dtype
    return np.array(value, plain, order="C"), dtype
