"""Commands that write cases or a snapshot replace nothing that a user put there."""

import sys

import pytest
from support import DATA, kernel_file, ulpfuzz

from ulpfuzz import UsageError
from ulpfuzz.models import snapshotfile

NETWORK = "import torch\ndef build():\n    return torch.nn.ReLU()\n"
BY_ENVIRONMENT = "import os\ndef neg(input):\n    return input if 'NEW' in os.environ else -input\n"


def keeps_an_edited_file(line, folder, pattern):
    ulpfuzz(*line, cwd=folder)
    edited = min(folder.glob(pattern))
    edited.write_text("edited")
    ulpfuzz(*line, cwd=folder)
    return edited.read_text() == "edited"


@pytest.mark.slow
def test_harvesting_again_keeps_an_edited_config(tmp_path):
    model = kernel_file(tmp_path, NETWORK) + ":build"
    line = "model", "harvest", model, "--input", "2x3", "--out", "out"
    assert keeps_an_edited_file(line, tmp_path, "out/*.json")


@pytest.mark.slow
def test_comparing_again_keeps_an_edited_case(tmp_path):
    (new := tmp_path / "python").write_text(f'#!/bin/sh\nNEW=1 exec {sys.executable} "$@"\n')
    new.chmod(0o755)
    line = "compare", "--old", sys.executable, "--new", new, "--cases", 3, "--seed", 1
    line += "--backends", kernel_file(tmp_path, BY_ENVIRONMENT), "--ops", "neg"
    assert keeps_an_edited_file(line, tmp_path, "out/cases/*.json")


def test_a_snapshot_replaces_only_a_snapshot(tmp_path):
    snapshot, path = snapshotfile.load(DATA / "snapshot_format1.json"), tmp_path / "config.json"
    for _ in range(2):
        snapshotfile.save(snapshot, path)
    path.write_text('{"layers": 12}')
    with pytest.raises(UsageError, match="not a snapshot"):
        snapshotfile.save(snapshot, path)
    assert path.read_text() == '{"layers": 12}'


def test_a_kernel_file_in_utf_16_is_refused_for_that(tmp_path):
    (tmp_path / "mine.py").write_text("def neg(input):\n    return -input\n", "utf-16")
    done = ulpfuzz("run", "--backends", "mine.py", cwd=tmp_path)
    assert (done.status, "save the file as UTF-8" in done.stderr) == (2, True)
