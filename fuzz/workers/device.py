"""How many searchers a GPU has the memory for."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.backends.definition import Choice

from .keeper import Limits
from .starting import available

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""NVIDIA's, AMD's and WSL's. Without one, starting the backends to ask would waste seconds."""
_WORKER_BYTES = 1 << 30
"""A context is reported to take about 400 MB. The rest is for tensors and workspaces."""
_UNKNOWN_MEMORY_SEARCHERS = 2


def gpu_driver() -> str:
    """The file by which a GPU's driver shows itself, if there is one."""
    return next((file for file in _DRIVER_FILES if Path(file).exists()), "")


def fit_to_gpu(searchers: int, names: Sequence[Choice] | None, limits: Limits) -> int:
    """That many searchers, or as many as the GPU's free memory allows. Raises as `available` does.

    Each searcher has a worker for each GPU backend, and one more while it runs a repro.
    """
    if searchers == 1 or not gpu_driver():
        return searchers
    with available(names, limits) as runners:
        on_gpu = [runner.description for runner in runners if runner.description.gpu]
    if not on_gpu:
        return searchers
    reported = [own.free_gpu_bytes for own in on_gpu if own.free_gpu_bytes is not None]
    if not reported:
        return min(searchers, _UNKNOWN_MEMORY_SEARCHERS)
    fitting = min(reported) // ((len(on_gpu) + 1) * _WORKER_BYTES)
    return max(min(searchers, fitting), 1)
