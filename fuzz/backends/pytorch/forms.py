"""How PyTorch spells a call into `out`, in place, or with tangents."""

import re

from ulpfuzz.strategies.case import Case

from ..base import keywords, unless
from ..derivatives import DUAL, JVP, row, transformed
from . import calls

REFUSALS = (
    r"unexpected keyword argument 'out'|received an invalid combination of arguments",
    r"^AttributeError: .* has no attribute '\w+_'",
    r"Attempted to call op with non-contiguous `out=` tensor",  # Dynamo's own limit.
    r"attempted to call in-place operation .* that would mutate a captured Tensor",
    r"^NotImplementedError|does not support (forward AD|automatic differentiation)",
    r"is not differentiable with respect to argument|with respect to .* is not implemented",
)
"""By which PyTorch says that an op has no such form."""

_TAKE_INPLACE = (
    "relu relu6 selu silu mish hardsigmoid hardswish leaky_relu elu celu hardtanh threshold"
)
_ONLY_IN_ATEN = (
    "relu silu mish hardsigmoid hardswish leaky_relu elu celu hardtanh threshold glu hardshrink"
    " adaptive_avg_pool2d adaptive_avg_pool3d mse_loss smooth_l1_loss huber_loss"
    " binary_cross_entropy binary_cross_entropy_with_logits"
)
"""Their functions in `F` have no `out`."""
_REDUCTIONS = {"none": 0, "mean": 1, "sum": 2}


def _into(case: Case, operands: dict[str, str]) -> str:
    target = case.written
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
        target = f"({target}, {target}.new_empty(0, dtype=torch.int64))"
    text = calls.call(case, operands, ("dim",) * (case.spec.family == "reduce"))
    return re.sub(r"^F\.(?=(log_)?softmax)", "torch.", f"{text[:-1]}, out={target})")


def _in_place(case: Case, operands: dict[str, str]) -> str:
    # A leaf may not be written to.
    own = "input.clone()" if case.grad_output is not None or case.tangents else "input"
    found = re.fullmatch(r"(torch|F)\.(\w+)\(input(?:, )?(.*)\)", calls.call(case, operands))
    unless(found and case.spec.family not in ("norm", "pool"), "it has no form in place")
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
