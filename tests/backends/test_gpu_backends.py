"""As much of the GPU backends as a CPU can run: their programs, proofs, refusals and warm-ups."""

import copy
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, case, cycle, kernel_file

from ulpfuzz import check
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Description, Program, Unsupported
from ulpfuzz.strategies import Storage
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.process import ForkServer
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import started


def ones(*shape):
    return cycle(shape, [1])


CONV = case("conv2d", grad=np.ones((2, 3, 2, 2)), input=ones(2, 2, 4, 4), weight=ones(3, 2, 3, 3))
BIASED = replace(CONV, inputs={**CONV.inputs, "bias": ones(3)})
STATISTICS = {name: ones(2) for name in ("running_mean", "running_var", "weight", "bias")}
BATCH_NORM = case("batch_norm", grad=np.ones((2, 2, 3)), input=ones(2, 2, 3), **STATISTICS)
INSTANCE_NORM = replace(BATCH_NORM, op="instance_norm", params={})
ATTENTION = case(
    "scaled_dot_product_attention", **dict.fromkeys(("query", "key", "value"), ones(1, 1, 2, 8))
)


def program(name, problem):
    backend = BUILT_IN[name]
    return next(backend.programs(problem, backend.routes[0], Description()))


@pytest.fixture(scope="module")
def on_the_cpu():
    """Gives a runner for a GPU backend's own settings and programs, with tensors on the CPU."""
    with started([BUILT_IN["aten"]], Limits()) as (aten,), ExitStack() as ends:
        server: ForkServer = aten._server

        def runner(name):
            backend = copy.copy(BUILT_IN[name])
            backend.device, backend.option = "cpu", BUILT_IN["aten"].option
            backend.proven = lambda case, outputs, kernels, log: list(outputs)
            own = Runner(backend, server, Limits(timeout=60))
            ends.callback(own.refresh)
            return own

        yield runner


@pytest.mark.parametrize(
    "name", ["aten-cuda", "cudnn", "cudnn:benchmark", "cudnn:tf32", "miopen", "miopen:fft"]
)
def test_its_settings_and_program_run(on_the_cpu, name):
    (run,) = on_the_cpu(name).execute(CONV)
    assert run.outputs["output"][0].tolist() == np.full((2, 3, 2, 2), 18).tolist()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("aten-cuda", [False, False, False, False]),
        ("cudnn", [True, True, False, False]),
        ("cudnn:benchmark", [True, True, True, False]),
        ("cudnn:tf32", [True, True, False, True]),
    ],
)
@pytest.mark.slow
def test_cudnn_is_set_as_the_name_says(tmp_path, name, flags):
    source = f"""{BUILT_IN[name].prelude}
cudnn, attention = torch.backends.cudnn, torch.backends.cuda.cudnn_sdp_enabled()
def neg(input): return np.float32([cudnn.enabled, attention, cudnn.benchmark, cudnn.allow_tf32])
"""
    (result,) = check(case("neg", input=-np.float32(flags)), [kernel_file(tmp_path, source)])
    assert result.verdict == "pass"


def test_cudnns_attention_is_demanded_and_its_absence_is_a_refusal(on_the_cpu):
    (demanded,) = on_the_cpu("cudnn").execute(ATTENTION)
    assert (demanded.verdict, demanded.message[:16]) == ("unsupported", "RuntimeError: No")
    assert on_the_cpu("aten-cuda").execute(ATTENTION)[0].verdict is None


@pytest.mark.parametrize(
    ("library", "problem", "operators", "outputs"),
    [
        ("cudnn", CONV, ["cudnn_convolution"], "output grad_input grad_weight"),
        ("cudnn:tf32", BIASED, ["cudnn_convolution"], "grad_input grad_weight"),
        ("miopen", BIASED, ["miopen_convolution"], "grad_input grad_weight"),
        ("cudnn", CONV, ["cudnn_is_acceptable"], ""),
        ("miopen", CONV, ["cudnn_convolution"], ""),
        ("miopen", BATCH_NORM, ["miopen_batch_norm"], "output"),
        (
            "cudnn",
            replace(BATCH_NORM, params={"training": True}),
            ["cudnn_batch_norm", "cudnn_batch_norm_backward"],
            "output running_mean running_var grad_input grad_weight grad_bias",
        ),
        (
            "cudnn",
            INSTANCE_NORM,
            ["cudnn_batch_norm", "cudnn_batch_norm_backward"],
            "output grad_input",
        ),
    ],
)
def test_a_library_is_credited_output_by_output(library, problem, operators, outputs):
    kernels = [f"aten::{name}" for name in operators]
    assert BUILT_IN[library].proven(problem, problem.outputs, kernels, []) == outputs.split()


def test_having_no_solver_is_a_refusal_only_with_solvers_off():
    error, ran = "RuntimeError: miopenStatusUnknownError", Program("", {})
    assert BUILT_IN["miopen:fft"].refuses(error, CONV, ran)
    assert not BUILT_IN["miopen"].refuses(error, CONV, ran)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("miopen:fft", BATCH_NORM),
        ("cudnn:benchmark", BATCH_NORM),
        ("onnxruntime:cuda", case("relu", input=cycle((2,), [1, -1], storage=Storage("coo")))),
    ],
)
def test_a_variant_declines_what_its_setting_does_not_reach(name, problem):
    with pytest.raises(Unsupported):
        program(name, problem)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("aten", "assert warm_up('cpu') is None"),
        ("jax", "assert warm_up() is None"),
        ("onnxruntime", "assert warm_up(onnx, 'CPUExecutionProvider') == ''"),
        ("onnxruntime", "assert 'NoSuchProvider' in warm_up(onnx, 'NoSuchProvider')"),
    ],
)
@pytest.mark.slow
def test_a_warm_up_runs(name, call):
    backend = copy.copy(BUILT_IN[name])
    backend.prelude += f"\nimport runpy\nwarm_up = runpy.run_path('{backend.probe}')['warm_up']"
    backend.prelude += f"\n{call}"
    with started([backend], Limits()) as (runner,):
        assert runner.description.missing == ""


def verdicts(folder, source, problem, traits):
    """Without the traits of a backend, and with them."""
    plain = kernel_file(folder, source, "plain")
    declared = kernel_file(folder, f"{source}\nTRAITS = {set(traits)}", "declared")
    return [result.verdict for result in check(problem, [plain, declared])]


@pytest.mark.parametrize(("ulps", "verdict"), [(2, "pass"), (8, "wrong")])
def test_jax_on_a_gpu_may_divide_two_ulps_off(tmp_path, ulps, verdict):
    source = f"def div(input, other): return ((input / other).view('i4') + {ulps}).view('f4')"
    problem = case("div", input=[8.9, 1, 7], other=[4.4, 3, 1.7])
    assert verdicts(tmp_path, source, problem, BUILT_IN["jax:gpu"].traits) == ["wrong", verdict]


def test_cudnn_with_tf32_may_hold_winograds_tiles_in_it(tmp_path):
    source = (ROOT / "examples" / "winograd.py").read_text()
    cut = source.replace(".astype(input.dtype).astype(np.float32)", ".view('i4') & -(1 << 13)")
    cut = cut.replace("    filters = FILTER", "    tiles = tiles.view('f4')\n    filters = FILTER")
    rng = np.random.default_rng(0)
    # Where the one tap meets a zero, only the tile's other elements give the output an error.
    image = rng.uniform(1, 2, (1, 1, 16, 16)) * (rng.random((16, 16)) < 0.5)
    problem = case("conv2d", input=image, weight=[[[[1, 0, 0], [0, 0, 0], [0, 0, 0]]]])
    assert verdicts(tmp_path, cut, problem, BUILT_IN["cudnn:tf32"].traits) == ["wrong", "pass"]


@pytest.mark.parametrize(
    ("message", "refused"),
    [
        ("HalfTensor is not supported", True),
        ("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA", True),
        ("tensor_split expected tensor_indices_or_sections to be on cpu, but it's on cuda:0", True),
        ("unsupported algorithm", False),
    ],
)
def test_cuda_refuses_only_by_messages_that_are_known(message, refused):
    error = f"RuntimeError: {message}"
    assert BUILT_IN["aten-cuda"].refuses(error, CONV, Program("", {})) == refused
