"""The rows of the built-in backends, and those that a short form such as `torch:npu` stands for."""

import re

from ulpfuzz.strategies.errors import UsageError, unknown

from .definition import Definition
from .pytorch.backend import ONEDNN_INSTRUCTION_SETS
from .pytorch.gpu import MIOPEN_SOLVERS, with_one_solver

_CUDA_PROVIDER = "CUDAExecutionProvider"


def _capped(cap: str) -> Definition:
    return Definition(f"mkldnn:{cap}", "mkldnn", env={"ONEDNN_MAX_CPU_ISA": cap.upper()})


DEFAULT_ROWS = (
    *(Definition(name, name) for name in ("naive", "aten", "mkldnn", "nnpack")),
    Definition("aten-cuda", "aten", device="cuda"),
    *(Definition(name, name, device="cuda") for name in ("cudnn", "miopen")),
    *(Definition(name, name) for name in ("jax", "onnxruntime")),
)
"""Those that run unless others are named, where they work."""
ROWS = {
    row.name: row
    for row in (
        *DEFAULT_ROWS,
        Definition("inductor", "inductor"),
        Definition("inductor:dynamic", "inductor", options={"dynamic": True}),
        *(Definition(name, name) for name in ("tensorflow", "openvino")),
        *(
            Definition(f"aten:{cap}", "aten", env={"ATEN_CPU_CAPABILITY": cap})
            for cap in ("default", "avx2", "avx512")
        ),
        *map(_capped, ("sse41", "avx", "avx2", "avx512_core", "avx512_core_bf16")),
        Definition("cudnn:benchmark", "cudnn", device="cuda", options={"benchmark": True}),
        Definition("cudnn:tf32", "cudnn", device="cuda", options={"allow_tf32": True}),
        *(
            Definition(f"miopen:{family}", "miopen", device="cuda", env=with_one_solver(family))
            for family in MIOPEN_SOLVERS
        ),
        Definition("jax:eager", "jax", options={"jax_disable_jit": True}),
        Definition("jax:gpu", "jax", device="gpu"),
        Definition(
            "onnxruntime:noopt",
            "onnxruntime",
            options={"graph_optimization_level": "ORT_DISABLE_ALL"},
        ),
        Definition("onnxruntime:cuda", "onnxruntime", provider=_CUDA_PROVIDER),
    )
}
SHORT_FORMS = ("torch:DEVICE", "compile:BACKEND", "onnxruntime:PROVIDER", "mkldnn:INSTRUCTION_SET")


def row_named(name: str) -> Definition | None:
    """Raises `UsageError` for an instruction set that oneDNN lacks, since it would ignore that."""
    if name.lower() in ROWS:
        return ROWS[name.lower()]
    family, _, own = name.partition(":")
    match family.lower() if re.fullmatch(r"[\w.:,-]+", own) else "":
        case "torch":
            return Definition(name.lower(), "aten", device=own.lower())
        case "compile":
            return Definition(f"compile:{own}", "inductor", compiler=own)
        case "onnxruntime":
            return Definition(f"onnxruntime:{own}", "onnxruntime", provider=own)
        case "mkldnn" if own.lower() in ONEDNN_INSTRUCTION_SETS:
            return _capped(own.lower())
        case "mkldnn":
            raise UsageError(unknown("instruction set", own, ONEDNN_INSTRUCTION_SETS))
    return None
