"""benchdnn lines for the other oneDNN primitives that PyTorch reaches."""

import math
from collections.abc import Callable
from string import ascii_lowercase

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.layouts import memory_order
from ulpfuzz.strategies.ops.pool import pool_windows
from ulpfuzz.strategies.tensor import Tensor

from . import export, onednn
from .export import check_layouts, key_of
from .memory import DTYPES
from .problems import insist

_MOST_AXES = 12


def _dims(*shapes: Shape) -> str:
    insist(len(shapes[0]) <= _MOST_AXES, f"the driver has at most {_MOST_AXES} axes")
    return ":".join("x".join(map(str, shape or (1,))) for shape in shapes)


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _tag(tensor: Tensor, rank: int) -> str:
    """The order of the axes in memory, after leading ones are added up to `rank`."""
    if tensor.strides is None:
        return "abx"
    added = rank - len(tensor.shape)
    own = (added + axis for axis in memory_order(tensor.shape, tensor.steps))
    return "".join(ascii_lowercase[axis] for axis in (*range(added), *own))


def _dtype(case: Case) -> str:
    same = all(tensor.dtype == case.dtype for tensor in case.inputs.values())
    insist(same, "the inputs differ in dtype")
    return key_of(DTYPES, case.dtype)


def _only(case: Case, *expressed: str) -> None:
    for name, value in case.changed_params.items():
        insist(name in expressed, f"the driver has no {name}={value!r}")


def _direction(case: Case) -> str:
    return f"--dir={'FWD_D' if case.grad_output is None else 'FWD_D,BWD_D'}"


def _format(case: Case) -> str:
    check_layouts(case, "channels_last")
    return "axb" if export.is_channels_last(case) else "abx"


def _pool(case: Case) -> str:
    _only(case, "kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad")
    windows = pool_windows(case.inputs["input"].shape, case.params)
    overcounts = case.params.get("count_include_pad") and any(w.overhang for w in windows)
    insist(not overcounts, "the driver would count places past the padding")
    batch, channels, *_ = export.batched(case, len(windows))
    axes = "".join(
        f"i{a}{w.size}o{a}{w.count}k{a}{w.kernel}s{a}{w.stride}d{a}{w.dilation - 1}p{a}{w.before}"
        for a, w in zip("dhw"[-len(windows) :], windows, strict=True)
    )
    algorithm = key_of(onednn.POOLING, case.params.get("count_include_pad"))
    options = f"{_direction(case)} --dt={_dtype(case)} --tag={_format(case)} --alg={algorithm}"
    return f"--pool {options} mb{batch}ic{channels}{axes}"


def _linear(case: Case) -> str:
    check_layouts(case, "permuted")
    input, weight = case.inputs["input"], case.inputs["weight"]
    insist(len(input.shape) == 2 or input.strides is None, "the driver has one batch axis")
    tags = f"--stag={_tag(input, 2)} --wtag={_tag(weight, 2)} --dtag=abx"
    descriptor = f"mb{math.prod(input.shape[:-1])}ic{weight.shape[1]}oc{weight.shape[0]}"
    return f"--ip {export.weighted_options(case)} {tags} {descriptor}"


def _addend(case: Case) -> str:
    """A bias, or with a scale, the old values of the output."""
    addend, output = case.inputs["input"], case.outputs["output"].shape
    insist(addend.strides is None, "the driver has no layout for the addend")
    shape, beta = _with_rank(addend.shape, len(output)), case.params["beta"]
    if beta == 1:
        mask = sum((size > 1) << axis for axis, size in enumerate(shape))
        return f"--bia-dt={_dtype(case)} --bia_mask={mask}"
    insist(beta and shape == output, f"the driver has no beta={beta!r} for this addend")
    return f"--attr-post-ops=sum:{beta!r}"


def _product(case: Case) -> str:
    _only(case, "beta")
    check_layouts(case, "permuted", "channels_last")
    insist(case.grad_output is None, "the driver's matmul has no gradient")
    *addend, left, right = case.inputs.values()
    columns = (*right.shape, 1) if len(right.shape) == 1 else right.shape
    rank = max(len(left.shape), len(columns))
    options = [
        f"--dt={_dtype(case)} --stag={_tag(left, rank)} --wtag={_tag(right, rank)} --dtag=abx"
    ]
    if rank > 3 and (left.strides or right.strides):  # Not every order of more axes has a name.
        options.append("--allow-enum-tags-only=false")
    if addend:
        options.append(_addend(case))
    dims = _dims(_with_rank(left.shape, rank), _with_rank(columns, rank))
    return f"--matmul {' '.join(options)} {dims}"


def _binary(case: Case) -> str:
    _only(case)
    check_layouts(case)
    insist(case.grad_output is None, "the driver's binary has no gradient")
    dtype, rank = _dtype(case), len(case.outputs["output"].shape)
    dims = _dims(*(_with_rank(tensor.shape, rank) for tensor in case.inputs.values()))
    algorithm = key_of(onednn.BINARY, case.op)
    return f"--binary --alg={algorithm} --sdt={dtype}:{dtype} --ddt={dtype} {dims}"


def _softmax(case: Case) -> str:
    _only(case, "dim")
    dtype, tag, shape = _dtype(case), _format(case), case.inputs["input"].shape
    options = f"{_direction(case)} --sdt={dtype} --ddt={dtype} --stag={tag} --dtag={tag}"
    algorithm, axis = key_of(onednn.SOFTMAX, case.op), case.params["dim"] % max(len(shape), 1)
    return f"--softmax {options} --alg={algorithm.upper()} --axis={axis} {_dims(shape)}"


def _eltwise(case: Case) -> str:
    algorithm = key_of(onednn.ELTWISE, (case.op, case.changed_params))
    options = f"{_direction(case)} --dt={_dtype(case)} --tag={_format(case)} --alg={algorithm}"
    return f"--eltwise {options} --alpha=0 --beta=0 {_dims(case.inputs['input'].shape)}"


_WRITERS: dict[str, Callable[[Case], str]] = {
    **{f"{kind}_pool{rank}d": _pool for kind in ("max", "avg") for rank in (1, 2, 3)},
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm"), _product),
    **dict.fromkeys(onednn.BINARY.values(), _binary),
    **dict.fromkeys(onednn.SOFTMAX.values(), _softmax),
    **{op: _eltwise for op, _ in onednn.ELTWISE.values()},
}


def benchdnn_line(case: Case) -> str:
    """For any op that oneDNN computes. Raises `Unrepresentable`."""
    if case.op in _WRITERS:
        return f"benchdnn {_WRITERS[case.op](case)}"
    return export.benchdnn_line(case)
