"""The same calls under `torch.compile`, with inductor or any other compiler."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.snippet import AGAIN, TRANSFORM

from ..base import (
    Contrast,
    Control,
    Description,
    Program,
    Unsupported,
    Wording,
    by_name,
    forward_inputs,
    function,
    has_sparse,
    unless,
)
from ..definition import Definition
from . import devices, proof, quantised, snippets
from .backend import TRACKER, PyTorch
from .graph import statements
from .pack import pack_source

_INDUCTOR, _OF_COMPILE = "inductor", ("dynamic", "mode")
"""The default compiler, and the options that `torch.compile` takes for itself."""
_GRAPH_BREAK = r"^(Unsupported|UserError|ObservedException)|(?i:data.dependent)|DynamicOutputShape"
"""Without `fullgraph`, eager PyTorch would run that part."""
_WEIGHTS = ("weight", "bias", "running_mean", "running_var", "other", "mat2")


def _configured(
    options: Mapping[str, Any], prefix: str = "torch._inductor.config"
) -> Iterator[str]:
    """Inductor's options as its global config, which alone reaches the tracer."""
    for key, value in options.items():
        if not all(map(str.isidentifier, key.split("."))):
            raise UsageError(f"options: {key!r} is no name of inductor's config")
        if isinstance(value, Mapping):
            yield from _configured(value, f"{prefix}.{key}")
        else:
            yield f"{prefix}.{key} = {value!r}"


def _decorator(options: Mapping[str, Any]) -> str:
    arguments = (f", {name}={value!r}" for name, value in options.items() if value is not None)
    return f"@torch.compile(fullgraph=True{''.join(arguments)})\n"


class Compiled(PyTorch):
    keys = frozenset({"device", "compiler", "options"})
    library = "compiled"
    variables = f"{PyTorch.variables}|TORCHINDUCTOR_"
    refusals = (
        *PyTorch.refusals,
        r"^BackendCompilerFailed: .*\s+NotImplementedError",
    )
    compiles = fuses = wants_baseline = True
    slowness = 60
    """A first program may also compile a header, which can take a minute."""

    def __init__(self, row: Definition) -> None:
        row = replace(row, compiler=row.compiler or _INDUCTOR)
        own = {"dynamic": False} | {k: v for k, v in row.options.items() if k in _OF_COMPILE}
        options, settings = {k: v for k, v in row.options.items() if k not in own}, list[str]()
        self.modules += ("torch._dynamo",)
        if row.compiler == _INDUCTOR:
            self.imports += "\nimport torch._inductor.config"
            settings += _configured({"compile_threads": 1} | options)
        else:
            own |= {"backend": row.compiler} | ({"options": options} if options else {})
        if row.device in ("", "cpu"):
            # In torch 2.11 that module starts CUDA, which a forked worker then fails to use.
            self.modules += ("torch._inductor.compile_fx",)
            self.import_environment = {"CUDA_VISIBLE_DEVICES": ""}
        super().__init__(row, *settings, *devices.rules_for(row.device or "cpu").exact_products)
        self._decorator = _decorator(own)
        # As users have it, where a later call with other scalars or sizes makes those symbolic.
        self._adapting = _decorator(own | {"dynamic": row.options.get("dynamic")})
        self.varies_shapes = own["dynamic"] is True
        if self.varies_shapes:
            static = self.varied("static", options={**row.options, "dynamic": False})
            self.contrast = Contrast("dynamic shapes", static)
        if row.compiler == _INDUCTOR and options.get("freezing"):
            self.routes, self.folding_routes = ("inputs", "constants"), ("constants",)
        if self.bases:  # What eager PyTorch gets wrong is no fault of a compiler either.
            self.bases = ("aten", "mkldnn", *self.bases * (row.compiler == _INDUCTOR))
        trackers = (f"{TRACKER}, as a torch.compile bug",)
        self.wording = Wording(
            "PyTorch", "under `torch.compile`", trackers, usual_kernels=("compiled", _INDUCTOR)
        )

    def controls(self, route: str, triggers: Collection[str]) -> Iterator[Control]:
        eager = copy.copy(self)
        eager._decorator = eager._adapting = ""
        yield Control("eager", self, eager, route)

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        if route != "constants" or case.snippet:
            return super().programs(case, route, description)
        # Freezing folds parameters into the program, where no gradient is wanted.
        weights = forward_inputs(case)[1:] if case.spec.graph else [*case.inputs.keys() & _WEIGHTS]
        weights = [k for k in weights if k not in case.outputs and k in case.operands]
        unless(weights and not (case.written or has_sparse(case)), "no weights to freeze")
        case = self._own.fitted(case, description.lacks)
        before, call = self.definitions(case, self.call(case, route))
        outputs = list(case.signature.outputs)
        returned = [name for name in outputs if not name.startswith("running_")]
        lines = [
            "torch.compiler.reset()",
            *(f"{k} = torch.nn.Parameter({k}, requires_grad=False)" for k in sorted(weights)),
            f"with torch.no_grad(): {', '.join(returned)} = {call}",
            f"return {by_name(outputs)}",
        ]
        given = {name: case.inputs[name] for name in forward_inputs(case)}
        return iter([self._written(case, given, [], before, lines, "")])

    def around(self, case: Case) -> tuple[str, list[str]]:
        if case.params[AGAIN] and self._adapting:
            return self._adapting, ["torch.compiler.reset()"]
        return self._decorator, []

    def refuses(self, error: str, case: Case, program: Program) -> bool:
        breaks = case.snippet is not None and re.search(_GRAPH_BREAK, error) is not None
        return breaks or super().refuses(error, case, program)

    def definitions(self, case: Case, call: str) -> tuple[str, str]:
        inputs = [*forward_inputs(case), *["out"] * (case.written == "out")]
        compiled = function("compiled", inputs, self._body(case, call))
        return f"{self._decorator}{compiled}\n", f"compiled({', '.join(inputs)})"

    def _body(self, case: Case, call: str) -> list[str]:
        return statements(case, self.device) if case.spec.graph else [f"return {call}"]

    def _as_member(self, case: Case, returned: Sequence[str]) -> list[str]:
        if not case.snippet:
            return self._body(case, self.call(case, ""))
        definition, lines = snippets.called(case, ())
        return [*definition.splitlines(), *lines, f"return ({', '.join(returned)})"]

    def packs(self, case: Case) -> bool:
        if (self.row.compiler, self.device, self.routes) != (_INDUCTOR, "cpu", ("",)):
            return False
        unusual = case.deterministic or case.call_forms or has_sparse(case)
        if unusual or self.varies_shapes or case.op in quantised.CALLS:
            return False
        if case.snippet:  # A function may need what cannot be compiled, which fails a whole pack.
            forms = case.changed_params.keys() & case.snippet.choices(case.inputs)
            # If it were called again, one member's recompile would hide another's stale code.
            return "+" in case.op and forms <= {TRANSFORM}
        try:
            self.call(case, "")
        except Unsupported:
            return False
        return True

    def packed(self, cases: Sequence[Case]) -> Program:
        return Program(pack_source(cases, self._as_member, self._decorator), {})

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return proof.on_the_device(outputs, log) if {"compiled", _INDUCTOR} & {*kernels} else []
