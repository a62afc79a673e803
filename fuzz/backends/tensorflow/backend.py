"""The `tensorflow` backend. It may live in an environment of its own."""

import os
from collections.abc import Collection, Iterator

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, portable

from ..base import (
    DENSE_FALLBACK,
    Backend,
    Description,
    Program,
    Wording,
    by_name,
    function,
    has_sparse,
    unless,
)
from ..definition import Definition
from .calls import WRITERS

PYTHON_VARIABLE = "ULPFUZZ_TENSORFLOW_PYTHON"


class TensorFlow(Backend):
    imports = "import numpy as np\nimport tensorflow as tf"
    variables = "TF_ENABLE_|TF_XLA_|(ONEDNN|DNNL)_"
    wording = Wording(
        "TensorFlow",
        "",
        ("tensorflow/tensorflow",),
        functions=r"tf\.(?:nn|math|linalg|image)\.[\w.]+",
    )
    modules = ("tensorflow",)
    traits = frozenset({"flush_subnormals", "other_conventions"})
    has_deterministic_mode = True
    takes_strides = False
    slowness = 2
    refusals = (
        r"Could not find device for node|not in the list of allowed values",
        r"^(UnimplementedError|NotImplementedError)|^LookupError: gradient registry",
        r"^TypeError: .*(not in list of allowed values|must be|Invalid dtype)",
        r"(?i)not (yet |currently )?support|only supports",
    )

    def __init__(self, row: Definition) -> None:
        super().__init__(row, "tf.config.experimental.enable_tensor_float_32_execution(False)")

    def python(self) -> str | None:
        return super().python() or os.environ.get(PYTHON_VARIABLE)

    def ops(self, description: Description) -> Collection[str]:
        return WRITERS

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        unless(case.op in WRITERS, "no TensorFlow op")
        bytewise = DTYPES[case.dtype].byte or DTYPES[case.outputs["output"].dtype].byte
        unless(not bytewise, "8-bit dtypes are not mapped")
        dtypes = {tensor.dtype for name, tensor in case.inputs.items() if name in case.operands}
        same = dtypes == {case.outputs["output"].dtype} or not (
            case.spec.promotes or case.spec.accumulates
        )
        unless(same and len(dtypes) == 1, "TensorFlow does not promote dtypes")
        call = WRITERS[case.op](case)
        if case.grad_output is not None:
            yield _program(case, call, case.differentiable)
        yield _program(case, call, [])


def _program(case: Case, call: str, wanted: list[str]) -> Program:
    tensors = case.tensors if wanted else case.inputs
    body = ["tf.config.experimental.enable_op_determinism()"] * case.deterministic
    for name, tensor in tensors.items():
        value = (
            f"tf.cast({name}, tf.bfloat16)"
            if tensor.dtype == "bfloat16"
            else f"tf.constant({name})"
        )
        sparse = tensor.storage.sparse
        body.append(
            f"{name} = {f'tf.sparse.to_dense(tf.sparse.from_dense({value}))' if sparse else value}"
        )
    gradients, inputs = [f"grad_{name}" for name in wanted], f"[{', '.join(wanted)}]"
    if wanted:
        body += [
            "with tf.GradientTape() as tape:",
            f"    tape.watch({inputs})",
            f"    output = {call}",
            f'[{", ".join(gradients)}] = tape.gradient(output, {inputs}, grad_output, "zero")',
        ]
    else:
        body.append(f"output = {call}")
    body.append(f"results = {by_name(['output', *gradients])}")
    body.append("return {name: tf.convert_to_tensor(x).numpy() for name, x in results.items()}")
    source = function("run", tensors, body)
    arguments = {name: portable(tensor.array) for name, tensor in tensors.items()}
    return Program(source, arguments, DENSE_FALLBACK if has_sparse(case) else "")
