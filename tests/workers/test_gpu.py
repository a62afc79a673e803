"""Workers survive what a GPU does. Each kernel file here does one such thing, on the CPU."""

from dataclasses import replace

import pytest
from support import case, kernel_file

from ulpfuzz import UsageError, check, shrink
from ulpfuzz.backends.kernel_file.backend import KernelFile
from ulpfuzz.checking import check as check_on
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.workers import device
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available, started

ONE = case("neg", input=[1])


def on_gpu(folder, source, name="mine"):
    return kernel_file(folder, "import os, time\nGPU = True\n" + source, name)


def output(runner, problem=ONE):
    (run,) = runner.execute(problem)
    return run.outputs["output"][0].item()


STICKY = """
poisoned = []
def neg(input):
    if input.ndim == 3 or input.flat[0] == 13:
        poisoned.append(True)
    if poisoned:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return -input
"""


def test_a_device_error_does_not_reach_later_cases(tmp_path):
    batch = [case("neg", input=[value]) for value in (1, 13, 2, 13, 3)]
    with available([on_gpu(tmp_path, STICKY)], Limits()) as (runner,):
        verdicts = [run.verdict for (run,) in runner.execute_batch(batch)]
    assert verdicts == [None, "error", None, "error", None]


def test_a_device_error_shrinks_to_a_case_that_causes_it(tmp_path):
    guilty = case("neg", input=[[[1, 2], [3, 4]], [[5, 6], [7, 8]]])
    shrunk = shrink(guilty, on_gpu(tmp_path, STICKY))
    assert (shrunk.verdict, shrunk.case.inputs["input"].shape) == ("error", (1, 1, 1))


RAISES = """
def neg(input):
    if input[0] == 2: raise {}
    return np.float32([os.getpid()])
"""


@pytest.mark.parametrize(
    ("exception", "verdict"),
    [
        ("RuntimeError('cuDNN error: CUDNN_STATUS_NOT_SUPPORTED')", "unsupported"),
        ("RuntimeError('GET was unable to find an engine to execute this')", "error"),
        ("RuntimeError('miopenStatusNotImplemented')", "unsupported"),
        ("NotImplementedError", "unsupported"),
        ("RuntimeError('cuDNN error: CUDNN_STATUS_EXECUTION_FAILED')", "error"),
        ("RuntimeError('miopenStatusUnknownError')", "error"),
        ("NotImplementedError('CUDA error: device-side assert triggered')", "error"),
    ],
)
def test_only_a_refusal_keeps_its_worker(tmp_path, exception, verdict):
    with available([on_gpu(tmp_path, RAISES.format(exception))], Limits()) as (runner,):
        before = output(runner)
        (raised,) = runner.execute(case("neg", input=[2]))
        kept = output(runner) == before
    assert (raised.verdict, kept) == (verdict, verdict == "unsupported")


def test_on_the_cpu_the_same_words_are_an_error_and_the_worker_stays(tmp_path):
    source = "import os" + RAISES.format("RuntimeError('out of memory')")
    with available([kernel_file(tmp_path, source)], Limits()) as (runner,):
        before = output(runner)
        assert runner.execute(case("neg", input=[2]))[0].verdict == "error"
        assert output(runner) == before


SLOW_START = """
context = []
def warm_up():
    if not context:
        time.sleep(1)
        context.append(np.ones(80 << 20))  # 640 MiB
def neg(input):
    warm_up()
    return np.float32([os.getpid()])
"""


def test_start_up_counts_towards_neither_the_time_limit_nor_the_growth(tmp_path):
    with available([on_gpu(tmp_path, SLOW_START)], Limits(timeout=0.9)) as (runner,):
        assert len({output(runner) for _ in range(3)}) == 1


def test_a_known_hang_does_not_shorten_the_time_for_loading_a_kernel(tmp_path):
    source = "def neg(input):\n    time.sleep(0.3)\n    return -input"
    with available([on_gpu(tmp_path, source)], Limits()) as (runner,):
        runner.patience = 0.01
        assert output(runner) == -1


def test_a_warm_up_that_raises_is_named(tmp_path):
    source = "def warm_up(): raise RuntimeError('no driver')\ndef neg(input): return -input"
    with pytest.raises(UsageError, match="warm-up raised RuntimeError: no driver"):
        check(ONE, [on_gpu(tmp_path, source)])


CACHING_ALLOCATOR = """
held = []
def neg(input):
    held.append(input[0])
    if sum(held) > 10:
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
    return -input
"""


def test_out_of_memory_is_retried_in_a_fresh_worker_and_then_unsupported(tmp_path):
    batch = [case("neg", input=[value]) for value in (6, 7, 11, 8)]
    with available([on_gpu(tmp_path, CACHING_ALLOCATOR)], Limits()) as (runner,):
        runs = [run for (run,) in runner.execute_batch(batch)]
    assert [run.verdict for run in runs] == [None, None, "unsupported", None]
    assert runs[1].outputs["output"][0].tolist() == [-7]
    assert "too little memory" in runs[2].message


ATOMICS = """
calls = []
def sum(input):
    calls.append(None)
    return np.cumsum(np.roll(input, len(calls)))[-1]
"""


@pytest.mark.parametrize(
    ("has_mode", "asks", "verdict"),
    [(True, False, "pass"), (False, True, "pass"), (True, True, "nondeterministic")],
)
def test_bits_must_repeat_only_in_deterministic_mode(tmp_path, has_mode, asks, verdict):
    on_gpu(tmp_path, ATOMICS)
    backend = KernelFile(tmp_path / "mine.py")
    backend.has_deterministic_mode = has_mode
    problem = replace(case("sum", input=[1, 2**-24, 2**-24]), repeats=3, deterministic=asks)
    with started([backend], Limits()) as (runner,):
        (outcome,) = check_on(runner, Judge(problem))
    assert (outcome.verdict, outcome.varied) == (verdict, ("output",))


@pytest.fixture
def driver(tmp_path, monkeypatch):
    (tmp_path / "driver").touch()
    monkeypatch.setattr(device, "_DRIVER_FILES", [tmp_path / "driver"])


@pytest.mark.parametrize(
    ("free_gib", "backends", "searchers"), [(80, 1, 16), (12, 1, 6), (12, 2, 4), (1, 1, 1)]
)
def test_searchers_fit_the_free_memory(tmp_path, driver, free_gib, backends, searchers):
    source = f"def free_gpu_bytes(): return {free_gib} << 30\ndef neg(input): return -input"
    names = [on_gpu(tmp_path, source, f"gpu{number}") for number in range(backends)]
    assert device.fit_to_gpu(16, names, Limits()) == searchers


def test_few_searchers_share_a_gpu_of_unknown_size_and_any_number_a_cpu(tmp_path, driver):
    source = "def neg(input): return -input"
    assert device.fit_to_gpu(16, [on_gpu(tmp_path, source)], Limits()) == 2
    assert device.fit_to_gpu(16, [kernel_file(tmp_path, source, "cpu")], Limits()) == 16


def test_a_backend_sets_variables_before_its_imports(tmp_path):
    source = "import os\ndef neg(input): return np.float32([float(os.environ['SEEN'])])"
    kernel_file(tmp_path, source)
    backend = KernelFile(tmp_path / "mine.py")
    backend.import_environment = {"SEEN": "7"}
    with started([backend], Limits()) as (runner,):
        assert output(runner) == 7
