"""The `openvino` backend."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ulpfuzz.strategies.case import Case

from ..base import Description, Program, Wording, unless
from ..definition import Definition
from ..onnx.backend import Onnx

_DEFAULTS = {"INFERENCE_PRECISION_HINT": "f32"}
"""Or it would compute in 16 bits wherever the hardware has them."""


class OpenVino(Onnx):
    keys = frozenset({"device", "options"})
    # That package reports each import over the network, and only a model converter needs it.
    imports = 'import sys\n\nsys.modules["openvino_telemetry"] = None\n' + Onnx.imports
    imports += "\nimport openvino as ov"
    variables = "(ONEDNN|DNNL|OV)_"
    wording = Wording("OpenVINO", "in OpenVINO", ("openvinotoolkit/openvino",))
    traits = Onnx.traits | {"flush_subnormals", "saturates"}
    refusals = (
        *Onnx.refusals,
        r"No conversion rule found|OpConversionFailure|Model wasn't fully converted",
    )
    compiles = names_its_kernels = True
    slowness = 6

    def __init__(self, row: Definition) -> None:
        super().__init__(row)
        self.option, self.needs_its_settings = row.device.upper() or "CPU", True

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        wide = {t.dtype for t in case.operands.values()} | {case.outputs["output"].dtype}
        unless("float64" not in wide, "it computes float64 in float32")
        unless(case.dtype != "int64", "it computes int64 in int32")
        return super().programs(case, route, description)

    def session(self, case: Case) -> list[str]:
        threads = {"INFERENCE_NUM_THREADS": case.threads} if self.option == "CPU" else {}
        options = _DEFAULTS | threads | dict(self.row.options)
        return [
            "core = ov.Core()",
            "read = core.read_model(model.SerializeToString())",
            f"session = core.compile_model(read, {self.option!r}, {options!r})",
        ]

    def call(self, feeds: Mapping[str, str]) -> str:
        # It refuses to share the memory of a read-only scalar.
        return f"session([{', '.join(feeds.values())}], share_inputs=False).to_tuple()"

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return list(outputs) if kernels else []
