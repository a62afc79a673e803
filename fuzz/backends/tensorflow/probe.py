"""Runs in the worker: describes TensorFlow."""

import platform
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import packages_distributions
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config


def warm_up() -> None:
    """Pay for the context and the libraries before a case is timed or measured."""
    x = tf.ones((2, 8, 8, 8))
    tf.nn.conv2d(x @ x, x, 1, "SAME").numpy()


def describe(option: str, prelude: dict[str, Any]) -> dict[str, Any]:
    if not (gpus := tf.config.list_physical_devices("GPU")):
        return {"version": f"tensorflow {tf.__version__}, CPU"}
    try:
        for gpu in gpus:  # Or the first worker would take all of the memory.
            tf.config.experimental.set_memory_growth(gpu, True)
        warm_up()
    except (RuntimeError, tf.errors.OpError) as error:
        return {"missing": f"TensorFlow cannot use the GPU: {error}"}
    version = f"tensorflow {tf.__version__}, GPU"
    return {"version": version, "traits": frozenset({"fast_conv"}), "gpu": True}


def watch(option: str, kernels: list[str]) -> AbstractContextManager[None]:
    config.disable_op_determinism()  # The last program may have left it on.
    return nullcontext()


def export(value: Any) -> tuple[Any, str]:
    array = np.asarray(value)
    foreign = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if foreign else array, array.dtype.name


def environment() -> str:
    machine = f"Python {platform.python_version()}, {platform.platform()}"
    source = "binary" if "tensorflow" in packages_distributions() else "source"
    version = f"{tf.version.VERSION} ({tf.version.GIT_VERSION})"
    return f"TensorFlow version: {version}\nSource: {source}\nSystem: {machine}"
