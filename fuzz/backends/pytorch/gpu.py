"""The backends that run through PyTorch on a GPU: its own kernels, cuDNN and MIOpen."""

from collections.abc import Collection, Sequence

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case

from ..base import Backend, function, unless
from . import calls, proof
from .backend import LIBRARY_DTYPES, Aten, Library, PyTorch

_NO_CUDNN = "torch.backends.cudnn.enabled = False"
_NO_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"
_REPEATABLE_CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
"""Without it, deterministic mode may refuse every op that calls cuBLAS."""
_MIOPEN_NHWC = {"PYTORCH_MIOPEN_SUGGEST_NHWC": "1", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM": "1"}
_SOLVERS = ("winograd", "fft", "direct", "gemm", "implicit_gemm")
_LOADING = 6
"""The slowness of a library that loads or builds some kernels when they are first called."""


class _AtenCuda(Aten):
    device = "cuda"
    slowness = _LOADING

    def __init__(self) -> None:
        super().__init__(
            "aten-cuda",
            _NO_CUDNN,
            "torch.backends.cuda.enable_cudnn_sdp(False)",  # The line above does not reach it.
            _NO_TF32,
            "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
            "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False",
            **_REPEATABLE_CUBLAS,
        )


class _Vendor(Library):
    device = "cuda"
    switch_off = _NO_CUDNN  # It switches MIOpen off too.
    traits = frozenset({"fast_conv"})
    slowness = _LOADING
    takes: Collection[str]
    """The ops that PyTorch may hand to it."""
    dtypes: Collection[str] = LIBRARY_DTYPES

    def __init__(self, name: str, *settings: str, **environment: str) -> None:
        super().__init__(name, *settings, **environment)
        self.aim = Aim(self.takes, self.dtypes, turns=6)

    def call(self, case: Case, route: str) -> str:
        unless(case.op in self.takes, f"PyTorch does not hand this op to {self.name}")
        return super().call(case, route)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return proof.by_gpu_library(self.library, case, outputs, kernels)


class _CuDnn(_Vendor):
    takes: Collection[str] = calls.CUDNN_OPS
    refusals = (*PyTorch.refusals, r"No available kernel|No viable backend for scaled_dot_product")

    def __init__(self, name: str, *settings: str) -> None:
        super().__init__(name, *settings, **_REPEATABLE_CUBLAS)

    def definitions(self, case: Case, call: str) -> tuple[str, str]:
        if case.spec.family != "attention":
            return "", call
        # On most GPUs PyTorch ranks cuDNN's attention last, so that it would never run.
        body = ["with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):", f"    return {call}"]
        imports = "from torch.nn.attention import SDPBackend, sdpa_kernel\n\n"
        attention = function("attention", case.inputs, body)
        return f"{imports}{attention}\n", f"attention({', '.join(case.inputs)})"

    def without_library(self, case: Case, route: str) -> Backend | None:
        return None if case.spec.family == "attention" else super().without_library(case, route)


class _CuDnnBenchmark(_CuDnn):
    """It times every engine on each new shape, and keeps the fastest."""

    takes = calls.CONVOLUTIONS
    compiles = True
    slowness = 2 * _LOADING
    has_deterministic_mode = False
    """Another process may find another engine fastest."""

    def __init__(self) -> None:
        super().__init__("cudnn:benchmark", _NO_TF32, "torch.backends.cudnn.benchmark = True")


class _CuDnnTf32(_CuDnn):
    """PyTorch's default for convolutions."""

    takes = calls.CONVOLUTIONS
    dtypes = ("float32",)
    traits = _CuDnn.traits | {"tf32"}

    def __init__(self) -> None:
        super().__init__("cudnn:tf32", "torch.backends.cudnn.allow_tf32 = True")

    def call(self, case: Case, route: str) -> str:
        unless(case.dtype == "float32", "TF32 changes float32 alone")
        return super().call(case, route)


class _MiOpen(_Vendor):
    takes: Collection[str] = calls.MIOPEN_OPS
    compiles = True
    slowness = 60
    """It compiles each kernel that is not in its cache, and times the candidates."""

    def __init__(self, name: str, *settings: str, **environment: str) -> None:
        super().__init__(name, _NO_TF32, *settings, **_MIOPEN_NHWC, **environment)


class _OneSolver(_MiOpen):
    takes = calls.CONVOLUTIONS
    # With the other families off it may have no solver, for which it has no status of its own.
    refusals = (*PyTorch.refusals, "miopenStatusUnknownError|No suitable algorithm was found")

    def __init__(self, family: str) -> None:
        others = {f"MIOPEN_DEBUG_CONV_{name.upper()}": "0" for name in _SOLVERS if name != family}
        # MIOpen remembers what it found with solvers off, so each variant has its own database.
        folder = f'os.path.expanduser("~/.cache/miopen-{family}")'
        database = f'os.environ["MIOPEN_USER_DB_PATH"] = {folder}'
        super().__init__(f"miopen:{family}", database, **others)


GPU_BACKENDS: tuple[Backend, ...] = (_AtenCuda(), _CuDnn("cudnn", _NO_TF32), _MiOpen("miopen"))
GPU_VARIANTS: tuple[Backend, ...] = (_CuDnnBenchmark(), _CuDnnTf32(), *map(_OneSolver, _SOLVERS))
