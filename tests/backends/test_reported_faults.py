"""Faults that others have reported. Each test first shows one with the framework alone, or skips.

The probes run in a process of their own, since some of them crash.
"""

import subprocess
import sys

import pytest
from support import case, cycle

from ulpfuzz import Tensor, check, load_case, shrink
from ulpfuzz.files.corpus import locate

PRELUDE = "import torch\nF, t, ones = torch.nn.functional, torch.tensor, torch.ones\n"

EAGER = {
    "avg_pool3d_strided_out": (
        "out = ones(1, 1, 1, 3, 2)[..., 0]; F.avg_pool3d(ones(1, 1, 1, 3) * 2, 1, out=out);"
        "assert out.min() == 2",
        ("wrong", "out"),
    ),
    "embedding_bag_no_bags": (
        "F.embedding_bag(t([0]), ones(1, 1).double(), t([], dtype=int), mode='sum')",
        ("crash", "empty axis"),
    ),
    "layer_norm_forward_over_forward": (
        "slope = lambda x: torch.func.jvp(lambda y: F.layer_norm(y, [2]), (x,), (t([1.0, 0]),))[1];"
        "assert torch.func.jvp(slope, (t([1.0, 0]),), (ones(2),))[1].abs().max() < 0.1",
        ("wrong", "second_tangents"),
    ),
    "sinc_double_backward": (
        "assert torch.autograd.functional.hessian(torch.sinc, t(0.0)) < -3",
        ("wrong", "tangents"),
    ),
}
COMPILED = {
    "compiled_amin_gradient": (
        "x = t([1.0, 3]).bfloat16().requires_grad_();"
        "torch.compile(lambda y: y.atan2(ones(2).bfloat16()).amin())(x).backward();"
        "assert x.grad[0] == 0.5"
    ),
    "compiled_attention_permuted_key": (
        "f = lambda q, k, v: (q @ k.permute(0, 2, 3, 1) * 0.5).softmax(-1) @ v;"
        "torch.manual_seed(0); xs = [torch.randn(1, 2, 2, 2) for _ in range(3)];"
        "torch.testing.assert_close(torch.compile(f)(*xs), f(*xs))"
    ),
    "compiled_shift_in_place": (
        "x = t([1.0, 2, 3]).repeat(256, 1).T.contiguous();"
        "torch.compile(lambda y: y[1:].copy_(y[:2].clone()))(x); assert x[2, 0] == 2"
    ),
    "compiled_uint8_amin": "assert torch.compile(torch.amin)(ones(18).byte() * 7) == 7",
    "dynamic_area": (
        "torch.compile(F.interpolate, dynamic=True)(ones(1, 2, 3, 5), None, 2, 'area')"
    ),
}


def needs_the_fault(probe, prelude=PRELUDE):
    done = subprocess.run([sys.executable, "-c", prelude + probe], capture_output=True, text=True)
    assert not any(name in done.stderr for name in ("NameError", "SyntaxError"))
    if not done.returncode:
        pytest.skip("this version on this CPU does not have the fault")


@pytest.mark.parametrize("name", EAGER)
@pytest.mark.slow
def test_a_fault_of_another_call_form_is_flagged_and_names_its_trigger(name):
    probe, (verdict, trigger) = EAGER[name]
    needs_the_fault(probe)
    small = shrink(load_case(locate(name)), "aten", seconds=1)
    assert small.verdict == verdict
    assert trigger in small.triggers


@pytest.mark.long
@pytest.mark.parametrize("name", COMPILED)
def test_a_fault_of_the_compiler_is_flagged(name):
    needs_the_fault(COMPILED[name])
    backend = "inductor:dynamic" if name == "dynamic_area" else "inductor"
    compiled, eager = check(load_case(locate(name)), [backend, "aten"])
    assert compiled.failed
    assert eager.verdict == "pass"


def test_a_lost_tail_is_advisory():
    needs_the_fault("assert jax.grad(jax.numpy.expm1)(-40.0)", "import jax\n")
    assert check(load_case(locate("expm1_slope_tail")), ["jax"])[0].verdict == "advisory"


LOW_PRECISION = [
    (
        "torch._weight_int8pack_mm(ones(1, 8).bfloat16(), ones(2, 8).char(), ones(2).bfloat16())",
        case(
            "weight_int8pack_mm",
            "bfloat16",
            input=[[1] * 8],
            weight=Tensor.of([[1] * 8] * 2, "int8"),
            scales=[1, 1],
        ),
        "aten",
    ),
    (
        "assert (torch._int_mm(ones(2, 1).char().T, ones(2, 2).char()) == 2).all()",
        case("int_mm", "int8", input=cycle((1, 2), [1], "int8", strides=(1, 1)), mat2=[[1, 1]] * 2),
        "mkldnn",
    ),
    (
        "assert torch._int_mm(ones(2, 2).char() * 127, ones(2, 2).char() * 127).min() == 32258",
        case("int_mm", "int8", input=[[127, 127]] * 2, mat2=[[127, 127]] * 2),
        "mkldnn:avx2",
    ),
]


@pytest.mark.parametrize(("probe", "problem", "backend"), LOW_PRECISION)
@pytest.mark.slow
def test_a_fault_of_an_8_bit_product_is_flagged(probe, problem, backend):
    held = "import os\nos.environ['ONEDNN_MAX_CPU_ISA'] = 'AVX2'\n" * backend.endswith("avx2")
    needs_the_fault(probe, held + PRELUDE)
    assert check(problem, [backend])[0].verdict in ("wrong", "crash")
