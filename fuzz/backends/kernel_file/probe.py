"""Runs in the worker: reads a kernel file's functions and traits."""

import inspect
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    functions = {}
    for name, value in prelude["kernels"].items():
        if callable(value) and not isinstance(value, type):
            with suppress(ValueError, TypeError):  # Some built-in functions have no signature.
                parameters = inspect.signature(value).parameters
                kinds = {parameter.kind for parameter in parameters.values()}
                named = [k for k, p in parameters.items() if p.kind != p.POSITIONAL_ONLY]
                functions[name] = named, inspect.Parameter.VAR_KEYWORD in kinds
    traits = prelude["kernels"].get("TRAITS", ())
    traits = traits if isinstance(traits, set | frozenset | list | tuple | dict) else [traits]
    return {
        "version": option or "kernel file",
        "functions": functions,
        "traits": frozenset(map(str, traits)),
    }


def watch(option: str, kernels: list[str]) -> AbstractContextManager[Any]:
    return np.errstate(all="ignore")


def export(value: Any) -> tuple[Any, str]:
    if value.dtype.kind in "fiub":
        return np.array(value, order="C"), value.dtype.name
    if value.dtype.name == "bfloat16":
        return value.astype(np.float32, order="C"), "bfloat16"
    raise TypeError(f"the kernel returned {value.tolist()!r:.60}, not an array of numbers")
