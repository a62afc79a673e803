"""Logs in, cases out."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, ulpfuzz

from ulpfuzz import load_case
from ulpfuzz.importers import problems
from ulpfuzz.importers.log import read_log
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.reference import conv
from ulpfuzz.strategies.case import MAX_ELEMENTS

LOGS = ROOT / "tests" / "importers" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
API = (LOGS / "cudnn_api_convolution.txt").read_text()
ERROR = (LOGS / "cudnn_pytorch_error.txt").read_text()
SCRIPT = (LOGS / "cudnn_snippet_without_block.txt").read_text()
SCRIPT_OF_ERROR = """data = torch.randn([2, 4, 6, 7], dtype=torch.half, device='cuda')
net = torch.nn.Conv2d(4, 8, kernel_size=[3, 5], padding=[1, 2], stride=[1, 1], groups=1)
net = net.cuda().half()
out = net(data)
out.backward(torch.randn_like(out))
torch.cuda.synchronize()

"""
VERBOSE = (LOGS / "onednn_verbose_strides.txt").read_text().strip()
TESTS = "test_conv2d --input 2 4 6 6 --weights 8 4 3 3 --pads_strides_dilations 0 0 1 1 1 1"
SIZES = "-n 2 -c 4 -H 6 -W 6"
CONV = "MIOpenDriver convfp16 -n 2 -c 4 -H 6 -W 7 -k 6 -y 3 -x 2 -p 1 -u 2 -j 2 -g 2 -F 1 -t 1"

LOGS_ITS_KERNELS = """
import torch, torch.nn.functional as F
x = torch.ones(2, 4, 9, 8, requires_grad=True)
F.conv2d(x, torch.ones(6, 2, 3, 2), torch.ones(6), (2, 1), (1, 0), (1, 2), 2).sum().backward()
F.conv_transpose2d(x.detach(), torch.ones(4, 3, 3, 3), None, 2, 1, 1)
F.batch_norm(x.detach().to_mkldnn(), torch.zeros(4), torch.ones(4), torch.ones(4), torch.ones(4))
y = x.detach().to_mkldnn()
F.max_pool2d(y, 3, 2, 1, ceil_mode=True), F.gelu(y), y.softmax(2), y * y
torch._C._nn.mkldnn_linear(torch.ones(3, 5).to_mkldnn(), torch.ones(7, 5), torch.ones(7))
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


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_what_is_stated_and_says_no_more(name):
    expected, found = EXPECTED[name], read_log((LOGS / name).read_text(), 1 << 28)
    (case,) = found.cases
    shapes = {key: list(t.shape) for key, t in case.inputs.items()}
    shapes["output"] = list(case.outputs["output"].shape)
    assert (case.op, case.dtype, shapes) == (expected["op"], expected["dtype"], expected["shapes"])
    assert expected["parameters"].items() <= json.loads(json.dumps(dict(case.params))).items()
    assert (case.grad_output is not None) == expected["gradients"]
    for key, tensor in case.inputs.items():
        assert tensor.dtype == expected.get("parameter_dtype", case.dtype) or key == "input"
        if key in expected["channels_last"]:
            assert tensor.layout == "channels_last"
        else:
            assert list(tensor.strides or ()) == expected.get("strides", {}).get(key, [])
    assert " ".join(note for _, note in found.notes) == expected.get("must_say", "")
    assert not found.refused


def test_an_inner_product_and_a_matmul_are_read_from_the_verbose_log():
    assert [outline(case) for case in read((LOGS / "onednn_verbose_products.txt").read_text())] == [
        ("linear", "float32", [[3, 5], [7, 5], [7]], {}, False),
        ("matmul", "float32", [[3, 5], [5, 7]], {}, False),
    ]


def test_a_transposed_weight_in_the_frameworks_order_is_contiguous():
    (case,) = read_log((LOGS / "onednn_verbose_long_stride.txt").read_text(), 1 << 28).cases
    shapes = [[1, 512, 1, 2000], [512, 1, 1, 512]]
    assert outline(case) == ("conv_transpose2d", "float32", shapes, {"stride": (1, 256)}, False)
    assert case.inputs["weight"].layout == "contiguous"


@pytest.mark.parametrize(
    ("options", "name", "strides"),
    [
        ("--conv --strides=192x48x8x1:: ic4ih6oc8kh3", "input", (192, 48, 8, 1)),
        ("--conv --stag=nhwc ic4ih6oc8kh3", "input", (144, 1, 24, 4)),
        ("--conv --dir=BWD_D --dtag=axb ic4ih6oc8kh3", "grad_output", (128, 1, 32, 8)),
        ("--conv --wtag=hwio ic4ih6oc8kh3", "weight", (1, 8, 96, 32)),
        ("--conv --wtag=abxc g1ic4ih6oc8kh3", "weight", (36, 1, 12, 4)),
        ("--conv --wtag=hwigo g4ic4ih6oc4kh3", "weight", (1, 4, 12, 4)),
        ("--deconv --wtag=abx ic4ih6oc8kh3", "weight", (9, 36, 3, 1)),
        ("--deconv --wtag=acbde g2ic4ih6oc8kh3", "weight", None),
        ("--ip --wtag=io mb3ic5oc7", "weight", (1, 7)),
        ("--matmul --wtag=acb --bia-dt=f32 --bia_mask=4 2x3x5:1x5x7", "weight", None),
    ],
)
def test_a_format_becomes_strides(options, name, strides):
    (case,) = read(f"benchdnn {options}")
    assert case.tensors[name].strides == strides


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("MIOpenDriver conv -n 2 -c 4 -k 8 -y 3 -x 3", "defaults: --in_h 32 --in_w 32"),
        (f"MIOpenDriver conv {SIZES} -k 8 -y 3 -x 3 -M 0", "permits TF32"),
        (f"{CONV} --in_layout NHWC", "the output is contiguous in the line"),
        (f"{CONV}\n[node3] -q 1", "line 3 has more flags, which are not read"),
        (f"{CONV} --in_d 5", "ignores the depth"),
        (f"MIOpenDriver bnorm {SIZES} -m 1 -F 2 -r 1 -I 1", "the inverse variance"),
        (f"MIOpenDriver bnorm {SIZES} -m 1 -F 2", "no running statistics in the line"),
        (f"MIOpenDriver bnormfp16fp32 {SIZES} -m 1 -r 1", "statistics are float32 in the line"),
        (f"MIOpenDriver bnormfp16fp32 {SIZES} -m 1 -F 0 -b 1", "gradients are float32 in the line"),
        ("benchdnn --conv --cfg=bf16bf16bf16 ic4ih6oc8kh3", "the bias is float32 in the line"),
        ("benchdnn --conv --stag=aBx16b ic4ih6oc8kh3", "input (aBx16b): blocked in the line"),
        ("benchdnn --conv --wtag=bacde g2ic4ih6oc8kh3", "groups lie apart"),
        ("benchdnn --conv --attr-fpmath=bf16 ic4ih6oc8kh3", "permits bf16"),
        ("benchdnn --ip mb2ic4ih3oc8", "[4, 3, 3] features are flat"),
        ("benchdnn --eltwise 2x3", "no --alpha"),
        (VERBOSE.replace("exec", "exec:start").replace("pw1,0.05", "p\nw1"), "'w1' below the line"),
        (TESTS.replace("input 2", "input 1\n2"), "'1' and '2' are read as one number"),
        ("benchdnn --deconv ic1iw4oc1ow8kw3sw2pw0", "cuts [1] more off the end of the output"),
        (SCRIPT_OF_ERROR.replace("half", "unsupported"), "is read as bfloat16"),
        (SCRIPT_OF_ERROR[: SCRIPT_OF_ERROR.index("out.b")], "the case is forward only"),
        (SCRIPT_OF_ERROR + ERROR[: ERROR.index("weight:")], "the block below the script is not"),
        (VERBOSE.replace("dst:f32::blocked:abcd", "dst:f32::blocked:acdb"), "is channels last"),
        (API.replace("CROSS_CORRELATION", "CONVOLUTION"), "flipped"),
        (API.replace("DEFAULT_MATH", "TENSOR_OP_MATH"), "permits Tensor Core"),
        (ERROR.replace("HALF", "FLOAT") + "Forward algorithm: 1", "permits TF32"),
    ],
)
def test_what_a_case_leaves_out_is_said(line, note):
    found = read_log(f"\n{line}", 1 << 28)
    ((number, said),) = found.notes
    assert (number, len(found.cases), found.refused) == (2, 1, [])
    assert note in said


@pytest.mark.parametrize(
    ("line", "plain"),
    [
        (f"{CONV} -N 1 -o 1 -L 1 -z default -& 2 -M -1", CONV),
        (f"MIOpenDriver bnorm {SIZES} -m 1 -A 1.0 -B 0. -f 0", f"MIOpenDriver bnorm {SIZES} -m 1"),
        (
            "benchdnn --mode-modifier=P --conv --skip-impl=ref,gemm --ctx-exe=2 --cold-cache=wei"
            " --attr-post-ops= --attr-fpmath=strict:false --canonical=true -v5 ic4ih6oc8kh3",
            "benchdnn --conv ic4ih6oc8kh3",
        ),
        ("perf,cpu,jit,,--conv ic4ih6oc8kh3,0.1,2e-05", "benchdnn --conv ic4ih6oc8kh3"),
        (
            "test_conv2d --batch_size 2 --input_channels 4 --output_channels 8 --filter_dims 3 3"
            " --spatial_dim_elements 6 6 --pads_strides_dilations 0 0 1 1 1 1",
            TESTS,
        ),
        (f"I! CuDNN (v8907) function cudnnCreate() called:\n\n{API}", API),
        (TESTS.replace(" --input", " -v -t 80 -C /tmp/cache --input") + " -i 0", TESTS),
        (VERBOSE.replace("exec", "create:start").removesuffix(",0.05") + "\nAborted", VERBOSE),
        (VERBOSE.replace("exec", "exec:start").removesuffix(",0.05") + f"\n{VERBOSE}", VERBOSE),
        (SCRIPT_OF_ERROR + ERROR, ERROR),
        ((SCRIPT_OF_ERROR + ERROR).replace("\n", " "), ERROR),
        (f"data = torch.randn([2, 3], dtype=torch.half)\nmodel(data)\n{CONV}", CONV),
    ],
)
def test_what_changes_nothing_is_passed_over(line, plain):
    assert read(line) == read(plain) != []


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (API, API.replace("Forward", "BackwardData").replace(" xD", " dxD").replace(" yD", " dyD")),
        (
            API,
            API.replace("Forward", "BackwardFilter").replace(" wD", " dwD").replace(" yD", " dyD"),
        ),
        (ERROR, ERROR + "Pointer addresses: \n    input: 0x10\nBackward filter algorithm: 1"),
        (f"{TESTS} --disable-backward-data --disable-backward-weights", TESTS),
    ],
)
def test_a_backward_call_gives_gradients_and_replaces_the_forward_one(forward, backward):
    (without,), (case,) = read(forward), read(f"{forward}\n{backward}")
    assert (without.grad_output, case.inputs) == (None, without.inputs)
    assert case.grad_output is not None


def test_every_sample_imports_whole():
    for path in LOGS.glob("*.txt"):
        assert read(path.read_text()), path.name


def test_production_layers_are_within_the_size_limit():
    text = (LOGS / "miopen_real_layer_over_limit.txt").read_text()
    found = read_log(f"{text}benchdnn --matmul 16384x16384:16384x16384", MAX_ELEMENTS)
    assert [case.work for case in found.cases] == [48_922_361_856, 30_828_134_400, 1 << 42]


@pytest.mark.parametrize("mode", ["conv", "trans"])
@pytest.mark.parametrize("elements", [1, 200, 1000, 2000])
def test_a_large_layers_reference_is_the_same_in_parts(monkeypatch, mode, elements):
    (case,) = read(f"MIOpenDriver conv -n 5 -c 4 -H 6 -W 7 -k 30 -y 3 -x 2 -p 1 -g 2 -m {mode}")
    whole = evaluate(case, arithmetic_for(case, frozenset(), False))
    whole = {name: whole[name] for name in case.outputs}
    monkeypatch.setattr(conv, "_PATCH_ELEMENTS", elements)
    parts = evaluate(case, arithmetic_for(case, frozenset(), False))
    for name, expected in whole.items():
        np.testing.assert_allclose(parts[name].value, expected.value, atol=1e-12)
        np.testing.assert_allclose(parts[name].radius, expected.radius)


def test_pytorchs_script_gives_the_layer_that_it_runs():
    shapes = [[3, 24, 20, 28], [40, 24, 3, 3], [40]]
    assert [outline(case) for case in read(SCRIPT)] == [
        ("conv2d", "float16", shapes, {"padding": (1, 1)}, True)
    ]
    last = ".to(memory_format=torch.channels_last)"
    text = SCRIPT.replace("True)", f"True){last}").replace("half()", f"half(){last}")
    (case,) = read(text.replace("benchmark", "deterministic"))
    assert [t.layout for t in case.inputs.values()] == [*["channels_last"] * 2, "contiguous"]
    assert case.deterministic


def test_a_script_and_the_block_of_another_problem_are_both_read():
    assert set(read(SCRIPT + ERROR)) == {*read(SCRIPT), *read(ERROR)}


@pytest.mark.parametrize(
    ("line", "size", "padding", "note"),
    [
        ("--conv ic1iw8oc1ow4kw3sw2pw0", 9, (0,), "by [0] before and [1] after"),
        ("--conv ic1iw8oc1ow5kw5sw2pw2", 9, (2,), "by [2] before and [3] after"),
        ("--conv ic1iw8oc1ow8kw3pw2", 10, (0,), "by [2] before and [0] after"),
        ("--conv ic1iw8oc1ow8kw4pw1", 8, "same", ""),
        ("--pool --alg=avg_p ic1iw5ow3kw2sw2pw0", 6, (0,), "by [0] before and [1] after"),
        ("--pool --alg=max ic1iw5ow5kw2pw0", 6, (0,), "by [0] before and [1] after"),
        ("--pool --alg=max ic1iw5ow3kw2sw2pw0", 5, (0,), ""),
    ],
)
def test_uneven_padding_keeps_the_windows_and_is_said(line, size, padding, note):
    found = read_log(f"benchdnn {line}", MAX_ELEMENTS)
    (case,) = found.cases
    assert (case.inputs["input"].shape[-1], case.params["padding"]) == (size, padding)
    assert f"ow{case.outputs['output'].shape[-1]}k" in line
    assert [note in said for _, said in found.notes] == ([True] if note else [])


def test_a_refused_value_in_a_list_leaves_the_others():
    found = read_log("benchdnn --conv --dt=f32,s8,f16 ic4ih6oc8kh3", 1 << 28)
    assert [case.dtype for case in found.cases] == ["float32", "float16"]
    assert "'s8'" in found.refused[0].reasons[0]


def test_a_repeated_line_is_read_once_whatever_its_time(monkeypatch):
    built = []
    make = problems.make_case
    monkeypatch.setattr(problems, "make_case", lambda *given: built.append(1) or make(*given))
    lines = [
        f"{CONV}\n{VERBOSE}{n}\n--conv ic4iw6oc8kw3\n{ERROR}".replace("0x1", f"0x{n}")
        for n in range(50)
    ]
    assert len(read("".join(lines))) == len(built) == 4


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("MIOpenDriver convint8 -n 1", "the subcommand 'convint8'"),
        ("MIOpenDriver conv --pad_mode same", "--pad_mode same has no equivalent"),
        ("MIOpenDriver conv --padding 1", "unknown flag '--padding'"),
        ("MIOpenDriver conv n 2 c 4", "unknown flag 'n'"),
        ("MIOpenDriver -n 2 -c 4", "the subcommand '-n'"),
        ("MIOpenDriver conv -c 4\n--padding 1", "unknown flag '--padding'"),
        ("MIOpenDriver bnorm -m 1 -f 3", "--activ_mode 3 has no equivalent"),
        ("MIOpenDriver bnorm -m 1 --alpha 0.5", "--alpha 0.5 has no equivalent"),
        ("test_conv2d --float --all", "--all has no equivalent"),
        ("test_conv2d --input 2 4 6 6 --weights 8 4 3 3", "no --pads_strides_dilations"),
        (f"{TESTS} --pmode same", "--pmode same has no equivalent"),
        (API.replace("Forward", "BiasActivationForward"), "cudnnConvolutionBiasActivationForward"),
        ("I! CuDNN (v91002 17) function cudnnBackendExecute() called:", "cudnnBackendExecute"),
        (API[: API.index("groupCount")], "cut short"),
        (API + "i!     beta: type=CUDNN_DATA_FLOAT; val=1.000000;", "beta 1.000000 has no"),
        (ERROR[: ERROR.index("weight:")], "cut short"),
        (ERROR.replace("[1, 2, 0]", "[1, 1, 0]"), "the rest gives [2, 8, 6, 5]"),
        (VERBOSE.replace(",,", ",attr-post-ops:eltwise_relu,"), "eltwise_relu has no equivalent"),
        (VERBOSE[:-9], "cut short"),
        (VERBOSE[:20], "cut short"),
        ("MIOpenDriver conv -n", "-n has no value"),
        ("MIOpenDriver conv -n two", "--batchsize is 'two'"),
        ("MIOpenDriver conv -g 2", "2 groups do not divide"),
        ("MIOpenDriver conv -y 40", "does not fit"),
        ("MIOpenDriver conv -n 99999999", "--max-elements"),
        ("MIOpenDriver bnorm -n 4", "per-activation"),
        ("benchdnn --lnorm 2x3x4", "--lnorm has no equivalent"),
        ("benchdnn --bnorm --stag=axb ic4ih2", "--stag=axb has no equivalent"),
        ("benchdnn --conv --stag=acb ic4ih6oc8kh3", "no order of 4 axes"),
        ("benchdnn --conv ic4ih6oc8kh3 --dt=bf16", "no problem descriptor after --dt=bf16"),
        ("benchdnn --conv ic4ih6oc8kh3pw1", "needs iw and kw"),
        ("benchdnn --conv ic4ih6oc8kh3ic5", "has ic twice"),
        ("benchdnn --eltwise --alg=relu --alpha=0.25 2x3", "relu with alpha 0.25"),
        ("benchdnn --matmul --attr-post-ops=sum+relu 2x3:3x4", "'sum+relu' have no equivalent"),
        (f"benchdnn --conv --mb={'1,' * 999}2 --dt={'f32,' * 999}f16 ic4iw6oc8kw3", "than 4096"),
        (
            "benchdnn --conv --attr-post-ops=relu ic1ih4oc1kh1",
            "--attr-post-ops=relu has no equivalent",
        ),
        ("benchdnn --conv --dt=u8:s8:u8 ic1ih4oc1kh1", "one data type"),
        ("benchdnn --conv ic1iw9oc1ow2kw2pw0", "an output of 2 needs a negative padding"),
        ("benchdnn --conv --strides=8x8x1:: ic1iw8oc1ow4kw3sw2pw0", "strides for src have no"),
        ("benchdnn --matmul 16384x16384x2:16384x2x16384", "--max-elements"),
        ("MIOpenDriver conv -n 1 -c 64 -H 2000 -W 2000 -k 64 -y 99 -x 99", "multiply-adds"),
        ("['MIOpenDriver', 'conv', '-n', str(batch)]", "--batchsize is 'str(batch"),
        (f"{TESTS} -x", "-x has no equivalent"),
        (SCRIPT_OF_ERROR.replace("groups=1", "padding_mode='reflect'"), "padding_mode has no"),
        (SCRIPT_OF_ERROR.replace("groups=1", "groups=print(1)"), "has 'print(1)'"),
        (SCRIPT_OF_ERROR.replace("(4, 8", "(3, 8"), "takes 3 channels"),
        (SCRIPT_OF_ERROR[: SCRIPT_OF_ERROR.index("stride")], "cut short"),
        ("benchdnn --bnorm --flags=R ic4ih2", "fuse another op"),
        ("onednn_verbose,v1,primitive,exec,cpu,convolution,jit", "cut short"),
    ],
)
def test_a_line_that_no_case_stands_for_is_named(line, reason):
    found = read_log(f"{CONV}\n\n{line}", 1 << 28)
    (refusal,) = found.refused
    assert (refusal.lines, len(found.cases)) == ([3], 1)
    assert reason in refusal.reasons[0]


def test_a_real_verbose_log_gives_the_calls_that_made_it():
    environment = os.environ | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.run(
        [sys.executable, "-c", LOGS_ITS_KERNELS], env=environment, capture_output=True, text=True
    )
    geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "groups": 2}
    pooling = {"kernel_size": (3, 3), "stride": (2, 2), "padding": (1, 1), "ceil_mode": True}
    found = [outline(case) for case in read(log.stdout)]
    assert ("conv2d", "float32", [[2, 4, 9, 8], [6, 2, 3, 2], [6]], geometry, False) in found
    assert ("conv2d", "float32", [[2, 4, 9, 8], [6, 2, 3, 2]], geometry, True) in found
    assert found[-7:] == [
        (
            "conv_transpose2d",
            "float32",
            [[2, 4, 9, 8], [4, 3, 3, 3]],
            {"stride": (2, 2), "padding": (1, 1), "output_padding": (1, 1)},
            False,
        ),
        ("batch_norm", "float32", [[2, 4, 9, 8], *[[4]] * 4], {}, False),
        ("max_pool2d", "float32", [[2, 4, 9, 8]], pooling, False),
        ("gelu", "float32", [[2, 4, 9, 8]], {}, False),
        ("softmax", "float32", [[2, 4, 9, 8]], {"dim": 2}, False),
        ("mul", "float32", [[2, 4, 9, 8]] * 2, {}, False),
        ("linear", "float32", [[3, 5], [7, 5], [7]], {}, False),
    ]


def test_the_command_writes_what_it_can_and_names_the_rest(tmp_path):
    (tmp_path / "log").write_bytes(
        (f"{CONV} --in_d 5\r\nMIOpenDriver gemm -m 4\r\n" * 3).encode("utf-16")
    )
    done = ulpfuzz("import", "log", "--out", "out", cwd=tmp_path)
    assert [load_case(path) for path in done.out.iterdir()] == read(CONV)
    assert done.status == 2
    note, error = done.stderr.splitlines()
    assert note.startswith("note: log: line 1: without --spatial_dim 3")
    assert error.startswith("error: log: line 2: the subcommand 'gemm'")
    assert error.endswith("(repeated 2 more times, from line 4)")
    assert done.stdout.endswith("1 cases; 3 lines could not be imported\n")
