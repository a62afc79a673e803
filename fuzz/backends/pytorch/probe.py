"""Runs in the worker: says whether a PyTorch backend is here, and which kernels it ran."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

_LIBRARIES = ("nnpack", "cudnn", "miopen")
_ON_CPU = ("aten", "mkldnn", "nnpack", "inductor")
_CPU_FLAGS = {
    "sse41": "sse4_1",
    "avx512": "avx512vl",
    "avx512_core": "avx512vl",
    "avx512_core_bf16": "avx512_bf16",
}
_LATE_MODULES = ("torch._dynamo", "torch._inductor.config", "torch._decomp.decompositions_for_jvp")
LOG: list[str] = []
"""The library's own lines about the last program."""


def _missing(backend: str) -> str:
    if backend == "mkldnn" and not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return "this PyTorch was built without oneDNN"
    if backend == "inductor" and not shutil.which(os.environ.get("CXX", "g++")):
        return "needs a C++ compiler: g++, or the one that CXX names"
    if backend in _ON_CPU:
        return ""
    build = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else "CPU"
    needed = {"cudnn": ("CUDA",), "miopen": ("ROCm",)}.get(backend, ("CUDA", "ROCm"))
    if build not in needed:
        wanted = " or ".join(needed)
        return f"needs a {wanted} build of PyTorch; {torch.__version__} is a {build} build"
    if not torch.cuda.is_available():
        return f"PyTorch's {build} build finds no GPU"
    if backend != "aten-cuda" and not torch.backends.cudnn.is_available():  # type: ignore[no-untyped-call]
        return f"this PyTorch was built without {backend}"
    return ""


def _unreachable(backend: str, cap: str) -> str:
    """Why an instruction set cap would not give that instruction set."""
    with suppress(OSError):
        flags = Path("/proc/cpuinfo").read_text().split()
        if cap != "default" and _CPU_FLAGS.get(cap, cap) not in flags:
            return f"this CPU has no {cap}"
    used = torch.backends.cpu.get_cpu_capability().lower().replace("no avx", "default")
    return f"PyTorch uses {used} all the same" if backend == "aten" and used != cap else ""


def _onednn_lacks() -> list[str]:
    asked = {
        "bfloat16": torch.ops.mkldnn._is_mkldnn_bf16_supported,
        "float16": torch.ops.mkldnn._is_mkldnn_fp16_supported,
    }
    return [dtype for dtype, supported in asked.items() if not supported()]


def warm_up(device: str) -> None:
    """Pay for the context, the libraries and the profiler before a case is timed or measured."""
    functional = torch.nn.functional
    with _profiled([]):
        for dtype in (torch.float32, torch.float16):
            x = torch.ones(2, 8, 8, 8, dtype=dtype, device=device, requires_grad=True)
            weight = torch.ones(8, 8, 3, 3, dtype=dtype, device=device, requires_grad=True)
            scale = torch.ones(8, device=device)
            (x @ x).sum().backward()  # type: ignore[no-untyped-call]
            with suppress(RuntimeError):  # One family of MIOpen's solvers may not take these.
                y = functional.conv2d(x, weight)
                y = functional.batch_norm(y, None, None, scale, scale, training=True)
                y.sum().backward()  # type: ignore[no-untyped-call]
            x.sum().item()  # It waits for the device, and raises what went wrong there.


def describe(name: str, prelude: dict[str, Any]) -> dict[str, Any]:
    backend, _, variant = name.partition(":")
    on_cpu = backend in _ON_CPU
    capped = variant and backend in ("aten", "mkldnn")
    if missing := _missing(backend) or (capped and _unreachable(backend, variant)):
        return {"missing": missing}
    if on_cpu:
        version = f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
        lacks = _onednn_lacks() if backend == "mkldnn" else []
        # They may start a GPU's context, which does not survive a fork.
        late = () if torch.version.cuda or torch.version.hip else _LATE_MODULES
        return {"version": version, "lacks": lacks, "late_modules": late}
    try:
        warm_up("cuda")
        free, _ = torch.cuda.mem_get_info()
    except RuntimeError as error:
        return {"missing": f"PyTorch cannot use the GPU: {error}"}
    version = f"torch {torch.__version__}, {torch.cuda.get_device_name()}"
    return {"version": version, "gpu": True, "free_gpu_bytes": free}


@functools.cache
def _captured_stdout() -> IO[bytes]:
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the worker
    os.dup2(file.fileno(), 1)
    return file


@contextmanager
def _onednn_log(kernels: list[str]) -> Iterator[None]:
    """oneDNN names each primitive that it runs, on file descriptor 1."""
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        yield
        return
    log = _captured_stdout()
    start = log.tell()
    with torch.backends.mkldnn.verbose(1):  # type: ignore[no-untyped-call]
        yield
    if log.tell() > start:
        log.seek(start)
        for line in log.read().decode(errors="replace").splitlines():
            fields = line.partition(",exec,")[2].split(",")
            if len(fields) > 3 and fields[1] != "reorder":
                LOG.append(line)
                kernels.append(f"onednn:{fields[1]} {fields[2]} {fields[3]}".removesuffix(" undef"))
        log.seek(0)
        log.truncate()


@contextmanager
def _profiled(kernels: list[str]) -> Iterator[None]:
    with torch.autograd.profiler.profile() as profile:
        yield
    names = dict.fromkeys(event.name for event in profile.function_events)
    kernels += [name for name in names if any(library in name for library in _LIBRARIES)]
    kernels += ["inductor"] * any("Call CompiledFxGraph" in name for name in names)


def watch(backend: str, kernels: list[str]) -> AbstractContextManager[None]:
    LOG.clear()
    if torch.are_deterministic_algorithms_enabled():  # Left on by the last program.
        torch.use_deterministic_algorithms(False)
    return (
        _onednn_log(kernels)
        if backend.partition(":")[0] in ("aten", "mkldnn")
        else _profiled(kernels)
    )


def unwatched(backend: str, kernels: list[str]) -> AbstractContextManager[None]:
    return nullcontext()


def export(value: torch.Tensor) -> tuple[Any, str]:
    dtype = str(value.dtype).removeprefix("torch.")
    value = value.detach().cpu()
    wide = value.float() if dtype.startswith(("bfloat", "float8")) else value
    return np.asarray(wide.numpy(force=True), order="C"), dtype


def environment() -> str:
    from torch.utils import collect_env

    try:
        report = str(collect_env.get_pretty_env_info())  # type: ignore[no-untyped-call]
    except Exception as error:  # It runs other programs, such as pip, which may be absent.
        report = f"collect_env failed: {error}"
    return f"{report}\n\n{torch.__config__.show()}"
