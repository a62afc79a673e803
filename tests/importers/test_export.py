"""Cases out to driver lines, and back."""

import json
import tomllib
from contextlib import suppress
from functools import cache

import pytest
from support import ROOT

from ulpfuzz.importers import export, primitives
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.strategies.casefile import from_json


@cache
def shipped():
    corpus = ROOT / "corpus"
    texts = [path.read_text() for path in corpus.glob("*/**/*.json")]
    entries = tomllib.loads((corpus / "known.toml").read_text())["known"]
    texts += [entry["case"] for entry in entries if entry.get("case", "").startswith("{")]
    return [from_json(json.loads(text), 1 << 32) for text in texts]


@pytest.mark.parametrize(
    "exporter", [export.benchdnn_line, export.miopen_line, primitives.benchdnn_line]
)
def test_every_shipped_case_gives_a_line_or_a_reason(exporter):
    lines = []
    for case in shipped():
        with suppress(Unrepresentable):
            lines.append(exporter(case))
    assert len(lines) > 100
