"""Fifteen real faults of the pinned versions, and how to know each in a summary of any release."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

_NARROW = ("float16", "bfloat16")
_LONG = range(8192, 1 << 30)


@dataclass(frozen=True)
class Fault:
    backend: str
    ops: str
    """A pattern."""
    output: str = "output"
    kinds: Collection[str] = ("wrong", "imprecise", "extremal")
    dtypes: Collection[str] = ()
    triggers: Collection[str] = ()
    """Parts of their text."""
    symptom: str = ""
    elements: range = range(1 << 30)
    strided: str = ""
    """An input that is not contiguous."""

    def shown_by(self, finding: Mapping[str, Any]) -> bool:
        return (
            (finding["backend"], finding["output"]) == (self.backend, self.output)
            and bool(re.fullmatch(self.ops, finding["op"]))
            and finding["kind"] in self.kinds
            and finding["dtype"] in (self.dtypes or [finding["dtype"]])
            and all(part in " ".join(finding["triggers"]) for part in self.triggers)
            and self.symptom in finding["symptom"].lower()
            and finding["elements"] in self.elements
            and (not self.strided or "strides" in finding["inputs"].get(self.strided, ""))
        )


FAULTS = {
    "batch norm's strided weight": Fault(
        "aten", "batch_norm|instance_norm", "grad_input", ["wrong"], strided="weight"
    ),
    "batch norm's statistics in 16 bits": Fault(
        "aten", "batch_norm", kinds=["imprecise"], dtypes=_NARROW, elements=range(1000)
    ),
    "batch norm's long sum": Fault("aten", "batch_norm", kinds=["imprecise"], elements=_LONG),
    "group norm's variance": Fault("aten", "group_norm", triggers=["layout"]),
    "layer norm's bias gradient": Fault("aten", "layer_norm", "grad_bias", dtypes=_NARROW),
    "sparse `alpha`": Fault("aten", "add|sub", triggers=["alpha", "storage"]),
    "antialiased resizing": Fault("aten", "interpolate", kinds=["wrong"], triggers=["antialias"]),
    "`fmod`'s NaN": Fault("aten", "fmod|remainder", symptom="nan"),
    "oneDNN's dilated crash": Fault("mkldnn", "conv.*", kinds=["crash"], triggers=["dilation"]),
    "oneDNN's pooling divisor": Fault("mkldnn", "avg_pool.d", triggers=["ceil_mode"]),
    "ONNX Runtime's long batch norm": Fault("onnxruntime", "batch_norm", elements=_LONG),
    "ONNX Runtime's masked `logsumexp`": Fault("onnxruntime", "logsumexp", symptom="inf"),
    "ONNX Runtime's int64 sum": Fault("onnxruntime", "sum", dtypes=["int64"]),
    "JAX's lost NaN": Fault("jax", "amax|amin", symptom="nan"),
    "JAX's long `logsumexp`": Fault("jax", "logsumexp", dtypes=["float16"], symptom="inf"),
}


def found_after(summary: Mapping[str, Any]) -> dict[str, float]:
    """The seconds until each fault had a finding, which may be infinite."""
    new = [finding for finding in summary["findings"] if "found_after" in finding]
    return {
        name: min((f["found_after"] for f in new if fault.shown_by(f)), default=float("inf"))
        for name, fault in FAULTS.items()
    }
