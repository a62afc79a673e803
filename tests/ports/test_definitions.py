"""Backends that a settings file or a short form describes."""

import pytest
from support import case, ulpfuzz

from ulpfuzz import UsageError, check
from ulpfuzz.backends import BUILT_IN, build, resolve
from ulpfuzz.backends.base import Description
from ulpfuzz.backends.definition import Definition
from ulpfuzz.files.settings import settings_for

RELU = case("relu", input=[1.0, -2.0])


def described(folder, text, name="mine", file="ulpfuzz.toml"):
    (folder / file).write_text(text)
    return settings_for("run", {"backends": [name]}, str(folder / file)).backends[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('base = "aten"\ndevise = "npu"', "line 3: devise: unknown key 'devise'; did you mean"),
        ('device = "npu"', "base: missing"),
        ('base = "atem"', "line 2: base: unknown backend 'atem'"),
        ('base = "aten"\nprovider = "X"', "line 3: provider: the base aten takes none"),
        ('base = "aten"\nsetup = "absent.py"', "absent.py: no such file"),
        ('base = "aten"\nsetup = "os; print(1)"', "line 3: setup: found"),
        ('base = "aten"\ndevice = "a\\"b"', "line 3: device: found"),
        ('base = "aten"\ntraits = ["tf33"]', "line 3: traits: unknown trait 'tf33'"),
        ('base = "aten"\nrefuses = ["("]', "line 3: refuses: '(' is no regular expression"),
        ('base = "aten"\npython = "no/python"', "no/python: no such program"),
        ('base = "onnx"', "setup: missing"),
        ('base = "onnxruntime"\noptions = { level = 1 }', "line 3: options: level: expected"),
        ('base = "mkldnn"\nenv = { ONEDNN_MAX_CPU_ISA = "AVX3" }', "unknown instruction set"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, lines, message):
    with pytest.raises(UsageError) as raised:
        described(tmp_path, f"[backend.mine]\n{lines}\n")
    assert message in str(raised.value)


def test_a_table_in_pyproject_builds_on_a_variant(tmp_path):
    text = '[tool.ulpfuzz.backend.Mine]\nBase = "mkldnn:avx2"\nenv = { OTHER = 1 }\n'
    backend = build(described(tmp_path, text, file="pyproject.toml"))
    assert (backend.name, backend.bases) == ("Mine", ("mkldnn",))
    assert backend.env == {"ONEDNN_MAX_CPU_ISA": "AVX2", "OTHER": "1"}


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("aten-cuda", Definition("mine", "aten", device="cuda")),
        ("jax:gpu", Definition("mine", "jax", device="gpu")),
        ("inductor:dynamic", Definition("mine", "inductor", options={"dynamic": True})),
        ("onnxruntime:cuda", Definition("mine", "onnxruntime", provider="cuda")),
    ],
)
def test_being_built_in_changes_nothing(name, row):
    def facts(backend):
        program = next(backend.programs(RELU, backend.routes[0], Description()))
        return backend.prelude, backend.traits, backend.refusals, backend.bases, program.source

    assert facts(build(row)) == facts(BUILT_IN[name])


def test_any_instruction_set_of_onednn_is_a_backend_and_no_other():
    assert resolve(["mkldnn:AVX2_VNNI"])[0].env["ONEDNN_MAX_CPU_ISA"] == "AVX2_VNNI"
    with pytest.raises(UsageError, match="unknown instruction set 'avx3'"):
        resolve(["mkldnn:avx3"])


def test_a_variable_that_changes_a_kernel_goes_into_the_repro(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    backend = build(Definition("mine", "aten"))
    assert backend.env == {"ATEN_CPU_CAPABILITY": "default"}
    assert backend.script_prelude.index("'default'") < backend.script_prelude.index("import torch")


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ('base = "aten"\ndevice = "npu"\nsetup = "torch_absent"', "torch_absent"),
        ('base = "aten"\ndevice = "xpu"', "cannot use the device xpu"),
        ('base = "inductor"\ncompiler = "absent"', "no backend 'absent'"),
        ('base = "onnxruntime"\nprovider = "Absent"', "no AbsentExecutionProvider"),
        ('base = "onnx"\nsetup = "json"', "no function `prepare`"),
    ],
)
@pytest.mark.slow
def test_a_backend_that_does_not_start_is_named(tmp_path, lines, named):
    (tmp_path / "ulpfuzz.toml").write_text(f"[backend.mine]\n{lines}\n")
    done = ulpfuzz("run", "--backends", "mine", "--cases", 2, cwd=tmp_path)
    assert done.status == 3
    assert "mine is missing" in done.stderr and named in done.stderr


def test_the_python_api_knows_the_settings_backends(tmp_path, monkeypatch):
    text = '[backend.basic]\nbase = "onnxruntime"\noptions = { session.disable_prepacking = true }'
    (tmp_path / "ulpfuzz.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert [(own.backend, own.verdict) for own in check(RELU, ["basic"])] == [("basic", "pass")]
