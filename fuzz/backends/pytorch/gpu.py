"""The backends of the libraries that PyTorch calls on a GPU: cuDNN and MIOpen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import UsageError, unknown

from ..base import Backend, function, unless
from ..definition import Definition
from . import calls, proof
from .backend import LIBRARY_DTYPES, Library, PyTorch
from .devices import NO_CUDNN, NO_TF32

MIOPEN_SOLVERS = ("winograd", "fft", "direct", "gemm", "implicit_gemm")
_TRANSFORMING = MIOPEN_SOLVERS[:2]
_MIOPEN = {
    "PYTORCH_MIOPEN_SUGGEST_NHWC": "1",
    "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM": "1",
    # On the MI200 it would compute float16 gradients through bfloat16.
    "MIOPEN_DEBUG_CONVOLUTION_ATTRIB_FP16_ALT_IMPL": "0",
}
_CUDNN_OPTIONS = ("benchmark", "allow_tf32")
_SAMPLED_BY_CUDNN = {"mode": "bilinear", "padding_mode": "zeros", "align_corners": True}


def _switch(solver: str) -> str:
    return f"MIOPEN_DEBUG_CONV_{solver.upper()}"


def with_one_solver(family: str) -> Mapping[str, str]:
    return {_switch(other): "0" for other in MIOPEN_SOLVERS if other != family}


def _handed_over(case: Case) -> Case | None:
    """The case as PyTorch would hand it to the library, going by PyTorch's own conditions."""
    shape, narrow = next(iter(case.inputs.values())).shape, DTYPES[case.dtype].narrow
    if case.spec.family == "attention":
        return case if narrow else None
    if case.op == "grid_sample":
        takes = len(shape) == 4 and case.dtype != "bfloat16"
        return replace(case, params=_SAMPLED_BY_CUDNN) if takes else None
    if case.spec.family != "norm":
        return case
    parameters = {t.dtype for name, t in case.inputs.items() if name != "input"}
    affine = {"weight", "bias"} <= case.inputs.keys() and parameters == {"float32"}
    return edits.with_param(case, "eps", 1e-5) or case if affine and len(shape) > 2 else None


class _Vendor(Library):
    keys = frozenset({"device"})
    switch_off = NO_CUDNN  # It switches MIOpen off too.
    takes: Collection[str]
    """The ops that PyTorch may hand to it."""
    dtypes: Collection[str] = LIBRARY_DTYPES
    functions: Collection[str] = ("nn.functional.ctc_loss", "lstm", "gru", "rnn_tanh", "rnn_relu")

    def __init__(self, row: Definition, *settings: str, **environment: str) -> None:
        super().__init__(row, NO_TF32, *settings, **environment)
        self.aim = Aim(self.takes, self.dtypes, turns=6, fit=_handed_over)
        self.bases = ()  # Its base does not run on the CPU.
        if self.takes == calls.CONVOLUTIONS:
            self.functions = ()

    def call(self, case: Case, route: str) -> str:
        unless(case.op in self.takes, f"PyTorch does not hand this op to {self.name}")
        # PyTorch hands them over all the same, and then reports that no engine has worked.
        unless(DTYPES[case.dtype].floating, f"{self.title} takes no integers from PyTorch")
        return super().call(case, route)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return proof.by_gpu_library(self.library, case, outputs, kernels)


class CuDnn(_Vendor):
    keys = frozenset({"device", "options"})
    library, title, place = "cudnn", "cuDNN", "on cuDNN"
    takes: Collection[str] = calls.CUDNN_OPS
    traits = frozenset({"fast_conv"})
    """PyTorch does not say which engine it took, and some of them transform."""
    refusals = (
        *PyTorch.refusals,
        r"No available kernel|No viable backend for scaled_dot_product",
        r"No (valid )?execution plans? (support|built)",
        r"rnn: [hc]x is not contiguous",
    )

    def __init__(self, row: Definition) -> None:
        for key in row.options.keys() - set(_CUDNN_OPTIONS):
            raise UsageError(f"options: {unknown('option', key, _CUDNN_OPTIONS)}")
        chosen = [key for key, value in row.options.items() if value]
        self.takes = calls.CONVOLUTIONS if chosen else self.takes
        if "allow_tf32" in chosen:  # PyTorch's default for convolutions.
            self.dtypes, self.traits = ("float32",), self.traits | {"tf32"}
        if "benchmark" in chosen:
            # It times every engine on each new shape, and another process may choose another.
            self.compiles, self.slowness, self.has_deterministic_mode = True, 12, False
        super().__init__(row, *(f"torch.backends.cudnn.{key} = True" for key in chosen))

    def call(self, case: Case, route: str) -> str:
        unless(case.dtype == "float32" or "tf32" not in self.traits, "TF32 changes float32 alone")
        return super().call(case, route)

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


class MiOpen(_Vendor):
    library, title, place = "miopen", "MIOpen", "on MIOpen"
    takes: Collection[str] = calls.MIOPEN_OPS
    compiles = True
    slowness = 60
    """It compiles each kernel that is not in its cache, and times the candidates."""

    def __init__(self, row: Definition) -> None:
        solvers = [own for own in MIOPEN_SOLVERS if row.env.get(_switch(own)) != "0"]
        self._narrowed, settings = len(solvers) < len(MIOPEN_SOLVERS), []
        if set(solvers) & set(_TRANSFORMING):
            self.traits |= {"fast_conv"}
        if self._narrowed:
            self.takes = calls.CONVOLUTIONS
            # It may then have no solver, for which it has no status of its own.
            self.refusals += ("miopenStatusUnknownError|No suitable algorithm was found",)
            # It remembers what it found with solvers off, so each variant has its own database.
            folder = f'os.path.expanduser("~/.cache/miopen-{"-".join(solvers)}")'
            settings.append(f'os.environ["MIOPEN_USER_DB_PATH"] = {folder}')
        super().__init__(row, *settings, **_MIOPEN)
        self.wording = replace(self.wording, trackers=("ROCm/rocm-libraries",))

    def owes(self, family: str, backward: bool) -> bool:
        return not self._narrowed
