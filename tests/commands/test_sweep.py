"""Every 16-bit value, and backends that other packages add."""

from support import kernel_file, ulpfuzz

ONE_VALUE = "def abs(input): return np.where(input == 1234, input + 8, np.abs(input))"


def test_a_sweep_finds_the_one_value_that_is_wrong(tmp_path):
    backend = kernel_file(tmp_path, ONE_VALUE)
    done = ulpfuzz("sweep", "--ops", "abs", "--backends", backend, "--out", "out", cwd=tmp_path)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["abs", "float16", "wrong", "1"] in rows
    assert (done.status, done.findings[0]["elements"]) == (1, 1)


def test_an_entry_point_adds_a_backend(tmp_path):
    kernel_file(tmp_path, "def relu(input): return -input", "their_kernels")
    (info := tmp_path / "theirs-1.2.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[ulpfuzz.backends]\nfast = their_kernels\n")
    options = "--backends", "fast", "--cases", 8, "--seed", 1, "--dtypes", "float32"
    done = ulpfuzz("run", *options, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert done.summary["backends"]["fast"]["version"] == "theirs 1.2"
    assert [(f["backend"], f["reproduced"]) for f in done.findings] == [("fast", True)]
