"""References of several layers or steps, which the sampled judge takes over from the radius."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from deep.modules import RIGHT, TORCH, WRONG, built
from torch import nn

import ulpfuzz
from ulpfuzz import Kernel, Mismatch, UsageError, assert_matches, load_case, save_case

pytestmark = [
    pytest.mark.usefixtures("no_cause"),
    pytest.mark.filterwarnings("ignore:.*in eager PyTorch"),
]


def rnn(xs, w):
    state, states = torch.zeros(len(w)), []
    for x in xs:
        state = torch.tanh(x + w @ state)
        states.append(state)
    return torch.stack(states)


def in_chunks(xs, w):
    return torch.cat([rnn(chunk, w) for chunk in xs.split(32)])


def mlp(x, a, b, c):
    return ((x @ a).relu() @ b).relu() @ c


def attention(x, a, b, c):
    return ((x @ a) @ (x @ b).mT / 8).softmax(-1) @ (x @ c)


def layers(width, dtype=torch.bfloat16):
    weights = (torch.randn(width, width) / width**0.5 for _ in range(3))
    return [own.to(dtype) for own in (torch.randn(32, width), *weights)]


def test_a_state_that_is_lost_between_chunks():
    said = r"rows 32 to \d+\nworst at \[32, \d+\]: got \S+, expected \S+, budget ±\S+e-0[56]"
    with pytest.raises(Mismatch, match=said):
        assert_matches(in_chunks, rnn, torch.randn(64, 64), torch.randn(64, 64) / 8)


def test_a_last_row_of_zeros():
    def kernel(*tensors):
        return F.pad(mlp(*tensors)[:-1], (0, 0, 0, 1))

    with pytest.raises(Mismatch, match="all in row 31"):
        assert_matches(kernel, mlp, *layers(768))


def test_a_missing_backward_pass():
    x, *weights = layers(64)
    with pytest.raises(Mismatch, match=r"^grad_x"):
        assert_matches(lambda *a: attention(*a).detach(), attention, x.requires_grad_(), *weights)


def test_a_sharp_output_does_not_make_up_for_one_of_nan():
    def reference(x, *weights):
        return F.rms_norm(mlp(x, *weights), (256,)), x * 2

    with pytest.raises(Mismatch, match=r"^output: 8,192 of 8,192"):
        assert_matches(lambda x, *_: (x * torch.nan, x * 2), reference, *layers(256))


def test_a_fill_of_the_lowest_number_does_not_set_the_scale():
    banned = torch.arange(256) % 3 > 0

    def reference(*tensors):
        return mlp(*tensors) + banned * -1e9

    with pytest.raises(Mismatch):
        assert_matches(
            lambda *a: mlp(*a) * 1.01 + banned * -1e9, reference, *layers(256, torch.float)
        )


def test_a_choice_at_the_end_of_a_deep_reference_is_not_free():
    tensors = layers(256)
    assert_matches(
        lambda *a: mlp(*(t.float() for t in a)).argmax(-1), lambda *a: mlp(*a).argmax(-1), *tensors
    )
    with pytest.raises(Mismatch):
        assert_matches(
            lambda *a: mlp(*a).topk(4).indices[:, 3], lambda *a: mlp(*a).argmax(-1), *tensors
        )


def test_a_gain_that_no_single_element_shows():
    with pytest.raises(
        Mismatch, match=r"^output: over [\d,]+ elements, the results are 1\.\d+% too large"
    ):
        assert_matches(lambda *a: (mlp(*a).float() * 1.015).bfloat16(), mlp, *layers(256))


@pytest.mark.parametrize("seed", range(4))
def test_gradients_through_relu_raise_no_alarm(seed):
    torch.manual_seed(seed)
    relus = nn.Sequential(*(m for _ in range(3) for m in (nn.ReLU(), nn.Linear(256, 256))))[1:]
    assert_matches(relus, relus, torch.randn(16, 256))


def test_any_subgradient_is_right_deep_inside_too():
    x, *weights = layers(256, torch.float32)
    x[::4] = 0

    def kernel(x, a, b, c):
        return ((x @ a).clamp(min=0) @ b).clamp(min=0) @ c  # Its slope at 0 is 1, and ReLU's is 0.

    assert_matches(kernel, mlp, x.requires_grad_(), *weights)


def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(128, 2, 512, dropout=0)
    x = torch.randn(64, 2, 128, requires_grad=True)
    assert_matches(layer, layer, x)
    with pytest.raises(Mismatch):
        assert_matches(lambda x: layer(x) * 1.01, lambda x: layer(x), x)


SOME = {"perceptron with ReLU": [], "convolutions with batch norm": [pytest.mark.slow]}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=SOME.get(name, [pytest.mark.long])) for name in TORCH]
)
def test_a_module_passes_against_its_twins_and_fails_when_it_is_spoilt(name, dtype):
    module, x = built(*TORCH[name], dtype)
    for make in RIGHT.values():
        assert_matches(make(module), module, x)
    for make in WRONG.values():
        with pytest.raises(Mismatch):
            assert_matches(make(module), module, x)


class Reversed(torch.autograd.Function):
    """It dispatches only a view, so no trace would see its backward pass."""

    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, grad: -grad)


LSTM = nn.LSTM(32, 16).requires_grad_(False)
UNTRACED = {
    "bfloat16 linear and ReLU": lambda x, w: F.linear(x.bfloat16(), w.bfloat16()).relu(),
    "complex rotary embedding": lambda x, w: torch.view_as_real(
        torch.view_as_complex(x.view(8, 16, 2)) * torch.polar(torch.ones(16), w[:, 0])
    ),
    "a complex result": lambda x, w: torch.fft.rfft(x) * w[0, 0],
    "convolution by FFT": lambda x, w: torch.fft.irfft(
        torch.fft.rfft(x, 64) * torch.fft.rfft(w[0], 64)
    ),
    "a linear solve": lambda x, w: torch.linalg.solve(w @ w.T + torch.eye(16), x[:, :16].T),
    "eigenvectors": lambda x, w: torch.linalg.eigh(x @ x.T + w[:8, :8].diag().diag())[1],
    "a special function": lambda x, w: torch.special.i0e(x) + torch.digamma(w[:8]),
    "unfold": lambda x, w: F.unfold(x.view(1, 2, 8, 16), 3),
    "bilinear resizing": lambda x, w: F.interpolate(
        x[:4, :4][None, None], scale_factor=0.6, mode="bilinear"
    ),
    "nn.LSTM": lambda x, w: LSTM(x)[0],
    "its own backward pass": lambda x, w: Reversed.apply(x) * w[:8],
    "the bits of a float": lambda x, w: (x.detach().view(torch.int32) >> 23) * w[:8],
}


@pytest.mark.parametrize("name", UNTRACED)
def test_what_the_trace_refuses_is_sampled(name):
    function = UNTRACED[name]
    tensors = torch.randn(8, 32, requires_grad=True), torch.randn(16, 32, requires_grad=True)
    assert_matches(function, function, *tensors)
    with pytest.raises(Mismatch, match=r"^output"):
        assert_matches(lambda *a: function(*a) * 1.1, function, *tensors)


def test_a_references_own_backward_pass_is_the_right_one():
    with pytest.raises(Mismatch, match=r"^grad_input"):
        assert_matches(torch.clone, Reversed.apply, torch.randn(9, requires_grad=True))


def test_a_complex_argument_has_a_gradient_and_a_test_to_paste():
    def rotated(x, turns):
        return torch.view_as_real(torch.view_as_complex(x.contiguous()) * turns)

    def backwards(x, turns):
        return rotated(x, turns.conj())

    example = torch.randn(4, 6, 2), torch.randn(6, dtype=torch.complex64, requires_grad=True)
    assert Kernel(rotated, rotated, example, layouts=[]).fuzz(cases=6, seed=0).compared > 1
    with pytest.raises(Mismatch) as caught:
        Kernel(backwards, rotated, example, shapes=("B N 2", "N"), layouts=[]).fuzz(cases=2, seed=0)
    with pytest.raises(Mismatch):
        pasted(caught.value, backwards=backwards, rotated=rotated)


def pasted(mismatch, **names):
    exec(str(mismatch).partition("\n\n")[2], names := names | {"torch": torch, "ulpfuzz": ulpfuzz})
    next(value for key, value in names.items() if key.startswith("test_"))()


@pytest.mark.slow
def test_a_deep_fault_is_searched_for_shrunk_and_saved(tmp_path):
    def kernel(xs, w):
        return torch.cat([rnn(chunk, w) for chunk in xs.split(16)]) * Reversed.apply(w[0])

    def reference(xs, w):
        return rnn(xs, w) * Reversed.apply(w[0])

    example = torch.randn(4, 8), (torch.randn(8, 8) / 4).requires_grad_()
    mine = Kernel(
        kernel, reference, example, shapes=("T H", "H H"), dims={"T": range(1, 25), "H": [8]}
    )
    with pytest.raises(Mismatch, match="wrong at T=17, right at T=16") as caught:
        mine.fuzz(cases=40, seed=0)
    with pytest.raises(Mismatch):
        pasted(caught.value, mine=mine)
    save_case(caught.value.case, tmp_path / "case.json")
    assert load_case(tmp_path / "case.json") == caught.value.case


def logistic(x):
    states = [x]
    for _ in range(59):
        states.append(4 * states[-1] * (1 - states[-1]))
    return torch.stack(states)


def test_what_could_not_be_judged_is_named_with_its_share_and_its_step():
    x = torch.rand(16)
    said = r"^[567]\d% of output could not.* at step \d+ of \d+, \w+ at test_deep.py:\d+"
    with pytest.raises(UsageError, match=said):
        assert_matches(logistic, logistic, x)
    with pytest.raises(UsageError, match="could not be judged"):
        Kernel(logistic, logistic, (x,), undecided=0.25).assert_matches(x)
    Kernel(logistic, logistic, (x,), undecided=0.9).assert_matches(x)
    with pytest.raises(Mismatch):
        Kernel(lambda x: logistic(x) * 1.01, logistic, (x,), undecided=0.9).assert_matches(x)


def test_eager_pytorch_excuses_nothing_where_it_is_itself_lost():
    with pytest.raises(UsageError, match="of output could not be judged"):
        assert_matches(logistic, logistic, torch.rand(16).bfloat16())


def test_an_output_that_is_only_rounding_is_no_pass_beside_a_sharp_one():
    def reference(x):
        return x * 2, (x + 1e9) - 1e9

    with pytest.raises(UsageError, match=r"^100% of output_2 could not be judged"):
        assert_matches(lambda x: (x * 2, x * 5), reference, torch.randn(80))


def test_a_search_that_judges_nothing_says_why():
    with pytest.raises(UsageError, match=r"nothing was compared.*\nIn the first, .* of output"):
        Kernel(logistic, logistic, (torch.rand(16),)).fuzz(cases=1, seed=0)


@pytest.mark.parametrize("activation", [torch.abs, partial(torch.clamp, min=-0.5, max=0.5)])
def test_the_typical_error_has_both_sides_of_a_kink(activation, monkeypatch):
    monkeypatch.setattr("ulpfuzz.oracle.eager.as_atypical", lambda *_: False)
    monkeypatch.setattr("ulpfuzz.checking.confirms", lambda *_: True)

    def network(x, a, b, c):
        return activation(activation(x @ a) @ b) @ c

    for _ in range(3):
        assert_matches(network, network, *(own.requires_grad_() for own in layers(128)))


@pytest.mark.parametrize("packed", [False, True])
def test_the_last_states_of_an_lstm_keep_their_shape_where_no_library_runs_it(packed):
    lstm = torch.nn.LSTM(4, 3, 2).double()

    def states(x):
        given = torch.nn.utils.rnn.pack_padded_sequence(x, [5, 4]) if packed else x
        return lstm(given)[1]

    ulpfuzz.assert_matches(states, states, torch.randn(5, 2, 4, dtype=torch.float64))
