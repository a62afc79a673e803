"""The `inductor` backend: the same calls, under `torch.compile`."""

from collections.abc import Collection, Sequence
from functools import partial

from ulpfuzz.strategies.case import Case

from .. import packing
from ..base import Program, Unsupported, by_name, forward_inputs, function, has_sparse
from . import quantised, tensors
from .backend import PyTorch
from .graph import statements


class Inductor(PyTorch):
    modules = (*PyTorch.modules, "torch._dynamo", "torch._inductor.compile_fx")
    import_environment = {"CUDA_VISIBLE_DEVICES": ""}
    """In torch 2.11 they start CUDA, which a forked worker then fails to use in each compile."""
    compiles = fuses = True
    slowness = 60
    """Its first program also compiles a header, which can take a minute."""

    def __init__(self, dynamic: bool = False) -> None:
        name = "inductor:dynamic" if dynamic else "inductor"
        super().__init__(name, "torch._inductor.config.compile_threads = 1")
        self.varies_shapes = dynamic
        self.contrast = ("dynamic shapes", "inductor") if dynamic else None
        self.refusals += ("^FailOnRecompileLimitHit",)
        self.prelude = self.prelude.replace(
            "import torch\n", "import torch\nimport torch._inductor.config\n"
        )

    def definitions(self, case: Case, call: str) -> tuple[str, str]:
        # Each program has a function of its own, so none reaches the limit on recompiling.
        inputs = [*forward_inputs(case), *["out"] * (case.written == "out")]
        compiled = function("compiled", inputs, self._body(case, call))
        return f"{self._decorator}\n{compiled}\n", f"compiled({', '.join(inputs)})"

    @property
    def _decorator(self) -> str:
        return f"@torch.compile(fullgraph=True, dynamic={self.varies_shapes})"

    def _body(self, case: Case, call: str) -> list[str]:
        return statements(case, self.device) if case.spec.graph else [f"return {call}"]

    def packs(self, case: Case) -> bool:
        settings = case.threads > 1 or case.deterministic or self.varies_shapes
        if settings or case.call_forms or has_sparse(case) or case.op in quantised.CALLS:
            return False
        try:
            self.call(case, "")
        except Unsupported:
            return False
        return True

    def packed(self, cases: Sequence[Case]) -> Program:
        """The forward passes are compiled as one function, and so are the backward passes."""
        texts, arguments, built, inputs, calls, results = [], [], [], [], [], []
        outputs, seeds, leaves = [], [], []
        for member, case in enumerate(cases):
            own, forward = partial(packing.named, member), forward_inputs(case)
            wanted = case.differentiable if case.grad_output is not None else []
            texts.append(function(own("forward"), forward, self._body(case, self.call(case, ""))))
            for name, tensor in case.tensors.items():
                plain = tensors.build(own(name), tensor, self.device, densify=False)
                watched = tensors.guarded(own(name), tensor, plain, name in case.outputs)
                built.append(f"{own(name)} = {watched}{'.requires_grad_()' * (name in wanted)}")
                arguments.append(own(name))
            returned = [own(k) for k in case.signature.outputs if not k.startswith("running_")]
            inputs += [own(name) for name in forward]
            calls.append(f"{own('forward')}({', '.join(map(own, forward))})")
            results.append(f"({', '.join(returned)})")
            outputs += [own(name) for name in case.outputs]
            seeds += [f"({own(output)}, {own(seed)})" for output, seed in case.cotangents.items()]
            leaves += [(own(name), own(f"grad_{name}")) for name in wanted]
        lines = [f"[{', '.join(results)}] = compiled({', '.join(inputs)})"]
        if leaves:
            given, gradients = (", ".join(names) for names in zip(*leaves, strict=True))
            lines += [
                f"pairs = [{', '.join(seeds)}]",
                "seeded, seeds = zip(*(pair for pair in pairs if pair[0].requires_grad))",
                f"leaves = [{given}]",
                "found = torch.autograd.grad(seeded, leaves, seeds, materialize_grads=True)",
                f"[{gradients}] = found",
            ]
        compiled = function("compiled", inputs, [f"return [{', '.join(calls)}]"])
        run = ["torch.set_num_threads(1)", *built, *lines, f"return {by_name(outputs)}"]
        texts += [f"{self._decorator}\n{compiled}", function("run", arguments, run)]
        return Program("\n".join(texts), {})

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return list(outputs) if "inductor" in kernels else []
