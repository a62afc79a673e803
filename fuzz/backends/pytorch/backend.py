"""PyTorch's programs, and the backends of its own kernels and of its libraries on the CPU."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    SPARSE_KERNEL,
    Backend,
    Contrast,
    Control,
    Description,
    Program,
    Watch,
    Wording,
    arguments_of,
    by_name,
    forward_inputs,
    function,
    has_sparse,
    unless,
)
from ..definition import Definition
from ..derivatives import DUAL, JVP, REVERSE, outputs_of, parts
from . import calls, devices, forms, graph, proof, quantised, snippets, tensors

_NO_ONEDNN = "torch.backends.mkldnn.enabled = False"
_NO_NNPACK = "torch.backends.nnpack.set_flags(False)"
LIBRARY_DTYPES = ("float32", "bfloat16", "float16")
TRACKER = "pytorch/pytorch"
_CAPABILITY, _HIGHEST = "ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA"
_ONLY_FORWARD = ("binary", "unary", "reduce")
"""PyTorch calls no backward primitive of oneDNN for these."""
_AMX = {"amx": "amx_tile", "amx_fp16": "amx_fp16"}
ONEDNN_INSTRUCTION_SETS = {
    "sse41": "sse4_1",
    "avx": "avx",
    "avx2": "avx2",
    "avx2_vnni": "avx_vnni",
    "avx2_vnni_2": "avx_vnni_int8",
    **dict.fromkeys(["avx512_core"], "avx512vl"),
    **{f"avx512_core_{own}": f"avx512_{own}" for own in ("vnni", "bf16", "fp16")},
    **{
        f"{core}_{own}": flag
        for core in ("avx512_core", "avx10_1_512")
        for own, flag in _AMX.items()
    },
    "avx10_1_512": "avx512_fp16",
    **dict.fromkeys(("avx10_2", "avx10_2_512", "avx10_2_amx_2", "avx10_2_512_amx_2"), "avx10"),
    **dict.fromkeys(("default", "all"), ""),
}
"""The values of `ONEDNN_MAX_CPU_ISA`, each with Linux's flag of a CPU that has it."""


class PyTorch(Backend):
    imports = "import numpy as np\nimport torch\nimport torch.nn.functional as F"
    modules: tuple[str, ...] = ("torch", "torch.fx.experimental.symbolic_shapes")
    late_variables = "ATEN_CPU_CAPABILITY|(ONEDNN|DNNL|MIOPEN|PYTORCH_MIOPEN|CUBLAS)_"
    variables = f"{late_variables}|MKL_(CBWR|ENABLE)|NVIDIA_TF32|TORCH_(ALLOW_TF32|CUDNN|BLAS)"
    library = "aten"
    """Tells the probe what to look for."""
    place = "on CPU"
    has_sparse_kernels = False
    call_forms = frozenset({"out", "in_place", "only_pytorch"})
    fills = ("fill_new_tensors",)
    has_gradients = has_deterministic_mode = True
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

    def __init__(self, row: Definition, *settings: str, **environment: str) -> None:
        self.device = row.device or "cpu"
        self._own = devices.rules_for(self.device)
        self.has_threads = not self.device.startswith("cuda")
        starting = self._own.start if not row.setup else ()
        super().__init__(row, *starting, *settings, **self._own.environment | environment)
        self.traits |= self._own.traits
        self.refusals += self._own.refusals
        self.slowness = max(self.slowness, self._own.slowness)
        self.modules += self._own.modules
        self.unproven = self.unproven if self._own.complete else "it hands the op back to the CPU"
        place = self.place if self.device == "cpu" or self.library != "aten" else self._own.place
        self.wording = Wording("PyTorch", place, (TRACKER,))
        self.option = {"library": self.library, "device": self.device, "compiler": row.compiler}

    def plain(self, route: str) -> tuple[Backend, str]:
        """Its libraries and its compiler are left out."""
        writer = PyTorch(self.row)
        writer.has_sparse_kernels = self.has_sparse_kernels
        return writer, ""

    def owes(self, family: str, backward: bool) -> bool:
        return self._own.complete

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
        case = self._own.fitted(case, description.lacks)
        if case.snippet:
            unless(route == self.routes[0], "a snippet has only the plain route")
            if snippets.seeded(case) and self.has_gradients:
                yield self._of_snippet(case, case.differentiable)
            yield self._of_snippet(case, [])
            return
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

    def watching(self, name: str, tensor: Tensor, cause: str) -> Watch | None:
        return tensors.watching(name, tensor, cause)

    def takes_snippets(self, op: str) -> bool:
        return op != CHAIN or self.fuses

    def around(self, case: Case) -> tuple[str, list[str]]:
        """What goes before the definition of a snippet's function, and before its calls."""
        return "", []

    def _of_snippet(self, case: Case, wanted: list[str]) -> Program:
        (definition, body), (decorator, first) = snippets.called(case, wanted), self.around(case)
        outputs = [*case.signature.outputs, *(f"grad_{name}" for name in wanted)]
        seeds = snippets.seeded(case) if wanted else {}
        body += [_backward(seeds, wanted, graph=True)] if wanted else []
        given = {k: case.tensors[k] for k in (*forward_inputs(case), *seeds.values())}
        lines = [*first, *body, f"return {by_name(outputs)}"]
        return self._written(case, given, wanted, f"{decorator}{definition}\n", lines, "")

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
        if not self._own.complete:  # A repro must be able to read them.
            results = lines[-1].removeprefix("return ")
            lines = [*lines[:-1], f"return {{k: value.cpu() for k, value in {results}.items()}}"]
        arguments: dict[str, Array] = {}
        settings = [f"torch.set_num_threads({case.threads})"]
        settings += ["torch.use_deterministic_algorithms(True)"] * case.deterministic
        plain, guarded = [], []
        overwritten = snippets.overwritten(case) if case.snippet else [case.written]
        for name, tensor in given.items():
            arguments |= arguments_of(name, tensor)
            built = tensors.build(name, tensor, self.device, storage == DENSE_FALLBACK)
            # A loss grows its `out` to hold the terms, which guarded memory would not allow.
            grows = name == "out" and not tensor.shape
            writable = name in case.outputs or name in overwritten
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
            body.append(_backward(case.cotangents, wanted, bool(case.graph)))
            outputs += [f"grad_{name}" for name in wanted]
        result = by_name(outputs)
        if wanted and storage == SPARSE_KERNEL:
            result = f"{{name: value.to_dense() for name, value in {result}.items()}}"
        given = {k: t for k, t in case.tensors.items() if wanted or k != "grad_output"}
        return self._written(case, given, wanted, before, [*body, f"return {result}"], storage)


def _backward(seeds: Mapping[str, str], wanted: Sequence[str], graph: bool) -> str:
    """In a graph, an input may reach the outputs only through a comparison."""
    outputs, given = ", ".join(seeds), ", ".join(seeds.values())
    if len(seeds) > 1:
        outputs, given = f"[{outputs}]", f"[{given}]"
    unused = ", materialize_grads=True" if graph else ""
    gradients = ", ".join(f"grad_{name}" for name in wanted)
    return f"[{gradients}] = torch.autograd.grad({outputs}, [{', '.join(wanted)}], {given}{unused})"


_DENSIFY = "output = output.to_dense(masked_grad=False)"


class Aten(PyTorch):
    """PyTorch's own kernels: the settings turn the libraries off, and the probe would see them."""

    keys = frozenset({"device"})
    has_sparse_kernels = True
    call_forms, tangent_routes = PyTorch.call_forms | {"tangents"}, (JVP, DUAL, REVERSE)

    def __init__(self, row: Definition) -> None:
        own = devices.rules_for(row.device or "cpu")
        super().__init__(row, _NO_ONEDNN, _NO_NNPACK, *own.own_kernels)
        # A device may record its ops, and fuse them.
        self.aim, self.fuses = own.aim, not own.complete
        if self.device == "cpu" and _CAPABILITY not in row.env:
            plain = self.varied("default", env={**row.env, _CAPABILITY: "default"})
            self.contrast = Contrast("vectorised", plain)
        elif self.device == "cpu":
            cap = row.env[_CAPABILITY].lower()
            flags = {"default": "", "avx2": "avx2", "avx512": "avx512vl"}
            self.option |= {"cap": cap, "flag": flags.get(cap, "")}

    def ops(self, description: Description) -> Collection[str]:
        return [*OPS, *[CHAIN] * self.fuses]

    def controls(self, route: str, triggers: Collection[str]) -> Iterator[Control]:
        if self.device != "cpu":
            yield Control("on the CPU", self, Aten(replace(self.row, device="")), route)

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        foreign = ("onednn:", "cudnn", "miopen", "nnpack")
        if any(mark in kernel for kernel in kernels for mark in foreign):
            return []
        return proof.on_the_device(outputs, log)


class Library(PyTorch):
    """A library that PyTorch calls. On its first route, PyTorch chooses whether to."""

    title: str
    switch_off: str
    names_its_kernels = True
    functions: Collection[str] = ()
    """Those of PyTorch's, beyond our own ops, that it may be handed."""

    def takes_snippets(self, op: str) -> bool:
        return op in self.functions

    def controls(self, route: str, triggers: Collection[str]) -> Iterator[Control]:
        yield from super().controls(route, triggers)
        own = Aten(replace(self.row, options={}))
        if route == "to_mkldnn":
            yield Control("ordinary tensors", self, own, "")
        yield Control(f"without {self.title}", own, own, "")

    def without_library(self, case: Case, route: str) -> Backend | None:
        if route != self.routes[0]:
            return None
        control = copy.copy(self)
        control.prelude += f"\n{self.switch_off}"
        return control


class OneDnn(Library):
    library, title, place, switch_off = "mkldnn", "oneDNN", "on CPU (oneDNN)", _NO_ONEDNN
    functions = ("lstm",)
    route_labels = {"to_mkldnn": "with to_mkldnn()"}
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

    def __init__(self, row: Definition) -> None:
        super().__init__(row)
        self.wording = replace(self.wording, trackers=(TRACKER, "uxlfoundation/oneDNN"))
        if (cap := row.env.get(_HIGHEST)) is None:
            oldest = self.varied("sse41", env={**row.env, _HIGHEST: "SSE41"})
            self.contrast = Contrast("instruction set", oldest)
        elif cap.lower() not in ONEDNN_INSTRUCTION_SETS:  # oneDNN would ignore it.
            raise UsageError(f"env: {unknown('instruction set', cap, ONEDNN_INSTRUCTION_SETS)}")
        else:
            self.option |= {"cap": cap.lower(), "flag": ONEDNN_INSTRUCTION_SETS[cap.lower()]}

    def owes(self, family: str, backward: bool) -> bool:
        # PyTorch hands a contraction over only in 16 bits, and only on some CPUs.
        return family != "contraction" and not (backward and family in _ONLY_FORWARD)

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        # This is how oneDNN says that the CPU lacks the instructions for a 16-bit dtype.
        no_kernel = DTYPES[case.dtype].narrow and "could not create a" in error
        return no_kernel or super().refuses(error, case, program)

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        # PyTorch's own kernel would run in its place, which takes minutes on a large layer.
        lacking = case.spec.family == "conv" and case.dtype in description.lacks
        unless(not lacking, f"on this CPU, oneDNN has no {case.dtype} convolution")
        return super().programs(case, route, description)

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


class Nnpack(Library):
    library, title, place, switch_off = "nnpack", "NNPACK", "on CPU (NNPACK)", _NO_NNPACK
    aim = Aim(
        calls.NNPACK_OPS, ["float32"], batches=(1, 2, 16, 17), gradients=0, plain_windows=True
    )
    traits = frozenset({"fast_conv"})
    routes = ("dense", "forced")
    has_gradients, call_forms = False, frozenset()

    def __init__(self, row: Definition) -> None:
        present = "assert torch.backends.nnpack.is_available(), 'no NNPACK here'"
        super().__init__(row, _NO_ONEDNN, present)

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
