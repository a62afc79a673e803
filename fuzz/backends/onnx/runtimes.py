"""ONNX Runtime with any execution provider, and any runtime with ONNX's backend interface."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError

from ..base import Contrast, Description, Program, Wording, has_sparse, unless
from ..definition import Definition
from .backend import Onnx, node_of
from .sparse import has_sparse_kernel, sparse_product

_SUFFIX = "ExecutionProvider"
_CPU, _CUDA = f"CPU{_SUFFIX}", f"CUDA{_SUFFIX}"
_ENUMS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}
_FLAGS = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
_OF_THE_SESSION = (*_FLAGS, "use_deterministic_compute", "inter_op_num_threads")
_UNOPTIMISED = {"graph_optimization_level": "ORT_DISABLE_ALL"}
_NO_SPINNING = 'options.add_session_config_entry("session.intra_op.allow_spinning", "0")'
"""An idle thread would spin for milliseconds, which is longer than most cases take."""
_SESSION = re.compile(r"session = ort\.InferenceSession.*")
_INLINED = """\
import onnx.inliner
import onnx.reference

def inlined(model):
    try:
        typed = onnx.shape_inference.infer_shapes(model)
        body = onnx.inliner.inline_selected_functions(typed, [], True, inline_schema_functions=True)
        assert len(body.graph.node) > len(model.graph.node)
        onnx.reference.ReferenceEvaluator(body)
    except Exception:
        raise NotImplementedError("no function body") from None
    return body

"""


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _flattened(options: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads a dotted key as a table."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class OnnxRuntime(Onnx):
    keys = frozenset({"provider", "options"})
    imports = Onnx.imports + "\nimport onnxruntime as ort"
    modules = ("onnx", "onnx.reference.ops", "onnxruntime")
    variables = "(ORT|MLAS)_"
    refusals: tuple[str, ...] = (
        r"^NotImplemented",
        r"^InvalidGraph: .*Type Error: Type 'tensor",
        r"output_padding \(\d+\) may be too large",
        r"CPU execution provider: \w+ data type is not supported",
        r"fallback to CPU EP has been explicitly disabled",
    )

    def __init__(self, row: Definition) -> None:
        own = row.provider.removesuffix(_SUFFIX) or "CPU"
        self.option = provider = (own.upper() if own.upper() in ("CPU", "CUDA") else own) + _SUFFIX
        cuda = ["ort.preload_dlls()  # finds the CUDA libraries that pip installed"]
        super().__init__(row, *cuda if provider == _CUDA else ())
        self.takes_sparse = provider == _CPU
        label = "Default CPU" if provider == _CPU else provider.removesuffix(_SUFFIX)
        place = "" if provider == _CPU else f"on {label}"
        self.wording = Wording("ONNX Runtime", place, ("microsoft/onnxruntime",), label, ("CPU",))
        self._lines = [*self._configured()]
        if _UNOPTIMISED.keys().isdisjoint(row.options) and provider == _CPU:
            plain = self.varied("noopt", options={**row.options, **_UNOPTIMISED})
            self.contrast = Contrast("optimiser", plain, "not optimised")
        if provider != _CPU:
            # It may compile each new model, or time several algorithms on it.
            self.compiles, self.slowness = provider != _CUDA, 12 if provider == _CUDA else 60
            self.traits |= {"fast_conv"} if provider == _CUDA else set()
            self.refusals += Onnx.refusals if provider != _CUDA else ()

    def _configured(self) -> Iterator[str]:
        """A key with a dot is an entry of the session's config. Other names are the provider's."""
        entries: dict[str, object] = {}
        own: dict[str, object] = {"use_tf32": 0} if self.option == _CUDA else {}
        if self.option != _CPU:
            entries["session.disable_cpu_ep_fallback"] = 1
        for key, value in _flattened(self.row.options):
            if key in _ENUMS and str(value).isidentifier():
                yield f"options.{key} = ort.{_ENUMS[key]}.{value}"
            elif key in _OF_THE_SESSION:
                yield f"options.{key} = {value!r}"
            elif "." in key:
                entries[key] = value
            elif self.option == _CPU:  # It would ignore them.
                valid = ", ".join((*_ENUMS, *_OF_THE_SESSION))
                raise UsageError(f"options: {key}: expected {valid}, or a key such as session.NAME")
            else:
                own[key] = value
        for key, value in entries.items():
            yield f"options.add_session_config_entry({key!r}, {_text(value)!r})"
        # The Python wrapper would retry on the CPU, and raise an error that hides the cause.
        rest = "" if self.option == _CPU else ", enable_fallback=0"
        chosen = (self.option, own) if own else self.option
        arguments = f"model.SerializeToString(), options, [{chosen!r}]{rest}"
        yield f"session = ort.InferenceSession({arguments})"

    def session(self, case: Case) -> list[str]:
        threads = f"options.intra_op_num_threads = {case.threads}"
        idle = [_NO_SPINNING] * (case.threads > 1)
        return ["options = ort.SessionOptions()", threads, *idle, *self._lines]

    def call(self, feeds: Mapping[str, str]) -> str:
        named = ", ".join(f'"{name}": {value}' for name, value in feeds.items())
        return f"session.run(None, {{{named}}})"

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        node = node_of(case)
        narrow = any(tensor.dtype == "bfloat16" for tensor in case.inputs.values())
        lacks = narrow and not node.has_bfloat16 and self.option in (_CPU, _CUDA)
        unless(not lacks, "no bfloat16 kernel on the CPU")
        if (
            route == "inputs"
            and self.takes_sparse
            and has_sparse(case)
            and has_sparse_kernel(case, node)
        ):
            return iter([sparse_product(case, self.session(case))])
        return self.of_node(case, node, route)

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        # It checks an integer divisor even where there is nothing to divide.
        unused = "by zero" in error and 0 in case.outputs["output"].shape
        return unused or super().refuses(error, case, program)

    def owes(self, family: str, backward: bool) -> bool:
        return self.option in (_CPU, _CUDA)

    def function_body(self, program: Program, alone: bool) -> Program | None:
        evaluator = "session = onnx.reference.ReferenceEvaluator(inlined(model))"
        if alone:
            source = _SESSION.sub(evaluator, program.source)
        else:
            source = program.source.replace("Session(model.", "Session(inlined(model).")
        if source == program.source:
            return None
        return replace(program, source=_INLINED + source, guarded="")


class OnnxInterface(Onnx):
    """Its `setup` has `prepare(model).run(inputs)`."""

    keys = frozenset({"device", "options"})
    compiles = True
    slowness = 60

    def __init__(self, row: Definition) -> None:
        if not row.setup:
            raise UsageError("setup: missing; the base onnx needs a module that has `prepare`")
        super().__init__(row)
        self.bases, self.option = (), ""

    def session(self, case: Case) -> list[str]:
        device = [repr(self.row.device)] if self.row.device else []
        options = [f"**{dict(self.row.options)!r}"] if self.row.options else []
        # ONNX's checker wants the shapes of the outputs.
        arguments = ", ".join(["onnx.shape_inference.infer_shapes(model)", *device, *options])
        return [f'session = setup["prepare"]({arguments})']

    def call(self, feeds: Mapping[str, str]) -> str:
        return f"session.run([{', '.join(feeds.values())}])"
