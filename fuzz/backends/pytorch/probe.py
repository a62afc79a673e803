"""Runs in the worker: says whether a PyTorch backend is here, and which kernels it ran."""

import functools
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

_LIBRARIES = ("nnpack", "cudnn", "miopen")
_DTYPES = (
    *("float64", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"),
    *("int64", "int32", "uint8", "int8", "bool"),
)
_FALLBACK = re.compile(r"(?i)fall\w* ?back.* cpu")
_TO_CPU = "aten::_to_cpu"
_BUILDING = re.compile(
    r"aten::(to|full|empty\w*|copy_|as_strided|slice|expand|detach_?|lift_fresh)$"
)
"""The ops that only make a program's tensors."""
_LATE_MODULES = ("torch._dynamo", "torch._inductor.config", "torch._decomp.decompositions_for_jvp")
LOG: list[str] = []
"""The library's own lines about the last program."""


def _no_cuda(library: str) -> str:
    build = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else "CPU"
    needed = {"cudnn": ("CUDA",), "miopen": ("ROCm",)}.get(library, ("CUDA", "ROCm"))
    if build not in needed:
        wanted = " or ".join(needed)
        return f"needs a {wanted} build of PyTorch; {torch.__version__} is a {build} build"
    if not torch.cuda.is_available():
        return f"PyTorch's {build} build finds no GPU"
    if library in _LIBRARIES and not torch.backends.cudnn.is_available():  # type: ignore[no-untyped-call]
        return f"this PyTorch was built without {library}"
    return ""


def _no_compiler(compiler: str, device: str) -> str:
    if compiler == "inductor" and device == "cpu":
        present = shutil.which(os.environ.get("CXX", "g++"))
        return "" if present else "needs a C++ compiler: g++, or the one that CXX names"
    names = torch.compiler.list_backends(())
    if compiler not in names:
        usual = ", ".join(torch.compiler.list_backends())
        return (
            f"torch.compile has no backend {compiler!r}; its setup must register it, beside {usual}"
        )
    return ""


def _unreachable(library: str, cap: str, flag: str) -> str:
    """Why an instruction set cap would not give that instruction set."""
    with suppress(OSError):
        if flag and flag not in Path("/proc/cpuinfo").read_text().split():
            return f"this CPU has no {cap}"
    used = torch.backends.cpu.get_cpu_capability().lower().replace("no avx", "default")
    return f"PyTorch uses {used} all the same" if library == "aten" and used != cap else ""


def _missing(option: dict[str, str]) -> str:
    library, device = option["library"], option["device"]
    if library == "mkldnn" and not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return "this PyTorch was built without oneDNN"
    if "cap" in option:
        return _unreachable(library, option["cap"], option["flag"])
    missing = _no_cuda(library) if device.startswith("cuda") else ""
    return missing or (_no_compiler(option["compiler"], device) if library == "compiled" else "")


def _holds(device: str, dtype: torch.dtype) -> bool:
    """Whether it has the dtype, and does not narrow it in silence."""
    number = 1 + 2**-40 if dtype.is_floating_point else 2**40 + 1 if dtype == torch.int64 else 1
    sent = torch.tensor([number] * 2, dtype=dtype)
    try:
        there = torch.tensor(sent.tolist(), dtype=dtype, device=device)
        back = (there * 1 if dtype == torch.float64 else there).cpu()
    except Exception:
        return False
    return back.dtype == dtype and back.tolist() == sent.tolist()


def _keeps_strides(device: str) -> bool:
    values = torch.tensor([[1.0, 2, 3], [4, 5, 6]], device=device)
    try:
        turned = torch.empty_strided([2, 3], [1, 2], device=device)
        gapped = torch.full([16], 0.0, device=device).as_strided([2, 3], [8, 2], 1)
        return [own.copy_(values).stride() for own in (turned, gapped)] == [(1, 2), (8, 2)]
    except Exception:
        return False


def _of_device(device: str, library: str) -> dict[str, Any]:
    torch.ones(1, device=device).cpu()
    module: Any = getattr(torch, device.partition(":")[0], None)
    name = module.get_device_name() if hasattr(module, "get_device_name") else device
    if library == "cudnn":
        name = f"{name}, cuDNN {torch.backends.cudnn.version()}"  # type: ignore[no-untyped-call]
    found: dict[str, Any] = {"version": f"torch {torch.__version__}, {name}", "gpu": True}
    if hasattr(module, "mem_get_info"):
        warm_up(device)
        found["free_gpu_bytes"], _ = module.mem_get_info()
    lacks = [dtype for dtype in _DTYPES if not _holds(device, getattr(torch, dtype))]
    return found | {"lacks": lacks if _keeps_strides(device) else [*lacks, "strides"]}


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


def describe(option: dict[str, str], prelude: dict[str, Any]) -> dict[str, Any]:
    if missing := _missing(option):
        return {"missing": missing}
    library, device = option["library"], option["device"]
    if library == "compiled":  # One program serves all the shapes of a config, as in shrinking.
        limits = torch._dynamo.config
        limits.recompile_limit = limits.accumulated_recompile_limit = sys.maxsize
    if device == "cpu":
        version = f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
        lacks = _onednn_lacks() if library == "mkldnn" else []
        return {"version": version, "lacks": lacks, "late_modules": _LATE_MODULES}
    try:
        found = _of_device(device, library)
        if library == "compiled":  # Or each case would be a finding.
            torch.compile(lambda x: x.neg(), backend="eager", fullgraph=True)(
                torch.ones(1, device=device)
            )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        return {"missing": f"PyTorch cannot use the device {device}: {reason}"}
    return found | {"late_modules": _LATE_MODULES}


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


def _fallbacks(events: list[Any]) -> Iterator[str]:
    """The passes in which PyTorch's fallback has copied an op's inputs to the CPU."""
    for event in (event for event in events if event.name == _TO_CPU):
        callers = []
        while event := event.cpu_parent:
            callers.append(event.name)
        if any(name.startswith("autograd::engine") for name in callers):
            yield "CPU backward"
        elif not (callers and _BUILDING.match(callers[-1])):
            yield "CPU forward"


@contextmanager
def _profiled(kernels: list[str]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as warned, torch.autograd.profiler.profile() as own:
        warnings.simplefilter("always")
        yield
    # `function_events` would take longer to build than a small call takes to run.
    names = dict.fromkeys(event.name() for event in own.kineto_results.events())
    kernels += [name for name in names if any(library in name for library in _LIBRARIES)]
    if any("Call CompiledFxGraph" in name for name in names):
        kernels.append("inductor")
    elif any(name.startswith("Torch-Compiled Region") for name in names):
        kernels.append("compiled")
    LOG.extend(_fallbacks(own.function_events) if _TO_CPU in names else ())
    if not LOG and any(_FALLBACK.search(str(warning.message)) for warning in warned):
        LOG.append("CPU forward")


def watch(option: dict[str, str], kernels: list[str]) -> AbstractContextManager[None]:
    LOG.clear()
    if torch.are_deterministic_algorithms_enabled():  # Left on by the last program.
        torch.use_deterministic_algorithms(False)
    logs = option["library"] in ("aten", "mkldnn") and option["device"] == "cpu"
    return _onednn_log(kernels) if logs else _profiled(kernels)


def unwatched(option: dict[str, str], kernels: list[str]) -> AbstractContextManager[None]:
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
