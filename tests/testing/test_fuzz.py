"""`Kernel.fuzz`: its draws, its shrinking, its messages, and the pytest plug-in."""

import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fused.catalogue import FAMILIES

import ulpfuzz
from ulpfuzz import Kernel, Mismatch, UsageError

DTYPES = ["float32", "float16", "bfloat16"]
BUGS = [(name, bug) for name, family in FAMILIES.items() for bug in family.bugs]
QUICK = {"naive_sigmoid", "tie_picks_twice"}


def kernel_of(name, bug=None, **options):
    family, options = FAMILIES[name], {"dtypes": DTYPES, **FAMILIES[name].options, **options}
    return Kernel(family.kernel(bug), family.reference, family.example(torch.float32), **options)


def ones(*shape):
    return torch.ones(shape)


def doubled(x):
    return x * 2


@pytest.mark.parametrize("cases", [12, pytest.param(600, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_correct_kernel_raises_no_alarm_and_wastes_few_draws(name, cases):
    result = kernel_of(name).fuzz(cases=cases, seed=0)
    assert result.compared + result.unsupported + result.undecided == cases
    assert result.compared >= 0.8 * cases


@pytest.mark.parametrize(
    ("name", "bug"),
    [pytest.param(*own, marks=[pytest.mark.long] * (own[1] not in QUICK)) for own in BUGS],
)
def test_a_planted_bug_is_found(name, bug):
    with pytest.raises(Mismatch):
        kernel_of(name, bug).fuzz(cases=1500, seed=1)


@pytest.mark.parametrize(
    ("name", "bug", "said"),
    [
        ("swiglu", "dropped_tail", "wrong at x_1=258, right at x_1=256"),
        ("layer_norm", "ignores_weight_stride", "(ignored_strides)"),
        ("swiglu", "assumes_contiguous_grad", "(grad_output)"),
        ("masked_softmax", "no_max_subtraction", "(unshifted_exponential)"),
        ("add_rms_norm", "overwrites_residual", "changed its input residual"),
    ],
)
def test_a_mismatch_is_explained_and_its_test_can_be_pasted(name, bug, said):
    mine = kernel_of(name, bug)
    with pytest.raises(Mismatch) as caught:
        mine.fuzz(cases=300, seed=1)
    assert said in str(caught.value)
    source = str(caught.value).partition("\n\n")[2]

    def pasted(kernel):
        exec(source, names := {"torch": torch, "ulpfuzz": ulpfuzz, "mine": kernel})
        next(value for key, value in names.items() if key.startswith("test_"))()

    pasted(kernel_of(name))
    with pytest.raises(Mismatch):
        pasted(mine)


def test_a_large_mismatch_is_saved_beside_its_test(tmp_path, monkeypatch):
    monkeypatch.setattr("ulpfuzz.testing.pasting.MOST_LISTED", 0)

    def kernel(x):
        return x * 3

    with pytest.raises(Mismatch) as caught:
        Kernel(kernel, doubled, (ones(4),)).fuzz(cases=1)
    names = {"torch": torch, "ulpfuzz": ulpfuzz, "kernel": kernel, "doubled": doubled}
    exec(str(caught.value).partition("\n\n")[2], names)
    assert len(list(tmp_path.glob("ulpfuzz-out/mismatches/*.json"))) == 1
    with pytest.raises(Mismatch):
        names["test_kernel_regression"]()


def test_draws_stay_within_the_constraints_and_reach_their_edges():
    seen = []

    def kernel(x, y, scale=1):
        seen.append((*x.shape, len(y), x.dtype, y.dtype, x.is_contiguous(), scale))
        return x * scale + y.sum().to(x.dtype)

    Kernel(
        kernel,
        lambda x, y, scale=1: x * scale + y.sum().to(x.dtype),
        (ones(4, 8).bfloat16(), ones(6)),
        params={"scale": [1, 3]},
        shapes=("L D", "S"),
        dims={"D": [8, 24]},
        where=lambda L, S, scale: L <= S or scale == 3,
        dtypes=["float16", "bfloat16"],
        layouts=["contiguous"],
    ).fuzz(cases=200, seed=0)
    rows, widths, _, dtypes, others, contiguous, scales = map(set, zip(*seen, strict=True))
    assert all(rows <= length or scale == 3 for rows, _, length, *_, scale in seen)
    assert (widths, scales, contiguous) == ({8, 24}, {1, 3}, {True})
    assert (dtypes, others) == ({torch.float16, torch.bfloat16}, {torch.float32})
    assert {1, 65} <= rows
    assert max(rows) > 2000


@pytest.mark.slow
def test_constraints_that_nobody_declared_are_learnt_from_refusals():
    def picky(x):
        assert x.shape[1] % 16 == 0, "needs a multiple of 16"
        assert x.is_contiguous(), "needs contiguous input"
        return x * 2

    result = Kernel(picky, doubled, (ones(4, 32),)).fuzz(cases=400, seed=0)
    assert 0 < result.unsupported < 0.2 * 400
    assert sum(result.refusals.values()) == result.unsupported
    assert "AssertionError: needs contiguous input" in result.refusals


def test_unnamed_sizes_that_only_change_together_do():
    widths = set()

    def gated(x, weight):
        widths.add(len(weight))
        return x.chunk(2, -1)[0] * weight

    Kernel(gated, gated, (ones(3, 16), ones(8))).fuzz(cases=40, seed=0)
    assert len(widths) > 8


def test_masks_indices_and_probabilities_keep_their_kind():
    seen = Counter()

    def reference(x, target, mask, teacher, ignore_index=-100):
        logs = (x + mask).log_softmax(-1)
        return F.cross_entropy(x, target, ignore_index=ignore_index), logs.exp() * teacher

    def kernel(x, target, mask, teacher):
        assert ((target == -100) | ((target >= 0) & (target < x.shape[1]))).all()
        assert set(mask.unique().tolist()) <= {0, -torch.inf}
        assert (mask == 0).any(-1).all()
        assert torch.allclose(teacher.sum(-1), torch.tensor(1.0), atol=1e-3)
        seen.update(ignored=bool((target == -100).any()), closed=bool(mask.isinf().any()))
        return reference(x, target, mask, teacher)

    x = torch.arange(24.0).view(3, 8) % 5
    example = x, torch.tensor([7, 0, 2]), ones(3, 8).tril().log(), x.softmax(-1)
    assert Kernel(kernel, reference, example).fuzz(cases=60, seed=0).unsupported == 0
    assert min(seen["ignored"], seen["closed"]) > 5


def test_a_layout_that_the_reference_refuses_is_no_finding():
    def flat(x):
        return x.view(-1) * 2

    assert Kernel(flat, flat, (ones(3, 4),)).fuzz(cases=60, seed=0).unsupported > 0


def refusing(x):
    raise NotImplementedError("not yet")


@pytest.mark.parametrize(
    ("kernel", "reference", "options", "message"),
    [
        (refusing, doubled, {}, "the kernel refused 9: NotImplementedError: not yet"),
        (doubled, refusing, {}, "on the example, the reference raised"),
        (lambda x: (x, x), doubled, {}, "gives 2 outputs"),
        (doubled, doubled, {"shapes": ["M N"], "where": lambda M: M < 0}, "satisfies"),
        (
            doubled,
            doubled,
            {"shapes": ["M N"], "where": lambda K: K},
            "unknown size or parameter 'K'",
        ),
        (doubled, doubled, {"shapes": ["M N"], "dims": {"N": []}}, "dims: N"),
        (doubled, doubled, {"shapes": ["M N"], "dims": {"n": [2]}}, "unknown size 'n'"),
        (doubled, doubled, {"shapes": ["N N"]}, r"does not fit x, which is \[3, 4\]"),
        (doubled, doubled, {"shapes": ["M N", "N"]}, "expected one for each of x"),
        (doubled, doubled, {"dtypes": ["half"]}, "unknown dtype 'half'"),
        (doubled, doubled, {"layouts": "sliced"}, "expected a list"),
        (doubled, doubled, {"mutates": ["y"]}, "did you mean 'x'"),
        (doubled, doubled, {"params": {"eps": 1e-6}}, "params: eps"),
        (doubled, doubled, {"undecided": 50}, "undecided: found 50; expected a share"),
        (doubled, doubled, {"refuses": "too long"}, "refuses: found 'too long'; expected a list"),
        (doubled, doubled, {"names": ["gamma"]}, "names: found"),
    ],
)
def test_bad_input_says_which(kernel, reference, options, message):
    with pytest.raises(UsageError, match=message):
        Kernel(kernel, reference, (ones(3, 4),), **options).fuzz(cases=9, seed=0)


def test_choices_that_look_alike_are_each_tried():
    params = {"act": [lambda t: t.relu(), lambda t: t.tanh()]}
    for ignored in (torch.tanh, torch.relu):
        mine = Kernel(
            lambda x, act, own=ignored: own(x), lambda x, act: act(x), (ones(4),), params=params
        )
        with pytest.raises(Mismatch):
            mine.fuzz(cases=30, seed=1)


def in_blocks_of_64(x):
    given = x.contiguous().numpy()
    out = np.empty_like(given)
    for i in range(0, given.shape[1], 64):
        out[:, i : i + 64] = given[:, i : i + 64] * np.full(64, 2, given.dtype)
    return torch.from_numpy(out)


def test_only_a_kernels_own_raise_or_a_declared_message_is_a_refusal():
    def fuzzed(kernel, **options):
        return Kernel(kernel, doubled, (ones(4, 128),), **options).fuzz(cases=30, seed=1)

    def through_pytorch(x):
        torch._assert(x.shape[1] > 8, "too short")
        return x * 2

    def wrapping(x):
        try:
            return in_blocks_of_64(x)
        except ValueError as error:
            raise RuntimeError("launch failed") from error

    for kernel in (in_blocks_of_64, through_pytorch):
        with pytest.raises(Mismatch, match=r"^(Value|Assertion)Error"):
            fuzzed(kernel)
    assert fuzzed(wrapping, refuses=["could not (be )?broadcast"]).unsupported > 0


def test_a_search_must_compare_more_than_its_example_and_each_choice():
    x = ones(4, 8)

    def picky(y):
        assert y.equal(x)
        return y * 2

    def only_doubles(x, scale):
        assert scale == 2
        assert x.dtype == torch.float32
        return x * 2

    with pytest.raises(UsageError, match=r"^nothing but the example was compared"):
        Kernel(picky, doubled, (x,)).fuzz(cases=20, seed=1)
    for options, never in (
        ({"params": {"scale": [2, 3]}}, "with scale=3"),
        ({"params": {"scale": [2]}, "dtypes": ["float32", "float16"]}, "in float16"),
    ):
        with pytest.raises(UsageError, match=f"^nothing was compared {never}"):
            Kernel(only_doubles, lambda x, scale: x * scale, (x,), **options).fuzz(cases=20, seed=1)


@pytest.mark.parametrize("fullgraph", [True, False])
def test_a_compiled_kernel_is_compiled_for_every_shape(fullgraph):
    calls = []

    def backend(graph, example):
        return lambda *tensors: calls.append(1) or graph(*tensors)

    compiled = torch.compile(
        lambda x: x.tanh(), backend=backend, fullgraph=fullgraph, dynamic=False
    )
    result = Kernel(compiled, torch.tanh, (ones(4, 8),)).fuzz(cases=14, seed=1)
    assert len(calls) >= result.compared == 14
    calls.clear()
    compiled(ones(9, 9, 9))
    assert calls


@pytest.mark.slow
def test_the_plug_in_searches_only_when_asked_and_imports_nothing_otherwise(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import sys\n\ndef test_cheap():\n    assert not {'numpy', 'torch'} & set(sys.modules)\n"
    )
    (tmp_path / "test_b.py").write_text(
        "import torch, ulpfuzz\n\ndef test_kernel():\n"
        "    ulpfuzz.assert_matches(lambda x: -x + (len(x) != 4), torch.neg, torch.ones(4))\n"
    )

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("test_a.py").returncode == 0
    printed = run("test_b.py", "--ulpfuzz=20s", "--ulpfuzz-seed", "7").stdout
    assert "ulpfuzz.Mismatch" in printed
    assert re.search(
        r"test_b.py::test_kernel: kernel: \d+ compared, 0 refused, 0 undecided, seed 7", printed
    )
    assert "expected a time such as" in run("test_a.py", "--ulpfuzz=soon").stderr
