"""What is known beforehand of each kind of PyTorch device."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8
from ulpfuzz.strategies.errors import CaseError

from ..base import STRIDES, has_sparse, unless

NO_CUDNN = "torch.backends.cudnn.enabled = False"
NO_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"
_TILE = 16
_FOR_THE_CPU = r"expected \w+ to be on cpu"


def _takes_all(case: Case) -> None:
    pass


@dataclass(frozen=True)
class Rules:
    place: str = "on CPU"
    complete: bool = True
    """Whether it has a kernel for every op, and runs each as it comes."""
    start: tuple[str, ...] = ()
    """The lines that make it usable."""
    exact_products: tuple[str, ...] = ()
    own_kernels: tuple[str, ...] = ()
    """The settings that keep those products exact, and those that switch its libraries off too."""
    environment: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    traits: frozenset[str] = frozenset()
    refusals: tuple[str, ...] = ()
    slowness: int = 1
    aim: Aim | None = None
    check: Callable[[Case], None] = _takes_all
    """Raises `Unsupported`."""

    def fitted(self, case: Case, lacks: Collection[str]) -> Case:
        """The case as the device can hold it. Raises `Unsupported`."""
        self.check(case)
        if self.complete or not lacks:
            return case
        dtypes = [tensor.dtype for tensor in case.tensors.values()]
        results = *case.outputs.values(), *(step.output for step in case.steps)
        for dtype in (*dtypes, *(result.dtype for result in results)):
            unless(dtype not in lacks, f"the device has no {dtype}")
        if STRIDES not in lacks:
            return case
        tensors = case.tensors.items()
        return case.with_tensors(
            {k: replace(t, data=t.array, strides=None, offset=0) for k, t in tensors}
        )


def _checked_for_cuda(case: Case) -> None:
    mixed = len({tensor.dtype for tensor in case.inputs.values()}) > 1
    by_rows = case.op in ("layer_norm", "group_norm")
    unless(not (mixed and by_rows), "only the CPU takes float32 parameters beside 16 bits")
    # A dense product of integers is refused by name, but a sparse one fails inside cuSPARSE.
    whole = case.spec.family == "linalg" and not DTYPES[case.dtype].floating
    unless(not (whole and has_sparse(case)), "cuSPARSE multiplies no integers")


def _for_cublas(case: Case) -> Case | None:
    """cuBLAS takes 8-bit products in whole tiles, with the second factor in columns."""
    if {case.inputs[name].dtype for name in ("input", "mat2")} == {"float8_e5m2"}:
        return None
    fitted: Case | None = case
    for position, dimension in enumerate(edits.dimensions(case)):
        size = min(dimension.size // _TILE + 2, 8) * _TILE
        fitted = fitted and edits.resized(fitted, position, size)
    if fitted is None or {t.dtype for t in case.inputs.values()} >= {"uint8"}:
        return None
    tensors = {k: replace(t, strides=None, offset=0) for k, t in fitted.tensors.items()}
    tensors["mat2"] = replace(tensors["mat2"], strides=(1, tensors["mat2"].shape[0]))
    with suppress(CaseError):
        return fitted.with_tensors(tensors)
    return None


_EXACT_PRODUCTS = (
    NO_TF32,
    "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
    "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False",
)
_CUDA = Rules(
    "on GPU",
    exact_products=_EXACT_PRODUCTS,
    # The first line does not reach cuDNN's attention.
    own_kernels=(NO_CUDNN, "torch.backends.cuda.enable_cudnn_sdp(False)", *_EXACT_PRODUCTS),
    # Without it, deterministic mode may refuse every op that calls cuBLAS.
    environment={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
    # An atomic addition flushes subnormals, and so do the matrix units of AMD's MI200.
    traits=frozenset({"flush_subnormals", "tensor_cores"}),
    refusals=(
        _FOR_THE_CPU,
        r"HalfTensor is not supported|`driver` other than `gels` is not supported",
        r"while checking arguments for _thnn_fused",  # The CPU broadcasts a state of another size.
        r"(self|mat2)\.size\(\d\) needs to be greater than|Expected \w+ dtype to be of type int8",
        r"Expected self\.dtype|Expected result dtype|to be divisible by 16|must be divisible by 16",
        r"Only multiplication of row-major and column-major|mat\d must be (row|col)_major",
        r"Multiplication of two Float8_e5m2|Bias is not supported when out_dtype",
        r"Bias must be (either )?(Half|BFloat16|Float16)|Invalid scaling configuration",
        r"Only bf16 (and fp16 )?high precision output types are supported",
    ),
    slowness=6,
    aim=Aim(("int_mm", "scaled_mm"), ("int8", *FLOAT8), gradients=0, fit=_for_cublas),
    check=_checked_for_cuda,
)
_STARTS: Mapping[str, tuple[str, ...]] = {
    "lazy": ("import torch._lazy.ts_backend", "torch._lazy.ts_backend.init()"),
}


def rules_for(device: str) -> Rules:
    kind = device.partition(":")[0]
    if kind in ("cpu", "cuda"):
        return _CUDA if kind == "cuda" else Rules()
    return Rules(
        f"on the device `{kind}`",
        complete=False,
        start=_STARTS.get(kind, ()),
        # A device that is written in Python imports this on its first op.
        modules=("torch._dynamo",),
        refusals=(
            r"(?i)unsupported|(not|n't) (yet |currently )?(support|implemented)|only supports",
            _FOR_THE_CPU,
        ),
        slowness=6,
    )
