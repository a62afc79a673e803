"""Runs in the worker: describes TensorFlow."""

import platform
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import packages_distributions
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    gpus = tf.config.list_physical_devices("GPU")
    traits = frozenset({"fast_conv"} if gpus else ())
    return {"version": f"tensorflow {tf.__version__}, {'GPU' if gpus else 'CPU'}", "traits": traits}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    config.disable_op_determinism()  # The last program may have left it on.
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array, array.dtype.name


def environment() -> str:
    machine = f"Python {platform.python_version()}, {platform.platform()}"
    source = "binary" if "tensorflow" in packages_distributions() else "source"
    version = f"{tf.version.VERSION} ({tf.version.GIT_VERSION})"
    return f"TensorFlow version: {version}\nSource: {source}\nSystem: {machine}"
