"""Runs in a worker: turns the operators that a torch module dispatches into cases."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ulpfuzz.arithmetic.traits import FLUSHES
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.tensor import Tensor

from ..base import Unsupported, unless
from ..network import Call, Computed, declining
from ..own import aten
from ..own.spelling import Arguments, our_arguments, our_name
from .outside import Memory, rounded_tensors, storages

_MOVES = re.compile(
    r"_?(unsafe_)?(view|reshape\w*|to_copy|copy|clone|cat|stack|index|split\w*|roll|flip|repeat\w*"
    r"|(new_)?(empty|zeros?|ones|full)\w*|(masked_)?fill|where|tri[lu]|arange|linspace|eye|lift\w*"
    r"|scalar_tensor|local_scalar_dense|detach|pixel_\w+|channel_shuffle|im2col|masked_select"
    r"|(select|slice)_scatter|randn?\w*|squeeze|unsqueeze|set|resize)"
)
"""Beside views, the operators that compute nothing."""
_PYTORCHS_OWN = ("aten", "prim")
_NOT_CAPTURED = ("to", "transpose")
_TRAITS = frozenset({FLUSHES})
"""PyTorch may hand any call of a model to oneDNN."""


def to_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.float().numpy().astype(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy())


def _tensor(value: torch.Tensor) -> Tensor:
    values = to_numpy(value)
    with suppress(CaseError, RuntimeError):  # Overlapping windows, or a sparse tensor.
        return Tensor(values.dtype.name, values.shape, values, value.stride())
    return Tensor.of(values)


def _spelt_as_ours(call: aten.Call) -> tuple[str, Arguments]:
    name = our_name(call)
    unless(name in OPS and name not in _NOT_CAPTURED, "ulpfuzz has no such op")
    given = our_arguments(call, OPS[name])
    if given is None or call.arguments.get("dtype") is not None:
        raise Unsupported("its arguments are unusual")
    if (mask := given.get("attn_mask")) is not None and mask.dtype == torch.bool:
        given["attn_mask"] = torch.where(mask, 0, -torch.inf).to(given["query"].dtype)
    return name, given


def _case(name: str, given: Arguments) -> Case:
    with declining(name):
        case = Case(name, *_inputs_and_params(name, given))
        case.check_values()
    return case


def _inputs_and_params(name: str, given: Arguments) -> tuple[dict[str, Tensor], Arguments]:
    like = next((v for v in given.values() if isinstance(v, torch.Tensor)), None)
    inputs, params = {}, {}
    for key, value in given.items():
        if key not in OPS[name].inputs:
            params[key] = value
        elif isinstance(value, torch.Tensor):
            inputs[key] = _tensor(value)
        else:
            inputs[key] = _tensor(torch.tensor(value, dtype=torch.result_type(like, value)))  # type: ignore[arg-type]
    return inputs, params


def _scalars(case: Case, given: Arguments) -> Arguments:
    """The Python numbers that the case holds as 16-bit tensors."""
    inputs = case.inputs if DTYPES[case.dtype].narrow else {}
    return {name: given[name] for name in inputs if isinstance(given[name], int | float)}


def _with_whole_scalars(case: Case, given: Arguments) -> Case | None:
    """PyTorch may keep those numbers in float32. None if the op takes no such mix of dtypes."""
    scalars = {name: Tensor.of(own, "float32") for name, own in _scalars(case, given).items()}
    with suppress(CaseError):
        whole = case.with_tensors(scalars) if scalars else case
        return whole if whole.outputs == case.outputs else None
    return None


def _computed(case: Case, given: Arguments, result: object) -> Computed:
    """Running statistics are updated in place, and the other outputs are returned in order."""
    returned = iter(leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
    tensors = {k: given[k] if k in case.inputs else next(returned, None) for k in case.outputs}
    outputs = {name: to_numpy(own).copy() for name, own in tensors.items() if own is not None}
    version = f"torch {torch.__version__}"
    return Computed(case, outputs, version, _TRAITS)


@dataclass
class _Scope:
    """One call of a module or of an `autograd.Function`."""

    layer: str
    listed: bool = False
    """Whether its work outside the dispatcher has been listed. One kernel shows in several ways."""


class Capture(TorchDispatchMode):
    """Hands `sink` each arithmetic call. `known` holds the tensors that are there at the start."""

    def __init__(self, sink: Callable[[Call], None], known: object) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sink, self._scopes, self._memory = sink, [_Scope("(top)")], Memory()
        self._memory.remember(known)

    def enter(self, layer: str, arguments: object) -> None:
        self._look_at(arguments)
        self._scopes.append(_Scope(layer or "(top)"))

    def leave(self, result: object) -> None:
        self._look_at(result)
        self._scopes.pop()

    def run_function(self, name: str, call: Callable[[], Any], arguments: object) -> Any:
        """The operators inside are still captured, but they may not be all that it does."""
        self._look_at(arguments)
        self._unjudged(name, "it is an autograd.Function")
        self._scopes.append(_Scope(self._scopes[-1].layer, listed=True))
        result = call()
        self.leave((result, arguments))
        return result

    def list_outside_work(self) -> None:
        if not (scope := self._scopes[-1]).listed:
            scope.listed = True
            self._unjudged(
                f"custom kernel in {scope.layer}", "it works outside PyTorch's operators"
            )

    def _look_at(self, tensors: object) -> None:
        if self._memory.written_outside(tensors):
            self.list_outside_work()

    def _unjudged(self, name: str, reason: str) -> None:
        self._sink(Call(self._scopes[-1].layer, name, None, reason))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view and func.namespace == "aten":
            result = func(*args, **kwargs)
            # Some, such as `to`, may copy. The rest are spared a checksum of all that they view.
            if set(storages(result)) - set(storages(args)):
                self._look_at(args)
                self._memory.remember(result)
            return result
        self._look_at((args, kwargs))
        if func.namespace in _PYTORCHS_OWN:
            result = self._operator(func, args, kwargs)
        else:
            result = func(*args, **kwargs)
            if rounded_tensors((args, kwargs, result)):
                self._unjudged(func._schema.name, "it is a custom operator")
        self._memory.remember((args, kwargs, result))
        return result

    def _operator(self, func: Any, args: Any, kwargs: Arguments) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        if _MOVES.fullmatch(name) or not rounded_tensors((args, kwargs)):
            result = func(*args, **kwargs)
            if "empty" in name:
                self._memory.mark_unwritten(result)
            return result
        names = ["input" if a.name == "self" else a.name for a in func._schema.arguments]
        try:
            # Reading the values here must not count as the model's own export of them.
            with torch._C.DisableTorchFunction():
                op, given = _spelt_as_ours(aten.Call.of(func, args, kwargs))
                case, reason = _case(op, given), ""
        except (Unsupported, TypeError, KeyError) as error:
            case = None
            reason = str(error) if isinstance(error, Unsupported) else "its arguments are unusual"
            # It may be made of operators that are ops, unless a kernel of its own is what runs.
            if not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
                with self:
                    if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return parts
        layer = self._scopes[-1].layer
        if case is None:
            result = func(*args, **kwargs)
            if rounded_tensors(result):  # A comparison or a search rounds nothing.
                self._sink(Call(layer, name, None, reason))
            return result
        if (whole := _with_whole_scalars(case, given)) is None:
            # The model goes on with the rounded numbers, or its output would not be the case's.
            rounded = {key: float(case.inputs[key].array) for key in _scalars(case, given)}
            args = [rounded.get(key, own) for key, own in zip(names, args, strict=False)]
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            self._sink(Call(layer, name, case, computed=_computed(whole or case, given, result)))
        return result
