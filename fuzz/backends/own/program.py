"""The program that runs a case of a user's kernel."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import portable

from ..base import Program, by_name, forward_inputs, function
from ..pytorch.tensors import build


def output_count(case: Case) -> int:
    return sum(name.startswith("output") for name in case.outputs)


def program_for(case: Case) -> Program:
    """It needs `torch`, and the `Kernel` objects by name in `kernels`."""
    names = [*forward_inputs(case), *case.cotangents.values()]
    body = [f"{name} = {build(name, case.tensors[name], 'cpu', False)}" for name in names]
    seeds = ", ".join(f'"{output}": {name}' for output, name in case.cotangents.items())
    arguments = f"{by_name(forward_inputs(case))}, {dict(case.params)}, {output_count(case)}"
    body.append(f'return kernels["{case.op}"]._served.run({arguments}, {{{seeds}}})')
    values = {name: portable(case.tensors[name].array) for name in names}
    return Program("import torch\n\n" + function("run", names, body), values)
