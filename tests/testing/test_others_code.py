"""Kernels and references that others wrote. `make test-long` installs them into build/others."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from fused.catalogue import FAMILIES
from support import ROOT, ulpfuzz

from ulpfuzz import Kernel, Mismatch

pytestmark = pytest.mark.long

OTHERS = ROOT / "build" / "others"
DTYPES = ["float32", "float16", "bfloat16"]


@pytest.fixture
def llama(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(OTHERS)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    from transformers.models.llama import modeling_llama

    return modeling_llama


def randn(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def fuzzed(kernel, reference, example, **options):
    return Kernel(kernel, reference, example, dtypes=DTYPES, **options).fuzz(cases=150, seed=0)


def test_llamas_norm_is_a_reference(llama):
    reference = llama.LlamaRMSNorm(48)
    assert fuzzed(torch.nn.RMSNorm(48, 1e-6), reference, randn((2, 5, 48))).compared > 130
    with pytest.raises(Mismatch):
        fuzzed(torch.nn.RMSNorm(48, 1e-5), reference, randn((2, 5, 48)))


def test_llamas_mlp_is_a_reference(llama):
    class Fused(llama.LlamaMLP):
        def forward(self, x):
            both = x @ torch.cat([self.gate_proj.weight, self.up_proj.weight]).T
            return self.down_proj(FAMILIES["swiglu"].kernel()(both))

    config = llama.LlamaConfig(hidden_size=16, intermediate_size=40, num_attention_heads=2)
    reference = llama.LlamaMLP(config)
    kernel = copy.deepcopy(reference)
    kernel.__class__ = Fused
    assert fuzzed(kernel, reference, randn((2, 5, 16))).compared > 130


def test_llamas_rotary_embedding_is_a_reference(llama):
    family = FAMILIES["rotary"]

    def reference(q, k, cos, sin):
        return llama.apply_rotary_pos_emb(q, k, cos[None], sin[None])

    example = family.example(torch.float32)
    assert fuzzed(family.kernel(), reference, example, **family.options).compared > 130
    with pytest.raises(Mismatch):
        fuzzed(family.kernel("position_within_block"), reference, example, **family.options)


def test_llamas_eager_attention_is_a_reference(llama):
    family, module = FAMILIES["attention"], torch.nn.Module().eval()
    module.num_key_value_groups = 1

    def reference(q, k, v, causal):
        mask = torch.full((q.shape[2], k.shape[2]), torch.finfo(q.dtype).min, dtype=q.dtype)
        mask = mask.triu(1 + k.shape[2] - q.shape[2])[None, None] if causal else None
        out, _ = llama.eager_attention_forward(module, q, k, v, mask, q.shape[-1] ** -0.5)
        return out.transpose(1, 2)

    example = family.example(torch.float32)
    # Of the 150, about one in seven has scores so large that rounding decides the softmax.
    assert fuzzed(family.kernel(), reference, example, **family.options).compared > 120
    with pytest.raises(Mismatch, match="wrong at S=65, right at S=64"):
        fuzzed(family.kernel("missing_rescale"), reference, example, **family.options)


def test_the_triton_example_passes_its_search():
    command = [sys.executable, "-m", "pytest", "examples/triton_rms_norm.py", "--ulpfuzz=10s"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(OTHERS)})
    assert done.returncode == 0


def group_norm_findings(tmp_path, cases, *folders):
    options = "--ops", "group_norm", "--dtypes", "float32", "--workers", 1, "--seed", 1
    backend, path = ROOT / "examples" / "liger_kernels.py", os.pathsep.join(map(str, folders))
    arguments = "run", "--cases", cases, *options, "--backends", backend
    return ulpfuzz(*arguments, cwd=tmp_path, env={"PYTHONPATH": path}).findings


def test_ligers_one_pass_variance_is_found(tmp_path):
    found = group_norm_findings(tmp_path, 100, OTHERS)
    assert ("output", "one_pass_variance") in {(own["output"], own["cause"]) for own in found}


def test_old_ligers_backward_on_four_axes_is_found(tmp_path):
    found = group_norm_findings(tmp_path, 2, OTHERS / "old", OTHERS)
    assert any(
        "grad_output" in own["inputs"] and own["kind"] in ("error", "crash") for own in found
    )
