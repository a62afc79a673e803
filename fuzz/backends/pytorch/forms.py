"""How PyTorch spells a call into `out`, in place, or with tangents."""

import re

from ulpfuzz.strategies.case import Case

from ..base import keywords, literal, unless
from ..derivatives import DUAL, JVP, row, transformed
from . import calls

REFUSALS = (
    r"argument 'dim' must be int, not NoneType",
    r"In-place leakyReLu backward calculation is triggered with a negative slope",
    r"Attempted to call op with non-contiguous `out=` tensor",  # Dynamo's own limit.
    r"attempted to call in-place operation .* that would mutate a captured Tensor",
    r"^NotImplementedError|does not support (forward AD|automatic differentiation)",
    r"is not differentiable with respect to argument|with respect to .* is not implemented",
)
"""By which PyTorch says that an op has no such form."""

_TAKE_INPLACE = (
    "relu relu6 selu silu mish hardsigmoid hardswish leaky_relu elu celu hardtanh threshold"
)
_NEVER_IN_PLACE = "to fmax fmin maximum minimum logaddexp logaddexp2"
_ALSO_IN_PLACE = "gelu sigmoid cumsum cumprod addmm addmv baddbmm"
"""The other functions of each element have a method in place, as indexed writes do."""
_WITHOUT_OUT = (
    "avg_pool1d max_pool1d adaptive_avg_pool1d adaptive_max_pool1d cosine_similarity cross_entropy"
    " einsum embedding embedding_bag grid_sample index_put interpolate kl_div l1_loss nll_loss pad"
    " prelu relu6 selu softsign tanhshrink transpose"
)
_ONLY_IN_ATEN = (
    "relu silu mish hardsigmoid hardswish leaky_relu elu celu hardtanh threshold glu hardshrink"
    " adaptive_avg_pool2d adaptive_avg_pool3d mse_loss smooth_l1_loss huber_loss"
    " binary_cross_entropy binary_cross_entropy_with_logits"
)
"""Their functions in `F` have no `out`."""
_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}
_PADS = {"reflect": "reflection", "replicate": "replication"}


def _kernel(case: Case) -> tuple[str, list[object]] | None:
    """The operator behind a function that only chooses one, and its arguments after the input."""
    op, params, sizes = case.op, case.arguments, list(case.outputs["output"].shape[2:])
    if op.startswith("max_pool") and op != "max_pool1d":
        names = "kernel_size", "stride", "padding", "dilation", "ceil_mode"
        return f"{op}_with_indices", [params[name] for name in names]
    if op.startswith("adaptive_max_pool") and op != "adaptive_max_pool1d":
        return op, [params["output_size"]]
    if op == "pad" and params["mode"] in _PADS:
        return f"{_PADS[params['mode']]}_pad{len(params['pad']) // 2}d", [params["pad"]]
    if op != "interpolate" or params["mode"] == "area":
        return None
    mode, private = params["mode"].replace("-", "_"), params["mode"] == "nearest-exact"
    name = f"{'_' * (private or params['antialias'])}upsample_{mode}{len(sizes)}d"
    corners = [] if mode.startswith("nearest") else [bool(params["align_corners"])]
    factors = () if params["recompute_scale_factor"] else params["scale_factor"] or ()
    return name + "_aa" * params["antialias"], [sizes, *corners, *map(float, factors)]


def _into(case: Case, operands: dict[str, str]) -> str:
    target = case.written
    indices = f"{target}.new_empty(0, dtype=torch.int64)"
    if kernel := _kernel(case):
        rest = ", ".join(map(literal, kernel[1]))
        if "max" not in case.op:
            return f"torch.ops.aten.{kernel[0]}(input, {rest}, out={target})"
        text = f"torch.ops.aten.{kernel[0]}(input, {rest}, out={target}, indices={indices})"
        return text + "[0]" * ("indices" not in case.outputs)
    lacking = case.spec.family in ("attention", "conv", "norm") or case.op in _WITHOUT_OUT.split()
    unless(not lacking, "it takes no `out`")
    if case.op == "to":
        calls.call(case, operands)  # It raises for a cast that PyTorch lacks.
        return f"{target}.copy_(input)"
    if case.op in _ONLY_IN_ATEN.split():
        params = {
            k: _REDUCTIONS.get(v, v) if k == "reduction" else v for k, v in case.arguments.items()
        }
        passed = [k if k not in case.spec.optional else f"{k}={k}" for k in operands]
        return f"torch.ops.aten.{case.op}({', '.join([*passed, *keywords(params)])}, out={target})"
    if "indices" in case.outputs:
        target = f"({target}, {indices})"
    text = calls.call(case, operands, ("dim",) * (case.spec.family == "reduce"))
    return re.sub(r"^F\.(?=(log_)?softmax)", "torch.", f"{text[:-1]}, out={target})")


def _in_place(case: Case, operands: dict[str, str]) -> str:
    # A leaf may not be written to.
    own = "input.clone()" if case.grad_output is not None or case.tangents else "input"
    found = re.fullmatch(r"(torch|F)\.(\w+)\(input(?:, )?(.*)\)", calls.call(case, operands))
    usual = case.spec.family in ("unary", "binary", "index") or case.op in _TAKE_INPLACE.split()
    has_one = (
        usual and case.op not in _NEVER_IN_PLACE.split()
    ) or case.op in _ALSO_IN_PLACE.split()
    unless(has_one, "it has no form in place")
    assert found is not None
    module, name, rest = found.groups()
    if module == "torch":
        return f"{own}.{name}_({rest})"
    if name in _TAKE_INPLACE.split():
        return f"F.{name}({', '.join(filter(None, (own, rest)))}, inplace=True)"
    return f"torch.ops.aten.{name}_({', '.join(filter(None, (own, rest)))})"


def written(case: Case) -> str:
    """The call of a case that writes to one of its tensors."""
    return (_in_place if case.in_place else _into)(case, {name: name for name in case.inputs})


def with_tangents(case: Case, route: str, call: str) -> list[str]:
    """Statements that set the outputs. Except for `JVP`, the inputs are leaves if need be."""
    result = call + "[0]" * ("indices" in case.outputs)
    if route == JVP:
        return transformed(case, route, "torch.func", result)
    leaves, gradients = row(case.differentiable), row(case.differentiable, "grad_")
    backward = (
        f"{gradients} = torch.autograd.grad(output, {leaves}, grad_output, create_graph=True)"
    )
    if route != DUAL:
        product = " + ".join(f"(grad_{name} * tangent_{name}).sum()" for name in case.tangents)
        second = f"torch.autograd.grad({product}, {leaves}, materialize_grads=True)"
        return [
            f"output = {result}",
            backward,
            f"{row(case.differentiable, 'tangent_grad_')} = {second}",
        ]
    primals = [
        name.removeprefix("tangent_") for name in case.outputs if name.startswith("tangent_")
    ]
    inside = [
        *(f"{name} = forward_ad.make_dual({name}, tangent_{name})" for name in case.tangents),
        f"output = {result}",
        *([backward.replace(", create_graph=True", "")] if case.grad_output is not None else []),
        f"pairs = map(forward_ad.unpack_dual, {row(primals)})",
        f"{row(primals, 'tangent_')} = (torch.zeros_like(x) if t is None else t for x, t in pairs)",
    ]
    return [
        "forward_ad = torch.autograd.forward_ad",
        "with forward_ad.dual_level():",
        *(f"    {line}" for line in inside),
    ]
