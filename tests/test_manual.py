"""The commands of the README and the tutorial work as written, and links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest
import torch
from frameworks import needs_fault
from support import ROOT, ulpfuzz

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
GENERATED = {"ops.md", "faults.md", "causes.md", "figures.md"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def followed(page, folder):
    """The status and the output of each command. Those that set up `.venv` have run already."""
    lines = "".join(blocks(page, "sh")).splitlines()
    for program, *words in (shlex.split(line, comments=True) for line in lines):
        if program == "ulpfuzz":
            done = ulpfuzz(*words, cwd=folder)
            yield done.status, done.stdout
        elif program != "source":
            line = {"python": [sys.executable], "make": ["make", "-n", "-C", ROOT]}
            line = [*line.get(program, [program]), *words]
            done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
            yield done.returncode, done.stdout


@pytest.fixture(scope="module")
def strided_bias():
    input, strided = torch.ones(1, 1, 1).to_mkldnn(), torch.tensor([1.0, 113, 1])[::2]
    output = torch.conv1d(input, torch.ones(2, 1, 1), strided).to_dense()
    needs_fault(output.max() == 114, "oneDNN reads a strided bias correctly")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "statuses"),
    [("README.md", [0, 0, 0, 1, 0]), ("docs/tutorial.md", [1, 0, 1, 0, 0, 0])],
)
def test_a_pages_commands_print_what_it_shows(strided_bias, tmp_path, page, statuses):
    found, printed = zip(*followed(page, tmp_path), strict=True)
    assert list(found) == statuses
    for shown in blocks(page, "text"):
        assert shown in "".join(printed)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, own) for page in PAGES for own in re.findall(r"\]\((\S+?)\)", page.read_text())]
    assert len(links) > 50
    for page, link in (own for own in links if not own[1].startswith("http")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (page, link)


def test_the_written_pages_stay_short():
    assert sum(len(p.read_text().split()) for p in PAGES if p.name not in GENERATED) < 16_000
