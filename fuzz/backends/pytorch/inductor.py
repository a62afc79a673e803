"""The `inductor` backend: the same calls, under `torch.compile`."""

from collections.abc import Collection, Sequence

from ulpfuzz.strategies.case import Case

from ..base import forward_inputs, function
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
        body = statements(case, self.device) if case.spec.graph else [f"return {call}"]
        compiled = function("compiled", inputs, body)
        return (
            f"@torch.compile(fullgraph=True, dynamic={self.varies_shapes})\n{compiled}\n",
            f"compiled({', '.join(inputs)})",
        )

    def proven(
        self, case: Case, outputs: Collection[str], kernels: Sequence[str], log: Sequence[str]
    ) -> list[str]:
        return list(outputs) if "inductor" in kernels else []
