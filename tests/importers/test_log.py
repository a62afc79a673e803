"""Logs in, cases out, and back."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from support import drawn, ulpfuzz

from ulpfuzz import load_case
from ulpfuzz.importers.export import benchdnn_line, miopen_line
from ulpfuzz.importers.log import read_log
from ulpfuzz.importers.problems import BatchNorm, Convolution, Unrepresentable

CONV = "MIOpenDriver convfp16 -n 2 -c 4 -H 6 -W 7 -k 6 -y 3 -x 2 -p 1 -u 2 -j 2 -g 2 -F 1 -t 1"

LOGS_ITS_KERNELS = """
import torch, torch.nn.functional as F
x = torch.ones(2, 4, 9, 8, requires_grad=True)
F.conv2d(x, torch.ones(6, 2, 3, 2), torch.ones(6), (2, 1), (1, 0), (1, 2), 2).sum().backward()
F.conv_transpose2d(x.detach(), torch.ones(4, 3, 3, 3), None, 2, 1, 1)
F.batch_norm(x.detach().to_mkldnn(), torch.zeros(4), torch.ones(4), torch.ones(4), torch.ones(4))
"""


def read(text):
    found = read_log(text, 1 << 28)
    assert found.refused == []
    return list(found.cases)


def outline(case):
    shapes = [list(tensor.shape) for tensor in case.inputs.values()]
    return case.op, case.dtype, shapes, case.changed_params, case.grad_output is not None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            CONV,
            (
                "conv2d",
                "float16",
                [[2, 4, 6, 7], [6, 2, 3, 2]],
                {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2},
                False,
            ),
        ),
        (
            "MIOpenDriver conv -b 1",
            ("conv2d", "float32", [[100, 3, 32, 32], [32, 3, 3, 3], [32]], {}, True),
        ),
        (
            "MIOpenDriver bnorm -n 1 -c 640 -D 4 -H 4 -W 4 -m 1 --forw 1 -b 0 -r 1",
            (
                "batch_norm",
                "float32",
                [[1, 640, 4, 4, 4], *[[640]] * 4],
                {"training": True, "eps": 1e-3},
                False,
            ),
        ),
        (
            "benchdnn --conv --dir=FWD_D ic4ih8oc5oh8kh3dh1ph2_n'name'",
            (
                "conv2d",
                "float32",
                [[2, 4, 8, 8], [5, 4, 3, 3]],
                {"padding": (2, 2), "dilation": (2, 2)},
                False,
            ),
        ),
        (
            "0:PASSED __REPRO: --conv --dt=bf16:bf16:bf16 mb1ic2iw9oc3ow9kw3",
            ("conv1d", "bfloat16", [[1, 2, 9], [3, 2, 3], [3]], {"padding": (1,)}, False),
        ),
        (
            "benchdnn --bnorm --dir=BWD_DW --flags=C mb3ic4ih5iw6",
            ("batch_norm", "float32", [[3, 4, 5, 6], [4]], {"training": True, "eps": 1 / 16}, True),
        ),
    ],
)
def test_a_line_gives_its_problem(line, expected):
    assert [outline(case) for case in read(line)] == [expected]


@pytest.mark.parametrize(
    "pasted",
    [
        f"user@host:~$ ./bin/{CONV} | tee log",
        f"# {CONV}  # the slow one",
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/{CONV}\nAlgorithm: 1\n{CONV}",
        f"2024-10-01T10:00:00Z \x1b[32m{CONV}\x1b[0m 2>&1",
        CONV.replace(" -k", " \\\n>   -k"),
        f"I ran MIOpenDriver with these:\n`{CONV}`",
    ],
)
def test_a_pasted_line_reads_like_a_clean_one(pasted):
    assert read(pasted) == read(CONV)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("MIOpenDriver convint8 -n 1", "the subcommand 'convint8'"),
        ("MIOpenDriver conv --pad_mode same", "unknown flag '--pad_mode'"),
        ("MIOpenDriver conv -n", "-n has no value"),
        ("MIOpenDriver conv -n two", "--batchsize is 'two'"),
        ("MIOpenDriver conv -g 2", "2 groups do not divide"),
        ("MIOpenDriver conv -y 40", "does not fit"),
        ("MIOpenDriver conv -n 99999999", "--max-elements"),
        ("MIOpenDriver bnorm -n 4", "per-activation"),
        ("benchdnn --matmul 2x3:3x4", "--matmul has no equivalent"),
        (
            "benchdnn --conv --attr-post-ops=relu ic1ih4oc1kh1",
            "--attr-post-ops=relu has no equivalent",
        ),
        ("benchdnn --conv --dt=u8:s8:u8 ic1ih4oc1kh1", "one data type"),
        ("benchdnn --conv ic1ih4oc1oh4kh2ph0", "more padding on one side"),
        ("benchdnn --bnorm --flags=R ic4ih2", "fuse another op"),
        ("onednn_verbose,v1,primitive,exec,cpu,convolution,jit", "cut short"),
    ],
)
def test_a_line_that_no_case_stands_for_is_named(line, reason):
    found = read_log(f"{CONV}\n\n{line}", 1 << 28)
    ((number, message),) = found.refused
    assert (number, len(found.cases)) == (3, 1)
    assert reason in message


def test_a_real_verbose_log_gives_the_calls_that_made_it():
    environment = os.environ | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.run(
        [sys.executable, "-c", LOGS_ITS_KERNELS], env=environment, capture_output=True, text=True
    )
    geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
    found = [outline(case) for case in read(log.stdout)]
    assert ("conv2d", "float32", [[2, 4, 9, 8], [6, 2, 3, 2], [6]], geometry, False) in found
    assert ("conv2d", "float32", [[2, 4, 9, 8], [6, 2, 3, 2]], geometry, True) in found
    assert found[-2:] == [
        (
            "conv_transpose2d",
            "float32",
            [[2, 4, 9, 8], [4, 3, 3, 3]],
            {"stride": (2, 2), "padding": (1, 1), "output_padding": (1, 1)},
            False,
        ),
        ("batch_norm", "float32", [[2, 4, 9, 8], *[[4]] * 4], {}, False),
    ]


@pytest.mark.parametrize("export", [benchdnn_line, miopen_line])
def test_export_then_import_gives_the_same_problem(export):
    ops, exported = ["conv2d", "conv3d", "conv_transpose2d", "batch_norm"], 0
    for case in drawn(
        300, ops, ["float32", "float16"], lambda case: len(case.inputs["input"].shape) >= 4
    ):
        try:
            line = export(case)
        except Unrepresentable:
            continue
        kind = BatchNorm if case.op == "batch_norm" else Convolution
        before, after = kind.of(case), kind.of(read(line)[0])
        if kind is BatchNorm:  # What a driver's line has no place for.
            lost = ("eps", "affine") if export is miopen_line else ("tracked", "parameter_dtype")
            after = replace(after, **{name: getattr(before, name) for name in lost})
        assert after == before, line
        exported += 1
    assert exported > 100


def test_the_command_writes_what_it_can_and_names_the_rest(tmp_path):
    (tmp_path / "log").write_bytes(
        f"{CONV}\r\nMIOpenDriver gemm -m 4\r\n{CONV}\r\n".encode("utf-16")
    )
    done = ulpfuzz("import", "log", "--out", "out", cwd=tmp_path)
    assert [load_case(path) for path in done.out.iterdir()] == read(CONV)
    assert done.status == 2
    assert "log: line 2: the subcommand 'gemm'" in done.stderr
