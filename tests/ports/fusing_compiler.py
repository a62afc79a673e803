"""A `torch.compile` backend whose fusion of an addition and a ReLU clamps only one operand."""

import torch


@torch._dynamo.register_backend
def fusing(module, example_inputs):
    for node in module.graph.nodes:
        source = node.args[0] if "relu" in str(node.target) else None
        if getattr(source, "target", None) is torch.add and not source.kwargs.get("alpha"):
            node.target = lambda first, second: first + torch.as_tensor(second).relu()
            node.target.__name__, node.args, node.kwargs = "add_relu", _operands(source), {}
    module.recompile()
    return module.forward


def _operands(node):
    return (*node.args, *node.kwargs.values())[:2]
