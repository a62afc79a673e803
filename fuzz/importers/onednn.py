"""The case for a oneDNN primitive, whether benchdnn or the verbose log described it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.ops.windows import Window

from . import descriptors, problems
from .memory import DTYPES, Memory, one_dtype, strides_of
from .problems import Reading, Unrepresentable, insist, make_case, number, real

ELTWISE: dict[str, tuple[str, dict[str, str]]] = {
    "relu": ("relu", {}),
    "tanh": ("tanh", {}),
    "logistic": ("sigmoid", {}),
    "gelu_erf": ("gelu", {}),
    "gelu_tanh": ("gelu", {"approximate": "tanh"}),
}
BINARY = {op: op for op in ("add", "sub", "mul", "div")} | {"max": "maximum", "min": "minimum"}
SOFTMAX = {"softmax": "softmax", "logsoftmax": "log_softmax"}
POOLING = {"max": None, "avg_p": True, "avg_np": False}
"""Each with its `count_include_pad`."""
_ALGORITHM_SYNONYMS = {
    "accurate": "softmax",
    "log": "logsoftmax",
    "avg_include_padding": "avg_p",
    "avg_exclude_padding": "avg_np",
}
_NEUTRAL_ATTRIBUTES = ("", "strict", "strict:false", "false", "0")


@dataclass(frozen=True)
class Primitive:
    driver: str
    """benchdnn's name for its kind."""
    descriptor: str
    tensors: Mapping[str, Memory]
    """Of src, wei, bia and dst. The second operand of a binary is wei."""
    backward: bool
    options: Mapping[str, str]
    """By benchdnn's names. Those of attributes start with "attr-"."""

    @property
    def dtype(self) -> str:
        return one_dtype(memory.dtype for role, memory in self.tensors.items() if role != "bia")

    @property
    def batch(self) -> int:
        return number(self.options.get("mb", "0"), "--mb")

    def algorithm(self, known: Mapping[str, object], default: str = "") -> str:
        given = self.options.get("alg", default).lower()
        # The log's names have a prefix. The suffix says only what the backward pass reads.
        name = re.sub("^(eltwise|binary|pooling|softmax)_|_dst$|_use_dst_for_bwd$", "", given)
        name = _ALGORITHM_SYNONYMS.get(name, name)
        insist(name in known, f"the algorithm {given[:40]!r} is not one of {', '.join(known)}")
        return name


def _lay_out(primitive: Primitive, case: Case, src: str = "input", wei: str = "") -> Reading:
    """`src` and `wei` name the inputs that have those roles, with the same axes."""
    shapes = {name: t.shape for name, t in case.inputs.items()}
    shapes["output"] = case.outputs["output"].shape
    strides = {}
    for role, name in (("src", src), ("wei", wei), ("dst", "output")):
        memory = primitive.tensors.get(role)
        if name and memory and (found := strides_of(memory, shapes[name])):
            strides[name] = found
    return problems.lay_out(case, strides)


def _with_weight_format(reading: Reading, memory: Memory, has_groups: bool) -> Reading:
    """oneDNN's weights are [groups,] out, in, ..., transposed or not. A case's have no groups."""
    case = reading.case
    weight, groups = case.inputs["weight"], case.params["groups"]
    rows, columns, *kernel = weight.shape
    step = -1 if "output_padding" in case.params else 1
    shape = (*(groups,) * has_groups, *(rows // groups, columns)[::step], *kernel)
    if (found := strides_of(memory, shape)) is None:
        return reading
    own = found[has_groups:]
    row, column = own[:2][::step]
    if groups > 1 and rows == groups:
        row = found[0]
    elif groups > 1 and found[0] != row * (rows // groups):
        note = "the weight's groups lie apart in the line, and it is contiguous in the case"
        return reading.noting(note)
    weight = replace(weight, strides=(row, column, *own[2:]))
    return replace(reading, case=case.with_tensors({"weight": weight}))


def _evenly_padded(input: Shape, windows: list[Window]) -> tuple[Shape, Shape, str]:
    """An input and a padding for both sides that give the same windows, and a note that says so.

    PyTorch pads both sides alike, so what one side has more becomes part of the input. That is
    what a library is given after `F.pad`.
    """
    padding = tuple(min(window.before, window.after) for window in windows)
    sizes = (window.padded - 2 * even for window, even in zip(windows, padding, strict=True))
    grown = (*input[:2], *sizes)
    note = (
        f"the line pads an input of {list(input)} by {[w.before for w in windows]} before and"
        f" {[w.after for w in windows]} after; the case pads both sides by {list(padding)}, and"
        f" its input of {list(grown)} has values in place of the rest of the padding"
    )
    return grown, padding, note


def _is_same_padding(window: Window) -> bool:
    """Whether PyTorch's `padding="same"` gives it."""
    halves = (window.extent - 1) // 2, window.extent // 2
    return window.stride == 1 and (window.before, window.after) == halves


def _insist_dense(primitive: Primitive, role: str) -> None:
    """For a tensor that is larger in the case, and so would overlap under the line's strides."""
    memory = primitive.tensors.get(role)
    reason = f"strides for {role} have no equivalent in a case whose padding differs between sides"
    insist(not (memory and memory.strides), reason)


def _convolution(primitive: Primitive) -> Reading:
    found = descriptors.fields(primitive.descriptor, descriptors.CONV_KEYS)
    transposed = primitive.driver == "deconv"
    geometry = descriptors.geometry(found, transposed)
    params: dict[str, Any] = {k: getattr(geometry, k) for k in ("stride", "padding", "dilation")}
    params["groups"] = int(found.get("g", 1)) or 1
    insist("wei" in primitive.tensors, "the line describes no weights")
    input, notes = descriptors.input_shape(found, primitive.batch), []
    if transposed:
        params["output_padding"] = tuple(max(surplus, 0) for surplus in geometry.surplus)
        if any(cut := [max(-surplus, 0) for surplus in geometry.surplus]):
            _insist_dense(primitive, "dst")
            notes.append(f"the line cuts {cut} more off the end of the output than the case does")
    elif any(geometry.surplus):
        windows = descriptors.windows(input, geometry)
        if all(map(_is_same_padding, windows)):
            params["padding"] = "same"
        else:
            _insist_dense(primitive, "src")
            input, params["padding"], note = _evenly_padded(input, windows)
            notes.append(note)
    weight = problems.weight_shape(input[1], int(found["oc"]), geometry.kernel, params)
    case = problems.convolution(
        primitive.dtype, input, weight, params, "bia" in primitive.tensors, primitive.backward
    )
    reading = _lay_out(primitive, case).noting(*notes)
    return _with_weight_format(reading, primitive.tensors["wei"], bool(found.get("g")))


def _batch_norm(primitive: Primitive) -> Reading:
    found = descriptors.fields(primitive.descriptor, descriptors.BNORM_KEYS)
    flags, dtype = primitive.options.get("flags", ""), primitive.dtype
    insist(set(flags) <= set("GCHS"), f"the flags {flags[:40]!r} fuse another op, or are unknown")
    affine = {"weight": "C" in flags or "S" in flags, "bias": "H" in flags or "S" in flags}
    case = problems.batch_norm(
        (dtype, "float64" if dtype == "float64" else "float32"),
        descriptors.input_shape(found, primitive.batch),
        training="G" not in flags,
        eps=found.get("eps", float(primitive.options["eps"])),
        backward=primitive.backward,
        affine=tuple(name for name, present in affine.items() if present),
    )
    return _lay_out(primitive, case)


def _inner_product(primitive: Primitive) -> Reading:
    found = descriptors.fields(primitive.descriptor, descriptors.IP_KEYS)
    batch, *features = descriptors.input_shape(found, primitive.batch)
    terms, columns = math.prod(features), int(found["oc"])
    shapes: dict[str, Shape] = {"input": (batch, terms), "weight": (columns, terms)}
    if "bia" in primitive.tensors:
        shapes["bias"] = (columns,)
    case = make_case("linear", primitive.dtype, shapes, {}, primitive.backward)
    if len(features) == 1:
        return _lay_out(primitive, case, wei="weight")
    return Reading(case, (f"the line's {features} features are flat and contiguous in the case",))


def _addend(primitive: Primitive, output: Shape) -> tuple[Shape, float] | None:
    """The shape and the scale of what a matmul adds: a bias, or the output's old values."""
    if post_ops := primitive.options.get("attr-post-ops"):
        name, _, scale = post_ops.lower().partition(":")
        plain = name == "sum" and "bia" not in primitive.tensors and not re.search("[:+]", scale)
        insist(plain, f"the post-ops {post_ops[:40]!r} have no equivalent in a case")
        return output, real(scale or "1", "the scale of the sum")
    if "bia" not in primitive.tensors:
        return None
    mask = number(primitive.options.get("bia_mask", "2"), "the bias's mask")
    shape = tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(output))
    return (output[-1:] if math.prod(shape[:-1]) == 1 and shape[-1] > 1 else shape), 1


def _matmul(primitive: Primitive) -> Reading:
    left, right, *given = descriptors.shapes(primitive.descriptor, 2, 3)
    insist(len(left) >= 2, "a matmul's shapes need two axes")
    case = make_case("matmul", primitive.dtype, {"input": left, "other": right}, {})
    output = case.outputs["output"].shape
    insist(given in ([], [output]), f"the product is {list(output)}, which the line's is not")
    reading = _lay_out(primitive, case, wei="other")
    if (addend := _addend(primitive, output)) is None:
        return reading
    first, second = reading.case.inputs.values()
    shape, scale = addend
    if len(left) == 2:
        op, operands = "addmm", {"mat1": first, "mat2": second}
    elif len(left) == 3 and left[0] == right[0]:
        op, operands = "baddbmm", {"batch1": first, "batch2": second}
    elif math.prod(right[:-2]) == 1 and shape == output[-1:]:
        weight = replace(second, shape=right[:-3:-1], strides=second.steps[:-3:-1])
        inputs = {"input": first, "weight": weight, "bias": problems.normal(case.dtype, shape, 2)}
        return replace(reading, case=Case("linear", inputs))
    else:
        raise Unrepresentable("no op adds to a product of these batch axes")
    inputs = {"input": problems.normal(case.dtype, shape, 2), **operands}
    return replace(reading, case=Case(op, inputs, {"beta": scale}))


def _pooling(primitive: Primitive) -> Reading:
    found = descriptors.fields(primitive.descriptor, descriptors.POOL_KEYS)
    geometry, algorithm = descriptors.geometry(found), primitive.algorithm(POOLING, "max")
    params: dict[str, Any] = {k: getattr(geometry, k) for k in ("stride", "padding")}
    params["kernel_size"] = geometry.kernel
    if algorithm == "max":
        params["dilation"] = geometry.dilation
    else:
        insist(set(geometry.dilation) == {1}, "a dilated average has no op")
        params["count_include_pad"] = POOLING[algorithm]
    input, notes = descriptors.input_shape(found, primitive.batch), []
    if any(geometry.surplus):
        windows = descriptors.windows(input, geometry)
        rounded_up = (replace(w, after=w.before, ceil_mode=True).count == w.count for w in windows)
        # An average that counts the padding would not count what `ceil_mode` adds to it.
        params["ceil_mode"] = all(rounded_up) and not POOLING[algorithm]
        if not params["ceil_mode"]:
            _insist_dense(primitive, "src")
            input, params["padding"], note = _evenly_padded(input, windows)
            notes.append(note)
    op = f"{algorithm[:3]}_pool{len(input) - 2}d"
    case = make_case(op, primitive.dtype, {"input": input}, params, primitive.backward)
    return _lay_out(primitive, case).noting(*notes)


def _eltwise(primitive: Primitive) -> Reading:
    op, params = ELTWISE[primitive.algorithm(ELTWISE, "relu")]
    slope = primitive.options.get("alpha", "0")  # Of these algorithms, only relu reads it.
    insist(op != "relu" or real(slope, "alpha") == 0, f"relu with alpha {slope} is not imported")
    (shape,) = descriptors.shapes(primitive.descriptor, 1)
    case = make_case(op, primitive.dtype, {"input": shape}, params, primitive.backward)
    return _lay_out(primitive, case)


def _softmax(primitive: Primitive) -> Reading:
    op = SOFTMAX[primitive.algorithm(SOFTMAX, "softmax")]
    (shape,) = descriptors.shapes(primitive.descriptor, 1)
    params = {"dim": number(primitive.options.get("axis", "1"), "the axis")}
    case = make_case(op, primitive.dtype, {"input": shape}, params, primitive.backward)
    return _lay_out(primitive, case)


def _binary(primitive: Primitive) -> Reading:
    op = BINARY[primitive.algorithm(BINARY, "add")]
    left, right, *_ = descriptors.shapes(primitive.descriptor, 2, 3)
    case = make_case(op, primitive.dtype, {"input": left, "other": right}, {})
    return _lay_out(primitive, case, wei="other")


_BUILDERS: dict[str, Callable[[Primitive], Reading]] = {
    "conv": _convolution,
    "deconv": _convolution,
    "bnorm": _batch_norm,
    "ip": _inner_product,
    "matmul": _matmul,
    "pool": _pooling,
    "eltwise": _eltwise,
    "softmax": _softmax,
    "binary": _binary,
}


def _attribute_notes(primitive: Primitive) -> Iterator[str]:
    """Refuses an attribute that changes the result."""
    for name, value in primitive.options.items():
        if not name.startswith("attr-") or value in _NEUTRAL_ATTRIBUTES:
            continue
        if name == "attr-fpmath":
            yield problems.permits(value.partition(":")[0])
        elif name not in ("attr-scratchpad", "attr-deterministic"):
            added = (primitive.driver, name) == ("matmul", "attr-post-ops")
            insist(added, f"--{name}={value} has no equivalent in a case")


def _memory_notes(primitive: Primitive, dtype: str) -> Iterator[str]:
    roles = {"src": "input", "wei": "weight", "dst": "output"}
    blocked = [
        f"{roles[r]} ({m.tag})" for r, m in primitive.tensors.items() if r in roles and m.blocked
    ]
    if blocked:
        yield f"the {' and '.join(blocked)}: blocked in the line, and not in the case"
    if (bias := primitive.tensors.get("bia")) and DTYPES.get(bias.dtype) != dtype:
        found = DTYPES.get(bias.dtype, bias.dtype)
        yield f"the bias is {found} in the line, and {dtype} in the case"


def read(primitive: Primitive) -> Reading:
    notes = list(_attribute_notes(primitive))
    reading = _BUILDERS[primitive.driver](primitive).noting(*notes)
    if primitive.options.get("attr-deterministic", "") not in _NEUTRAL_ATTRIBUTES:
        reading = replace(reading, case=replace(reading.case, deterministic=True))
    return reading.noting(*_memory_notes(primitive, reading.case.dtype))
