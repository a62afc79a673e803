"""ATen's ops as nodes of a graph. A rule returns the values of an op's outputs, or None."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import torch

from ulpfuzz.strategies.dtypes import DTYPES, promote
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.graph import value_name
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.graph import NODE_OPS
from ulpfuzz.strategies.ops.spec import Op
from ulpfuzz.strategies.ops.structure import COMPARISONS

from .aten import Call, tensors_in
from .building import Builder, Uncovered
from .memory import Memory, covered
from .spelling import RENAMED, our_arguments, our_name

_UNLIKE = ("to", "transpose", "einsum", "index_put", "embedding_bag", "dequantize")
"""ATen's op of each of these names is a view, or has other arguments than ours."""
_AS_OPS = (
    *(name for name in (*OPS, *COMPARISONS, "where", "isnan") if name not in _UNLIKE),
    *RENAMED,
)
_FILLS = {"zeros": 0, "zero": 0, "ones": 1, "empty": 0, "empty_strided": 0, "empty_permuted": 0}
_MOVES = (
    "flip roll repeat tril triu index take index_copy masked_scatter masked_select diag_embed"
    " pixel_shuffle pixel_unshuffle im2col slice_scatter select_scatter diagonal_scatter"
    " index_put _index_put_impl _unsafe_index"
)


Results = Sequence[torch.Tensor]


def _written(call: Call) -> int:
    """How many elements an op writes by index."""
    if "index_put" in call.name:
        return int(torch.ops.aten.index(call.arguments["self"], call.arguments["indices"]).numel())
    return int(call.arguments["source"].numel()) if call.name == "index_copy" else 0


class Lowering:
    def __init__(self, builder: Builder, memory: Memory) -> None:
        self._builder, self._memory = builder, memory
        self.numbers: dict[float, str] = {}
        """Those that the reference has taken out of a tensor, each with the value that it is."""
        self.indexed: set[int] = set()
        """The lengths of the axes that it has indexed."""
        self._rules: dict[str, Callable[[Call, Results], list[str] | None]] = {
            **dict.fromkeys(_AS_OPS, self._as_op),
            **dict.fromkeys(("_to_copy", "clone", "copy", "lift_fresh_copy"), self._copied),
            **dict.fromkeys(_MOVES.split(), self._moved),
            "cat": self._joined,
        }
        for name in (*_FILLS, "full", "fill", "scalar_tensor"):
            self._rules |= dict.fromkeys((name, f"{name}_like", f"new_{name}"), self._filled)

    def knows(self, name: str) -> bool:
        return name in self._rules

    def values(self, call: Call, results: Results) -> list[str] | None:
        with suppress(CaseError):
            return self._rules[call.name](call, results)
        return None

    def _operand(self, found: Any, dtype: str) -> str:
        if isinstance(found, torch.Tensor):
            return self._builder.cast(self._memory.read(found), dtype)
        if type(found) is float and found in self.numbers:
            return self._builder.cast(self.numbers[found], dtype)
        return self._builder.full(found, dtype)

    def _working_dtype(self, op: Op, operands: list[Any], result: torch.Tensor) -> str:
        if op.name in COMPARISONS:
            return covered(torch.result_type(*operands))
        if op.name == "where" or (op.broadcasts and result.is_floating_point()):
            return covered(result.dtype)
        floats = [covered(t.dtype) for t in tensors_in([operands, result]) if t.is_floating_point()]
        # Integers get here only if rounding may have changed them. As floats they carry that doubt.
        return reduce(promote, floats) if floats else "float64"

    def _as_result(self, value: str, result: torch.Tensor) -> str:
        builder, dtype = self._builder, covered(result.dtype)
        if DTYPES[builder.types[value].dtype].floating and not DTYPES[dtype].floating:
            value = builder.add("round", {"input": value})
        return builder.cast(value, dtype)

    def _as_op(self, call: Call, results: Results) -> list[str] | None:
        op, builder, read = NODE_OPS[our_name(call)], self._builder, self._memory.read
        if (arguments := our_arguments(call, op)) is None:
            return None
        given = {name: arguments.pop(name) for name in op.inputs if name in arguments}
        special = [name for name in (*op.indexes, "condition", "attn_mask") if name in given]
        sources = {k: read(given.pop(k)) for k in special if not given[k].is_floating_point()}
        dtype = self._working_dtype(op, list(given.values()), results[0])
        if "attn_mask" in sources:
            bias = {"input": builder.full(0, dtype), "other": builder.full(-torch.inf, dtype)}
            sources["attn_mask"] = builder.add("where", {"condition": sources["attn_mask"], **bias})
        if (asked := call.arguments.get("dtype")) and asked.is_floating_point:
            converted = self._operand(given.pop("input"), covered(asked))
            sources["input"] = builder.cast(converted, dtype)
        sources |= {name: self._operand(found, dtype) for name, found in given.items()}
        if any(sources.get(name) in builder.varying for name in op.without_gradient):
            return None
        step = builder.step(op.name, sources, **arguments)
        self.indexed |= {extent(step.inputs, step.params) for extent in op.indexes.values()}
        outputs = list(step.signature.outputs.items())[: len(results)]
        if [output.shape for _, output in outputs] != [result.shape for result in results]:
            return None
        values = (value_name(step.number, name) for name, _ in outputs)
        return list(map(self._as_result, values, results))

    def _spread(self, value: str, result: torch.Tensor) -> list[str]:
        own = self._builder.types[value].shape
        if own == result.shape:
            return [value]
        stride = torch.empty(own, device="meta").expand(result.shape).stride()
        return [
            self._builder.add("as_strided", {"input": value}, size=[*result.shape], stride=stride)
        ]

    def _copied(self, call: Call, results: Results) -> list[str] | None:
        (result,), source = results, call.arguments.get("src", call.arguments["self"])
        return self._spread(self._operand(source, covered(result.dtype)), result)

    def _filled(self, call: Call, results: Results) -> list[str] | None:
        (result,), base = results, call.name.removeprefix("new_").removesuffix("_like")
        given = (call.arguments.get(name) for name in ("fill_value", "value", "s"))
        value = next((found for found in given if found is not None), _FILLS.get(base))
        return self._spread(self._operand(value, covered(result.dtype)), result)

    def _joined(self, call: Call, results: Results) -> list[str] | None:
        (result,), parts = results, call.arguments["tensors"]
        values = [self._operand(t, covered(result.dtype)) for t in parts if t.ndim == result.ndim]
        return [self._builder.joined(values, call.arguments["dim"])]

    def following(self, value: str, tensors: Sequence[torch.Tensor]) -> str:
        """A constant that PyTorch has worked out from these tensors."""
        for tensor in filter(self._memory.holds, tensors):
            source = self._builder.detached(self._memory.read(tensor))
            value = self._builder.add("assuming", {"input": value, "source": source})
        return value

    def _moved(self, call: Call, results: Results) -> list[str] | None:
        """Run the op on the positions of its elements, to learn where each one goes."""
        (result,), builder, arguments = results, self._builder, call.arguments
        data: dict[str, torch.Tensor] = {
            k: arguments[k] for k in ("self", "values", "source", "src") if k in arguments
        }
        steering = tensors_in([value for name, value in arguments.items() if name not in data])
        dtype, start, positions, flat = covered(result.dtype), 1, {}, []
        if dtype == "bool":
            return None
        for name, tensor in data.items():
            numbers = torch.arange(start, start := start + tensor.numel(), device=tensor.device)
            positions[name] = numbers.view(tensor.shape)
            flat.append(builder.reshaped(self._operand(tensor, dtype), (tensor.numel(),)))
        pairs = zip(arguments.get("indices", ()), data["self"].shape, strict=False)
        self.indexed |= {size for index, size in pairs if index is not None}

        def indices(found: torch.Tensor) -> str:
            return self.following(self._memory.constant(found.flatten() - 1), steering)

        if arguments.get("accumulate"):
            targets = torch.ops.aten.index(positions["self"], arguments["indices"])
            order = (positions["values"] - data["self"].numel()).expand(targets.shape)
            added = builder.add("index_select", {"input": flat[1], "index": indices(order)}, dim=0)
            sources = {"input": flat[0], "index": indices(targets), "source": added}
            return [builder.reshaped(builder.add("index_add", sources, dim=0), result.shape)]
        found = call.run(changes=positions).flatten()
        if flat[1:] and flat[1] in builder.varying:
            placed = int((found > data["self"].numel()).sum())
            if placed < _written(call):
                raise Uncovered("writes twice to one place, and PyTorch gives both a gradient")
        # A zero that it filled in reads some element, and spreading those keeps the sums short.
        spare = torch.arange(len(found), device=found.device) % max(start - 1, 1) + 1
        sources = {
            "input": builder.joined(flat, 0),
            "index": indices(found.where(found > 0, spare)),
        }
        value = builder.add("index_select", sources, dim=0)
        if not found.all():
            kept = {"condition": self._memory.constant(found > 0), "input": value}
            value = builder.add("where", {**kept, "other": builder.full(0, dtype)})
        return [builder.reshaped(value, tuple(result.shape))]
