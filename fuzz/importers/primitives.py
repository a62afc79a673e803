"""benchdnn lines for the other oneDNN primitives that PyTorch reaches. These are not imported."""

import math

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.ops.pool import pool_windows

from . import export
from .descriptors import DTYPES
from .problems import insist

_ELTWISE = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic", "gelu": "gelu_erf"}


def _dims(*shapes: Shape) -> str:
    return ":".join("x".join(map(str, shape or (1,))) for shape in shapes)


def _pool(case: Case, common: str) -> str:
    shape, params = case.inputs["input"].shape, case.params
    insist("kernel_size" in params, "the driver has no adaptive pooling")
    windows = pool_windows(shape, params)
    batch, channels = (1, *shape)[-len(windows) - 2 : -len(windows)]
    kinds = {None: "max", True: "avg_p", False: "avg_np"}
    axes = "".join(
        f"i{a}{w.size}o{a}{w.count}k{a}{w.kernel}s{a}{w.stride}d{a}{w.dilation - 1}p{a}{w.before}"
        for a, w in zip("dhw"[-len(windows) :], windows, strict=True)
    )
    algorithm = kinds[params.get("count_include_pad")]
    return f"--pool {common} --alg={algorithm} mb{batch}ic{channels}{axes}"


def _product(case: Case, dtype: str) -> str:
    *_, left, right = (t.shape for name, t in case.inputs.items() if name != "bias")
    if "weight" in case.inputs:
        left, right = (math.prod(left[:-1]), left[-1]), right[::-1]
    right = (*right, 1) if len(right) == 1 else right
    rank = max(len(left), len(right))
    return f"--matmul --dt={dtype} {_dims(*((1,) * (rank - len(s)) + s for s in (left, right)))}"


def benchdnn_line(case: Case) -> str:
    """For any op that oneDNN computes. Raises `Unrepresentable`."""
    family, shape = case.spec.family, next(iter(case.inputs.values())).shape
    if family in ("conv", "norm"):
        return export.benchdnn_line(case)
    dtypes = {name: key for key, name in DTYPES.items()}
    insist(case.dtype in dtypes, f"the driver has no {case.dtype}")
    insist(all(t.layout == "contiguous" for t in case.inputs.values()), "an input has strides")
    dtype = dtypes[case.dtype]
    common = f"--dir={'FWD_D,BWD_D' if case.grad_output else 'FWD_D'} --dt={dtype}"
    if family == "pool":
        return f"benchdnn {_pool(case, common)}"
    if family == "linalg":
        return f"benchdnn {_product(case, dtype)}"
    if "other" in case.inputs:
        dtypes_line = f"--sdt={dtype}:{dtype} --ddt={dtype}"
        return f"benchdnn --binary --alg={case.op} {dtypes_line} {_dims(shape, shape)}"
    if case.op == "softmax":
        axis = case.params["dim"] % max(len(shape), 1)
        options = f"{common.replace('--dt', '--sdt')} --ddt={dtype}"
        return f"benchdnn --softmax {options} --axis={axis} {_dims(shape)}"
    insist(case.op in _ELTWISE, f"no line is known for {case.op}")
    return (
        f"benchdnn --eltwise {common} --alg={_ELTWISE[case.op]} --alpha=0 --beta=0 {_dims(shape)}"
    )
