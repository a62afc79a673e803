"""Reading text and replacing files."""

import os
import stat

import pytest
from support import DATA

from ulpfuzz import UsageError, load_case
from ulpfuzz.files.corpus import write_beside
from ulpfuzz.files.folder import read_summary
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.models import snapshotfile
from ulpfuzz.strategies.files import write_whole

READERS = {
    "format1.json": load_case,
    "known_format1.toml": lambda path: load_known([str(path)], 100),
    "snapshot_format1.json": snapshotfile.load,
    "run_format1/summary.json": read_summary,
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, name, encoding):
    (path := tmp_path / "saved").write_text((DATA / name).read_text(), encoding, newline="\r\n")
    assert READERS[name](path) == READERS[name](DATA / name)


@pytest.mark.parametrize("name", READERS)
def test_another_encoding_is_named_as_the_cause(tmp_path, name):
    (path := tmp_path / "saved").write_text('\n\n"größe"', "cp1252")
    with pytest.raises(UsageError, match=r"saved: .*line 3 is not UTF-8; save the file as UTF-8"):
        READERS[name](path)


def test_a_new_file_has_the_usual_mode_and_a_replaced_one_keeps_its_own(tmp_path):
    usual, new, link = (tmp_path / name for name in ("usual", "new", "link"))
    usual.touch()
    write_whole(new, "first")
    assert new.stat().st_mode == usual.stat().st_mode
    new.chmod(0o750)
    link.symlink_to(new)
    write_whole(link, "second")
    assert (new.read_text(), stat.S_IMODE(new.stat().st_mode)) == ("second", 0o750)
    assert link.is_symlink() and len(list(tmp_path.iterdir())) == 3


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        write_whole(pipe, "text")
    assert pipe.is_fifo()


def test_a_link_whose_file_is_absent_keeps_its_name(tmp_path):
    (link := tmp_path / "case.json").symlink_to(tmp_path / "unmounted.json")
    assert write_beside(link, b"new").name == "case.2.json"
    assert link.is_symlink() and not link.exists()
