"""`accept` leaves a list that opens, and that has all that it had."""

import json
import shutil
import stat
import subprocess
import tomllib

import pytest
from support import case, command, kernel_file, ulpfuzz

from ulpfuzz import UsageError, save_case
from ulpfuzz.commands.accept import accept
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings

MINE = 'backend = "aten", op = "abs", kind = "wrong", reason = "mine"'
TABLE = "[[known]]\n" + MINE.replace(", ", "\n") + "\n"
LISTS = {
    "tables": f"# Ours.\n{TABLE}",
    "no last line end": f"# Ours.\n{TABLE}".strip(),
    "inline": f"known = [{{{MINE}}}]  # Ours.\n",
    "inline, in lines": f"known = [\n  {{{MINE}}},  # Ours.\n]\nformat = 1\n",
    "inline, no last comma": f"known = [\n  {{{MINE}}}  # Ours.\n]",
    "empty": "# Ours. It was known = []\nknown = []\n",
    "empty, no spaces": "known=[ ]  # Ours.\n",
    "empty, in lines": '"known" = [\n  # Ours.\n]\n',
}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    save_case(case("neg", input=[1, 2]), folder / "neg.json")
    backend = kernel_file(folder, "def neg(input):\n    return input.copy()\n")
    assert ulpfuzz("replay", "neg.json", "--backends", backend, cwd=folder).status == 1
    return folder / "out"


@pytest.fixture
def run(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "out")


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.toml"


def amend(run, **keys):
    """Make the run's one finding say this."""
    summary = json.loads((run / "summary.json").read_text())
    summary["findings"][0] |= keys
    summary["backends"]["mine"]["version"] = "mine 2.14.0"
    (run / "summary.json").write_text(json.dumps(summary))
    return summary["findings"][0]


def entries(known):
    return load_known([str(known)], 1 << 20)


def accepted(run, known, reason=None):
    assert accept(Settings(known=[str(known)]), str(run), None, reason, None) == 0
    return entries(known)


@pytest.mark.parametrize("style", LISTS)
def test_a_list_of_any_style_gains_an_entry_and_can_be_changed_again(run, known, style):
    known.write_text(LISTS[style])
    before = entries(known)
    *kept, new = accepted(run, known)
    assert (kept, new.backend, new.fixed) == (before, "mine", False)
    for status, fixed in (("fixed", True), ("new", False)):
        amend(run, status=status, reason="")
        *kept, changed = accepted(run, known)
        assert (kept, changed.case, changed.fixed) == (before, new.case, fixed)
    assert "# Ours." in known.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_encoding_and_the_line_ends_stay(run, known, encoding, line_end):
    known.write_text(f"# größe\n{TABLE}", encoding, newline=line_end)
    before = known.read_bytes()
    assert len(accepted(run, known)) == 2
    assert known.read_bytes().startswith(before)


@pytest.mark.parametrize("reason", ["\x1b[31mred\x7f", 'it\'s "so"', "two\nlines", 'C:\\"😀'])
def test_a_reason_is_stored_as_it_was_given(run, known, reason):
    assert accepted(run, known, reason)[0].reason == reason


def test_a_reason_that_is_not_text_is_refused(run, known):
    with pytest.raises(UsageError, match=r"--reason: .* UTF-8"):
        accepted(run, known, "gr\udcf6\udcdfe")


@pytest.mark.parametrize("id", ["mine-größe-1f2e", ".mine-neg-1f2e", "-mine", "a" * 200])
def test_any_id_that_a_run_gives_is_read_back(run, known, id):
    amend(run, id=id)
    assert [entry.id for entry in accepted(run, known)] == [id]


@pytest.mark.parametrize("keys", [{"id": ".."}, {"cause": "of a later release"}])
def test_a_list_that_would_not_open_is_not_written(run, known, keys):
    known.write_text(TABLE)
    amend(run, **keys)
    with pytest.raises(UsageError, match="left as it was"):
        accepted(run, known)
    assert known.read_text() == TABLE


def test_an_entry_with_the_id_of_another_lists_entry_is_left_alone(run, known):
    known.write_text(f'{TABLE}id = "taken"\n')
    before = entries(known)
    amend(run, id="taken", status="worse", reason="from another list")
    *kept, new = accepted(run, known)
    assert (kept, new.op) == (before, "neg")


def test_the_second_of_two_entries_without_ids_is_the_one_that_is_raised(run, known):
    known.write_text(2 * TABLE.replace("aten", "mine").replace("abs", "neg"))
    amend(run, id=entries(known)[1].id, status="worse", reason="mine")
    assert [entry.case is not None for entry in accepted(run, known)] == [False, True]


def test_a_raised_entry_keeps_its_range_of_versions_and_its_comments(run, known):
    own = TABLE.replace("aten", "mine").replace("abs", "neg")
    known.write_text(f'{own}versions = ">=2.13,<2.15"\nfixed = true  # By our patch.\n')
    amend(run, id="mine-neg", reason="mine")
    (entry,) = accepted(run, known)
    assert (entry.versions, entry.fixed) == (">=2.13,<2.15", False)
    assert "# By our patch." in known.read_text()


def test_a_linked_list_keeps_its_mode_and_opens_by_either_name(run, known, tmp_path):
    (real := tmp_path / "shared" / "faults.toml").parent.mkdir()
    real.touch(0o600)
    known.symlink_to(real)
    long = case("neg", input=[n / 7 for n in range(300)])
    save_case(long, run / amend(run)["case"])
    assert [entry.case for entry in accepted(run, known)] == [long]
    assert entries(real) == entries(known)
    assert known.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600


def test_accepts_at_once_lose_no_entry(run, known, tmp_path):
    known.write_text(500 * TABLE)  # Each then takes long enough to overlap with the others.
    names = ["one", "two", "three"]
    for name in names:
        amend(shutil.copytree(run, tmp_path / name), id=name, backend=name)
    lines = [command("accept", name, "--known", known) for name in names]
    processes = [subprocess.Popen(line, cwd=tmp_path) for line in lines]
    assert [process.wait() for process in processes] == [0, 0, 0]
    added = tomllib.loads(known.read_text())["known"][500:]
    assert sorted(entry["id"] for entry in added) == sorted(names)
    assert not list(tmp_path.glob(".*"))


NAMED = """
import torch
from ulpfuzz import Kernel

def reference(X, x, mode):
    return X + x

def kernel(X, x, mode):
    return X + (X - X.detach()) + x

example = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
größe = Kernel(kernel, reference, example, params={"mode": ["it's"]})
"""


@pytest.mark.slow
def test_a_kernel_with_unusual_names_is_known_once_it_is_accepted(tmp_path):
    backend = kernel_file(tmp_path, NAMED, "größe")
    line = "run", "--backends", backend, "--cases", 3, "--seed", 1, "--workers", 1
    assert ulpfuzz(*line, cwd=tmp_path).status == 1
    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path).status == 0
    done = ulpfuzz(*line, "--known", "known.toml", cwd=tmp_path)
    assert done.status == 0, done.stderr
    assert [(f["op"], f["output"], f["status"]) for f in done.findings] == [
        ("größe", "grad_X", "known")
    ]


LOSING = """
def relu(input): return np.fmax(input, input.dtype.type(0))
def abs(input): return np.fmax(np.abs(input), input.dtype.type(0))
def neg(input): return {}
"""


def replayed(folder, source, *ops):
    for op in ops:
        save_case(case(op, input=[float("nan"), 2]), folder / f"{op}.json")
    (folder / "known.toml").touch()
    options = "--backends", kernel_file(folder, source), "--known", "known.toml"
    return ulpfuzz("replay", *(f"{op}.json" for op in ops), *options, cwd=folder)


def test_a_mild_cause_in_several_kernels_takes_one_entry_that_covers_no_other(known, tmp_path):
    source = LOSING.format("np.fmax(-input, input.dtype.type(-9))")
    first = replayed(tmp_path, source, "relu", "abs")
    assert len({finding["group"] for finding in first.findings}) == 2
    (entry,) = accepted(first.out, known)
    assert (entry.cause, entry.ops) == ("lost_nan", ("abs", "relu"))
    assert accepted(first.out, known) == [entry]
    again = replayed(tmp_path, source, "relu", "abs", "neg")
    statuses = {finding["op"]: finding["status"] for finding in again.findings}
    assert statuses == {"relu": "known", "abs": "known", "neg": "new"}


def test_mild_findings_that_were_not_examined_take_one_entry_for_their_own_cases(known, tmp_path):
    source = LOSING.format("-input")
    summary = (first := replayed(tmp_path, source, "relu", "abs")).summary
    for finding in summary["findings"]:
        finding |= {"covers": "case", "examined": False, "cause": None, "triggers": []}
    (first.out / "summary.json").write_text(json.dumps(summary))
    (entry,) = accepted(first.out, known)
    assert accepted(first.out, known) == [entry]
    assert replayed(tmp_path, source, "relu", "abs").statuses == ["known", "known"]
