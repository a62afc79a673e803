"""Damaged text gives cases or a named refusal, and never a traceback."""

import json
import random
import re

import pytest
from support import ROOT, drawn

from ulpfuzz import CaseError, load_case
from ulpfuzz.importers.log import read_log
from ulpfuzz.strategies.casefile import from_json, to_text

LIMIT = 1 << 16
LOGS = [path.read_text() for path in sorted((ROOT / "tests/importers/logs").glob("*.txt"))] + [
    "benchdnn --pool --dir=BWD_D --tag=axb --alg=avg_np mb2ic4ih9oh5kh3sh2ph1",
    "benchdnn --matmul --bia-dt=f32 --bia_mask=4 --strides=8x4x1:24x6x1:21x7x1 3x2x4:3x4x6",
    "benchdnn --matmul --attr-post-ops=sum:2 2x4:4x6 --ip --wtag=ba mb2ic3oc4",
    "benchdnn --deconv --wtag=acxb --strides=::90x15x1 g2ic4iw5oc6kw3sw2",
    "benchdnn --binary --alg=mul --stag=abx:axb 2x3x4:2x1x4 --softmax --axis=1 2x3 --eltwise 4x5",
    "test_conv3d --cmode trans --input 1 2 3 3 3 --weights 2 1 1 1 1 --trans_output_pads 0 0 1"
    " --pads_strides_dilations 0 0 0 2 2 2 1 1 1",
]
NUMBERS = ["0", "1", "2", "-1", "7", "1.5", "1e999", "9" * 18, "9" * 30, "9" * 5000, "\u0663", ""]
JUNK = [*" \n\t\0,:;=x-_'\"\\[]{}&#\u2013\u00b2\ufffd", "nan", "null", "any", "--", "\n\n"]
VALUES = [None, True, "", "x", "nan", -1, 0, 3, 0.5, 1e308, 10**30, 10**400, [], [0], [[1]], {}]
EFFORT = [1, pytest.param(15, marks=pytest.mark.long)]


def damaged(text, others, rng):
    for _ in range(rng.randint(1, 3)):
        pattern, replacements = rng.choice(
            [
                (r"\d+", NUMBERS),
                (r"\d+", NUMBERS[:5]),
                (r"\w+", ["", *re.findall(r"\w+", rng.choice(others))]),
                (r"\S+", ["", *rng.choice(others).split()]),
                (r"(?s).", ["", *JUNK]),
                (r"(?m)^.*\n?", ["", *rng.choice(others).splitlines(keepends=True)]),
            ]
        )
        if places := list(re.finditer(pattern, text)):
            start, end = rng.choice(places).span()
            text = text[:start] + rng.choice(replacements) + text[end:]
    return text[: rng.randrange(len(text) + 1)] if rng.random() < 0.1 else text


@pytest.mark.parametrize("effort", EFFORT)
def test_a_damaged_log_gives_loadable_cases_or_names_its_lines(effort):
    rng, cases, refusals = random.Random(effort), 0, 0
    for _ in range(2000 * effort):
        text = damaged(rng.choice(LOGS), LOGS, rng)
        found = read_log(text, LIMIT)
        for case in found.cases:
            assert from_json(json.loads(to_text(case)), LIMIT) == case, text
        for refusal in found.refused:
            assert all(refusal.reasons), text
            assert 1 <= refusal.lines[0] <= text.count("\n") + 1, text
        cases, refusals = cases + len(found.cases), refusals + len(found.refused)
    assert min(cases, refusals) > 200 * effort


def with_another_value(data, rng):
    """The JSON value with one part, at any depth, replaced."""
    if not isinstance(data, dict | list) or not data or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    copy = data.copy()
    copy[key] = with_another_value(data[key], rng)
    return copy


@pytest.mark.parametrize("effort", EFFORT)
def test_a_damaged_case_file_gives_a_case_or_names_the_file(effort, tmp_path):
    rng, path, loaded, refused = random.Random(effort), tmp_path / "case.json", 0, 0
    texts = [to_text(case) for case in drawn(100 * effort, keep=lambda case: case.size < 200)]
    for _ in range(1000 * effort):
        text = rng.choice(texts)
        if rng.random() < 0.5:
            path.write_bytes(damaged(text, texts, rng).encode())
        else:
            path.write_text(json.dumps(with_another_value(json.loads(text), rng)))
        try:
            case = load_case(path, max_elements=LIMIT)
        except CaseError as error:
            assert error.file == str(path)
            refused += 1
        else:
            assert to_text(from_json(json.loads(to_text(case)))) == to_text(case)
            loaded += 1
    assert min(loaded, refused) > 30 * effort
