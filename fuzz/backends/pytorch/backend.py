"""PyTorch's programs, and its backends on the CPU, which differ in settings and in proof."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    SPARSE_KERNEL,
    Backend,
    Description,
    Program,
    arguments_of,
    by_name,
    forward_inputs,
    function,
    has_sparse,
    keywords,
    unless,
)
from ..derivatives import DUAL, JVP, REVERSE, outputs_of, parts
from . import calls, forms, graph, proof, quantised, tensors

_IMPORTS = "import numpy as np\nimport torch\nimport torch.nn.functional as F\n\n"
_NO_ONEDNN = "torch.backends.mkldnn.enabled = False"
_NO_NNPACK = "torch.backends.nnpack.set_flags(False)"
LIBRARY_DTYPES = ("float32", "bfloat16", "float16")
_CONTRASTS = {"aten": ("vectorised", "aten:default"), "mkldnn": ("instruction set", "mkldnn:sse41")}


class PyTorch(Backend):
    modules: tuple[str, ...] = ("torch", "torch.fx.experimental.symbolic_shapes")
    device = "cpu"
    has_sparse_kernels = False
    call_forms = frozenset({"out", "in_place", "only_pytorch"})
    fills = ("fill_new_tensors",)
    has_gradients = has_threads = has_deterministic_mode = True
    refusals: tuple[str, ...] = (
        r"not implemented for '?\w+'?",
        r"^NotImplementedError|does not have a deterministic implementation",
        r"appears to not have been used in the graph",  # A count has no gradient.
        r"does not require grad and does not have a grad_fn",  # Nor has a graph's mask.
        r"derivative for .* is not implemented",
        r"Scatter\w*Backward0 returned an invalid gradient",  # Documented: src must be all used.
        r"Unsupported memory format\. Supports only",
        r"does not support bool dtypes|<= std::numeric_limits<integer_t>::max",
        *quantised.REFUSALS,
    )
    sparse_refusals = (
        r"(?i)sparse|layout|strided|\bcs[rc]\b|\bbs[rc]\b|compressed",
        r"does not have storage|do not have strides|not (yet )?supported|[Uu]nsupported",
        # Sparse kernels do not broadcast, and take no dense axes in a matrix.
        r"expected sizes of 'self' and 'other' to match",
        r"Expected input tensors to have the same shape",
        r"addmm: matrices expected",
        # The backward pass of our own `to_dense` cannot hold a gradient in a batched format.
        r"Expect the same number of specified elements per batch",
    )

    def __init__(self, name: str, *settings: str, **environment: str) -> None:
        """The libraries read their `environment` only when they first run, after a fork."""
        self.name, self.option = name, name
        variables = f"import os\n\nos.environ.update({', '.join(keywords(environment))})\n"
        self.prelude = (variables * bool(environment) + _IMPORTS + "\n".join(settings)).strip()
        self.library = name.partition(":")[0]
        self.contrast = _CONTRASTS.get(name)

    def call(self, case: Case, route: str) -> str:
        if case.op in quantised.CALLS:
            unless(not case.written, "it has no such form")
            return quantised.CALLS[case.op](case, self.compiles)
        if case.written and not case.spec.graph:
            return forms.written(case)
        if not case.spec.graph:
            return calls.call(case, {name: name for name in case.inputs})
        (*lines, last), inputs = graph.statements(case, self.device), forward_inputs(case)
        return f"graph({', '.join(inputs)})" if lines else last.removeprefix("return ")

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        call, sparse = self.call(case, route), has_sparse(case)
        if case.tangents:
            yield from (self._with_tangents(part, route) for part in parts(case, route))
            return
        storages = [DENSE_FALLBACK if sparse else ""]
        if sparse and case.spec.sparse_inputs and self.has_sparse_kernels:
            storages.insert(0, SPARSE_KERNEL)
        for storage in storages:
            if case.grad_output is not None and self.has_gradients:
                yield self._program(case, call, storage, case.differentiable)
            yield self._program(case, call, storage, [])

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        unusual = bool(case.written or case.tangents)
        lacks = unusual and any(re.search(pattern, error) for pattern in forms.REFUSALS)
        return lacks or super().refuses(error, case, program)

    def definitions(self, case: Case, call: str) -> tuple[str, str]:
        """What comes before `run`, and the call as `run` makes it."""
        if not call.startswith("graph("):
            return "", call
        return function(
            "graph", forward_inputs(case), graph.statements(case, self.device)
        ) + "\n", call

    def _with_tangents(self, case: Case, route: str) -> Program:
        varying = (case.inputs[name] for name in (*case.tangents, *case.second_tangents))
        expanded = any(tensor.layout == "broadcast" for tensor in varying)
        unless(route == REVERSE or not expanded, "an expanded tensor cannot hold a tangent")
        leaves = case.differentiable if route != JVP and case.grad_output is not None else []
        lines = forms.with_tangents(case, route, self.call(case, route))
        lines.append(f"return {by_name(outputs_of(case, route))}")
        return self._written(case, case.tensors, leaves, "", lines, "")

    def _written(
        self,
        case: Case,
        given: Mapping[str, Tensor],
        leaves: list[str],
        before: str,
        lines: list[str],
        storage: str,
    ) -> Program:
        """A program that builds the `given` tensors, and then runs these lines."""
        arguments: dict[str, Array] = {}
        settings = [f"torch.set_num_threads({case.threads})"]
        settings += ["torch.use_deterministic_algorithms(True)"] * case.deterministic
        plain, guarded = [], []
        for name, tensor in given.items():
            arguments |= arguments_of(name, tensor)
            built = tensors.build(name, tensor, self.device, storage == DENSE_FALLBACK)
            # A loss grows its `out` to hold the terms, which guarded memory would not allow.
            grows = name == "out" and not tensor.shape
            writable = name in case.outputs or name == case.written
            watched = built if grows else tensors.guarded(name, tensor, built, writable)
            leaf = ".requires_grad_()" * (name in leaves)
            plain.append(f"{name} = {built}{leaf}")
            guarded.append(f"{name} = {watched}{leaf}")
        source, watching = (
            before + function("run", arguments, [*settings, *own, *lines])
            for own in (plain, guarded)
        )
        return Program(source, arguments, storage, guarded=watching)

    def _program(self, case: Case, call: str, storage: str, wanted: list[str]) -> Program:
        body = []
        outputs, (before, call) = list(case.signature.outputs), self.definitions(case, call)
        before = (
            "".join(text for name, text in quantised.IMPORTS.items() if name in before + call)
            + before
        )
        returned = [name for name in outputs if not name.startswith("running_")]
        body.append(f"{', '.join(returned)} = {call}")
        if storage == SPARSE_KERNEL or "to_mkldnn" in call:
            body.append("output = output.to_dense()" if "mkldnn" in call else _DENSIFY)
        if wanted:
            gradients = [f"grad_{name}" for name in wanted]
            inputs = ", ".join(wanted)
            seeded, seeds = (
                ", ".join(names) for names in zip(*case.cotangents.items(), strict=True)
            )
            if len(case.cotangents) > 1:
                seeded, seeds = f"[{seeded}]", f"[{seeds}]"
            # In a graph, an input may reach the outputs only through a comparison.
            unused = ", materialize_grads=True" * bool(case.graph)
            backward = f"torch.autograd.grad({seeded}, [{inputs}], {seeds}{unused})"
            body.append(f"[{', '.join(gradients)}] = {backward}")
            outputs += gradients
        result = by_name(outputs)
        if wanted and storage == SPARSE_KERNEL:
            result = f"{{name: value.to_dense() for name, value in {result}.items()}}"
        given = {k: t for k, t in case.tensors.items() if wanted or k != "grad_output"}
        return self._written(case, given, wanted, before, [*body, f"return {result}"], storage)


_DENSIFY = "output = output.to_dense(masked_grad=False)"


class Aten(PyTorch):
    """PyTorch's own kernels: the settings turn the libraries off, and the probe would see them."""

    has_sparse_kernels = True
    call_forms, tangent_routes = PyTorch.call_forms | {"tangents"}, (JVP, DUAL, REVERSE)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        foreign = ("onednn:", "cudnn", "miopen", "nnpack")
        return [] if any(mark in k for k in kernels for mark in foreign) else list(outputs)


class Library(PyTorch):
    """A library that PyTorch calls. On its first route, PyTorch chooses whether to."""

    switch_off: str
    names_its_kernels = True

    def without_library(self, case: Case, route: str) -> Backend | None:
        if route != self.routes[0]:
            return None
        control = copy.copy(self)
        control.prelude += f"\n{self.switch_off}"
        return control


class _OneDnn(Library):
    switch_off = _NO_ONEDNN
    aim = Aim({*calls.ONEDNN_DENSE, *calls.ONEDNN_OPAQUE}, LIBRARY_DTYPES, turns=6)
    traits = frozenset({"flush_subnormals"})
    routes = ("dense", "to_mkldnn")
    refusals = (
        *PyTorch.refusals,
        r"mkldnn.*(only support|not support|needs the cpu support)",
        r"'memory_format' argument is incompatible with mkldnn tensor",
        r"^RuntimeError: Input type \(Mkldnn|unsupported tensor layout: Mkldnn",
        r"unsupported memory format option ChannelsLast",
        r"input size is not divisible by the output size is not supported",
        r"unsupported ConvNd parameters",  # oneDNN declined, and nothing else takes its tensors.
        r"weight_t needs to be a dense tensor",  # The check is that the weight is float32.
    )

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        # This is how oneDNN says that the CPU lacks the instructions for a 16-bit dtype.
        no_kernel = DTYPES[case.dtype].narrow and "could not create a" in error
        return no_kernel or super().refuses(error, case, program)

    def call(self, case: Case, route: str) -> str:
        if route == "to_mkldnn":
            unless(not case.call_forms, "oneDNN tensors take only the plain call")
            return calls.opaque_call(case)
        unless(case.op in calls.ONEDNN_DENSE, "PyTorch does not hand this op to oneDNN")
        unless(case.dtype in LIBRARY_DTYPES or case.op in quantised.CALLS, "no such oneDNN dtype")
        return super().call(case, route)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return proof.by_onednn(case, outputs, kernels, log)


class _Nnpack(Library):
    switch_off = _NO_NNPACK
    aim = Aim(
        calls.NNPACK_OPS, ["float32"], batches=(1, 2, 16, 17), gradients=0, plain_windows=True
    )
    traits = frozenset({"fast_conv"})
    routes = ("dense", "forced")
    has_gradients, call_forms = False, frozenset()

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return list(outputs) if any("nnpack_spatial_convolution" in k for k in kernels) else []

    def call(self, case: Case, route: str) -> str:
        unless(case.op in calls.NNPACK_OPS and case.dtype == "float32", "float32 convolution only")
        if route == "forced":
            return calls.nnpack_call(case)
        unless(case.inputs["input"].shape[0] >= 16, "PyTorch uses NNPACK from a batch of 16")
        return super().call(case, route)


_OWN_KERNELS = _NO_ONEDNN, _NO_NNPACK
PYTORCH_BACKENDS: tuple[Backend, ...] = (
    Aten("aten", *_OWN_KERNELS),
    _OneDnn("mkldnn"),
    _Nnpack("nnpack", _NO_ONEDNN, "assert torch.backends.nnpack.is_available(), 'no NNPACK here'"),
)
PYTORCH_VARIANTS: tuple[Backend, ...] = (
    *(
        Aten(f"aten:{cap}", *_OWN_KERNELS, ATEN_CPU_CAPABILITY=cap)
        for cap in ("default", "avx2", "avx512")
    ),
    *(
        _OneDnn(f"mkldnn:{cap}", ONEDNN_MAX_CPU_ISA=cap.upper())
        for cap in ("sse41", "avx", "avx2", "avx512_core", "avx512_core_bf16")
    ),
)
