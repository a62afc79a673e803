"""The files that people and CI servers read."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from support import case, cycle, kernel_file, ulpfuzz

from ulpfuzz import save_case
from ulpfuzz.report.markdown import escaped, fenced
from ulpfuzz.report.page import page

HOSTILE = r"<script>x</script> ]]> | [a](b) ``` @them \x00\x1b \ud800 -->"
KERNELS = f"""
def exp(input): raise ValueError("{HOSTILE}")
def relu(input):
    result = input.clip(0)
    result[:, -1] += 1
    return result
def abs(input): return np.abs(input)
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for op in ("exp", "relu", "abs"):
        save_case(case(op, input=cycle((2, 3), [1, 2])), folder / "cases" / f"{op}.json")
    backends = f"{kernel_file(folder, KERNELS, '<b>&')},naive"
    return ulpfuzz("replay", "cases", "--backends", backends, cwd=folder)


def test_junit_fails_a_test_for_each_new_finding(done):
    root = ElementTree.parse(done.out / "junit.xml").getroot()
    failures = [
        test.get("name") for test in root.iter("testcase") if test.find("failure") is not None
    ]
    assert failures == [finding["id"] for finding in done.findings]
    assert (root.get("failures"), root.get("errors"), root.get("skipped")) == ("2", "0", None)
    assert any("<script>x</script> ]]>" in f.get("message") for f in root.iter("failure"))


def test_the_page_is_self_contained_and_a_kernels_text_stays_text(done):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((done.out / "report.html").read_text())
    assert not {"script", "b", "link", "img"} & {tag for tag, _ in tags}
    assert "<script>x</script>" in "".join(texts)
    files = [a["href"] for tag, a in tags if tag == "a" and not a["href"].startswith("#")]
    assert len(files) == 6
    assert all((done.out / file).is_file() for file in files)


def test_the_page_adds_up_all_chains_in_one_row(done):
    cell = json.loads((done.out / "coverage.json").read_text())["cells"][0]
    text = page(done.summary, [cell | {"op": op, "compared": 21} for op in ("a+b", "c+d")])
    assert "a+b" not in text
    assert re.search(r"<th>chains<td>[^\n]*\n<td class=\"n\">42 ", text)


def test_a_finding_says_where_its_error_lies(done):
    (finding,) = (f for f in done.findings if f["op"] == "relu")
    assert finding["where"] == {"shape": [2, 3], "failing": 2, "worst": [0, 2], "map": ["007"] * 2}
    assert finding["others"] == {"naive": "pass"}


def test_coverage_counts_each_op_backend_and_dtype(done):
    cells = json.loads((done.out / "coverage.json").read_text())["cells"]
    assert [(c["op"], c["dtype"], c["compared"]) for c in cells if c["backend"] == "naive"] == [
        (op, "float32", 1) for op in ("abs", "exp", "relu")
    ]


def test_markdown_keeps_text_as_text(done):
    text = (done.out / "summary.md").read_text()
    assert not re.search(r"<script|<b>|\]\(|@them|[\x00\x1b]", text)
    rows = [line for line in text.splitlines() if line.startswith(("| high", "| medium"))]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [7, 7]
    assert escaped("grad_input _x_ *y*") == r"grad_input \_x\_ \*y\*"
    assert fenced("a ``` b").startswith("````text\n")
