"""A framework may be absent, or overwritten by another build of it."""

import pytest

from ulpfuzz import BackendMissing
from ulpfuzz.backends.installs import overwrites
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available


def test_a_framework_that_cannot_be_imported_is_missing(tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError('no TensorFlow here')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BackendMissing, match="no TensorFlow"), available(["tensorflow"], Limits()):
        pass


def install(site, name, files):
    for path, content in files.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_text(content)
    (info := site / f"{name.replace('-', '_')}-1.30.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.30.0\n")
    (info / "RECORD").write_text("".join(f"{p},,{len(text)}\n" for p, text in files.items()))


def test_a_cpu_build_over_a_gpu_build_is_named_with_the_cure(tmp_path):
    install(tmp_path, "onnxruntime-gpu", {"onnxruntime/state.so": "with CUDA"})
    assert list(overwrites([str(tmp_path)])) == []
    install(tmp_path, "onnxruntime", {"onnxruntime/state.so": "plain"})
    (warning,) = overwrites([str(tmp_path)])
    assert warning.startswith("onnxruntime has overwritten the files of onnxruntime-gpu")
    assert warning.endswith("pip install onnxruntime-gpu==1.30.0")


def test_a_package_with_its_own_folder_overwrites_nothing(tmp_path):
    install(tmp_path, "onnxruntime", {"onnxruntime/state.so": "plain"})
    install(tmp_path, "onnxruntime-extensions", {"onnxruntime_extensions/state.so": "more ops"})
    assert list(overwrites([str(tmp_path)])) == []
