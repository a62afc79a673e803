"""What terminals, editors and web pages do to a log changes none of its cases."""

import json
import pprint
import textwrap

import pytest
from support import ROOT

from ulpfuzz.importers.log import read_log

LOGS = ROOT / "tests" / "importers" / "logs"
CONV = "MIOpenDriver convfp16 -n 2 -c 4 -H 16 -W 17 -k 6 -y 3 -x 2 -p 1 -u 2 -j 2 -g 2 -F 1 -t 1"
BNORM = "MIOpenDriver bnorm -n 12 -c 4 -H 16 -W 6 -m 1 --forw 2 -r 1 --layout NHWC"
BENCHDNN = "benchdnn --conv --dir=FWD_D --dt=bf16 --bia-dt=bf16 --stag=axb mb3_ic4oc8_ih16kh3sh2ph1"
MATMUL = "benchdnn --matmul --dt=f16 --wtag=acb 2x15x17:2x17x13"
TESTS = (LOGS / "miopen_test_conv2d.txt").read_text().strip().removeprefix("./bin/")
VERBOSE = (LOGS / "onednn_verbose_old.txt").read_text().strip()
SHORT_FLAGS = (LOGS / "miopen_test_conv_short_verbose.txt").read_text().strip()
STARTED = VERBOSE.replace("exec", "create:start").removesuffix(",0.1")
LINES = [CONV, BNORM, BENCHDNN, MATMUL, TESTS, SHORT_FLAGS, VERBOSE, STARTED, str(CONV.split())]
BLOCKS = ["cudnn_api_convolution.txt", "cudnn_pytorch_error.txt", "cudnn_snippet_without_block.txt"]


def read(text):
    found = read_log(text, 1 << 28)
    assert found.refused == [], text
    assert found.cases, text
    return list(found.cases)


@pytest.mark.parametrize(
    "pasted",
    [
        f"user@host:~$ ./bin/{CONV} | tee log",
        f"# {CONV}  # the slow one",
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{CONV}\nAlgorithm: 1\n{CONV}",
        f"2024-10-01T10:00:00Z \x1b[32m{CONV}\x1b[0m 2>&1",
        CONV.replace(" -k", " \\\n>   -k"),
        CONV.replace(" -H", "\n\n-H"),
        CONV.replace("-H 16", "-H 1  \n6"),
        f"{CONV} -W 17 \n0",
        "> " + CONV.replace(" -H", "\n> -H"),
        f"I ran MIOpenDriver with these:\n`{CONV}`, and MIOpenDriver crashed",
        f"MIOpenDriver conv fails here\n| slow | {CONV} | 3 ms |",
        f"It fails with \u201c{CONV}\u201d.",
        f"{CONV}\n3 passed\n-bash: foo: not found\n- a bullet",
        f"<code>{CONV}</code>",
        CONV.replace("-", "\u2013"),
        CONV.replace("-F", "\u2014forw").replace(" ", "\xa0"),
        CONV.replace("convfp16", "CONVFP16").replace("MIOpenDriver", "miopendriver"),
        CONV.removeprefix("MIOpenDriver "),
        f"Command '{CONV.split()}' returned non-zero exit status 1.",
        f"CompletedProcess(args={CONV.split()}, returncode=-11)",
        str(tuple(f"/opt/rocm/bin/{CONV}".split())),
        str([int(word) if word.isdecimal() else word for word in CONV.split()]),
        str(CONV.split()).replace("'MIOpenDriver'", "driver"),
        str(["bash", "-c", CONV]),
        json.dumps(CONV.split(), separators=(",", ":")),
        textwrap.indent(json.dumps({"argv": CONV.split(), "n": 3}, indent=2), "> "),
        pprint.pformat(CONV.split()).replace("\n", "\r\n"),
    ],
)
def test_a_pasted_line_reads_like_a_clean_one(pasted):
    assert read(pasted) == read(CONV)


@pytest.mark.parametrize(
    "pasted", [BENCHDNN.replace("--", "\u2013"), BENCHDNN.replace("conv", "CONV")]
)
def test_so_does_one_of_benchdnn(pasted):
    assert read(pasted) == read(BENCHDNN)


@pytest.mark.parametrize("between", [" && ./bin/", ";", " || ", " ./bin/", "` and `", "\n"])
def test_every_command_on_a_line_is_read(between):
    commands = [CONV, BENCHDNN, BNORM]
    assert read(between.join(commands)) == [case for line in commands for case in read(line)]


def test_arguments_without_a_program_are_not_the_rest_of_the_line_above():
    found = read_log(f"{CONV}\n--conv --foo=1 ic1iw3oc1kw1\n--conv ic1iw4oc1kw1", 1 << 28)
    assert (list(found.cases.values()), found.refused[0].lines) == ([1, 3], [2])


@pytest.mark.parametrize("line", LINES)
def test_a_terminal_may_break_a_line_anywhere(line):
    for column in range(1, len(line)):
        assert read(f"{line[:column]}\n{line[column:]}\nDone") == read(line), line[:column]


@pytest.mark.parametrize("line", LINES)
def test_a_line_may_be_wrapped_many_times(line):
    for width in range(36, 100, 3):
        by_terminal = [line[start : start + width] for start in range(0, len(line), width)]
        by_editor = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        for pieces in (by_terminal, by_editor):
            assert read("\n".join(pieces)) == read(line), pieces


@pytest.mark.parametrize("line", [BENCHDNN, TESTS])
def test_any_programs_command_may_be_a_list(line):
    assert read(str(line.split())) == read(line)


def test_the_lines_below_a_list_keep_their_numbers():
    found = read_log(f"{json.dumps(CONV.split(), indent=0)}\n{BNORM}", 1 << 28)
    assert list(found.cases.values()) == [1, len(CONV.split()) + 3]


@pytest.mark.parametrize("name", BLOCKS)
def test_a_terminal_may_break_a_block_anywhere(name):
    text = (LOGS / name).read_text()
    expected = read(text)
    for column in range(len(text)):
        assert read(f"{text[:column]}\n{text[column:]}3 passed") == expected, text[:column]
    for width in range(36, 100, 3):
        pieces = [
            line[start : start + width]
            for line in text.splitlines()
            for start in range(0, len(line), width)
        ]
        assert read("\n".join(pieces)) == expected, pieces


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("line_break", ["\n\n", "\n[rank0]: ", "\n> ", " "])
def test_a_block_may_lose_its_shape(name, line_break):
    text = (LOGS / name).read_text()
    assert read(line_break.join(line.strip() for line in text.splitlines())) == read(text)
