"""One ATen call, redone in float64 on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..own.aten import Call, mapped, tensors_in
from .shadows import wide_dtype
from .special import independent
from .steps import compares, reads_the_format

Form = tuple[torch.dtype, torch.device]
_forms: dict[object, list[Form]] = {}
"""Of an op's results, by what decides them. Learning that takes a call in the real dtypes."""


class Computed(NamedTuple):
    result: Any
    """As the op returns it."""
    written: list[torch.Tensor]
    """The new values of what the op changes, which the result may hold too."""

    @property
    def fresh(self) -> list[torch.Tensor]:
        return [t for t in tensors_in(self.result) if all(t is not own for own in self.written)]


def _with_operands(call: Call, operands: Sequence[torch.Tensor]) -> Call:
    each = iter(operands)
    return Call(call.function, mapped(lambda _: next(each), call.arguments))


def _on_copies(call: Call) -> Computed:
    """Run it without changing any operand."""
    changed = call.changed
    copies = {id(own): own.clone() for own in changed}
    call = (
        _with_operands(call, [copies.get(id(own), own) for own in call.operands])
        if changed
        else call
    )
    return Computed(call.run(), list(copies.values()))


def widened(call: Call, operands: Sequence[torch.Tensor]) -> Call:
    """On these float64 operands, and for a result in float64."""
    wide = _with_operands(call, operands)
    arguments = wide.arguments
    for name, found in arguments.items():
        if isinstance(found, torch.dtype):
            arguments[name] = wide_dtype(found)
        elif isinstance(found, torch.device):
            arguments[name] = torch.device("cpu")
    if not operands and arguments.get("dtype", "") is None:
        arguments["dtype"] = torch.float64
    if "half_to_float" in arguments:
        arguments["half_to_float"] = False
    if compares(call) and not isinstance(number := arguments["other"], torch.Tensor):
        # PyTorch compares with the number as the tensor's dtype holds it.
        dtype = torch.result_type(call.arguments["self"], number)
        arguments["other"] = torch.tensor(number, dtype=dtype, device="cpu").item()
    return wide


def computed(call: Call, wide: Call) -> Computed:
    """`wide` is the call in float64. Some ops can only run in their own dtypes."""
    found, operands = None, wide.operands
    if call.function.namespace == "aten" and not reads_the_format(call):
        try:
            found = _on_copies(wide)
            found = found._replace(result=independent(wide, found.result))
        except RuntimeError:
            found = None
    if found is None:
        pairs = zip(operands, call.operands, strict=True)
        found = _on_copies(_with_operands(call, [a.to(b.device, b.dtype) for a, b in pairs]))
    shared = {own.untyped_storage() for own in operands if own.layout == torch.strided}

    def in_float64(own: torch.Tensor) -> torch.Tensor:
        aliased = own.layout == torch.strided and own.untyped_storage() in shared
        return own.to("cpu", wide_dtype(own.dtype), copy=aliased)

    results = {id(own): in_float64(own) for own in (*found.written, *found.fresh)}
    return Computed(*(mapped(lambda own: results[id(own)], part) for part in found))


def _signature(found: object) -> object:
    if isinstance(found, torch.Tensor):
        return found.dtype, found.device, found.ndim == 0
    if isinstance(found, list | tuple):
        return tuple(map(_signature, found))
    return type(found) if type(found) in (int, float, complex) else found


def forms_of(call: Call) -> list[Form]:
    """The dtype and device of each new tensor that the call really gives."""
    key = call.function, _signature([*call.arguments.values()]), torch.get_default_dtype()
    if key not in _forms:
        _forms[key] = [(own.dtype, own.device) for own in _on_copies(call).fresh]
    return _forms[key]
