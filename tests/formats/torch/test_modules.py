"""Whole modules: what streams as it is written, and what is refused at its line."""

import logging
import math
import re
import runpy

import numpy as np
import pytest
from helpers.manual import ROOT, code_of
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import audio

torch = pytest.importorskip("torch")
from helpers.torch_support import Function, assert_streams_like, noise, outputs_of  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def before_a_gru(function):
    """A module of [1, time, 4]."""
    return Function(lambda gru, x: gru(function(x))[0], nn.GRU(4, 3, batch_first=True))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.mask, self.drop = nn.GRU(9, 8, batch_first=True), nn.Linear(8, 9), nn.Dropout()

    def forward(self, wave, strength):
        window = torch.hann_window(16)
        spectrum = torch.stft(wave, 16, 4, window=window, return_complex=True)
        hidden, _ = self.gru(spectrum.abs().log1p().transpose(1, 2))
        mask = self.mask(self.drop(hidden)).sigmoid().transpose(1, 2)
        clean = spectrum * (1 - strength * mask)
        return torch.istft(clean, 16, 4, window=window, length=wave.shape[-1])


def test_a_denoiser_with_a_knob_streams():
    module = Denoiser()
    program = pulsejit.from_torch(module, (noise(1, 64), torch.tensor([0.7])), time_axis=1)
    assert module.drop.training
    assert [(port.name, port.axis) for port in program.inputs] == [("input", 1), ("input1", None)]
    for length in (40, 101, 203):
        assert_streams_like(module, program, noise(1, length), torch.tensor([0.3]))


def padded_if_needed(x):
    length = x.size(1)
    if length % 4 != 0:
        x = F.pad(x, (0, 0, 0, 4 - length % 4))
    return x.view(1, -1, 4, 4).flip(2).flatten(1, 2)[:, :length]


def padded_and_cropped_if_needed(x):
    extra = -x.shape[1] % 3
    y = F.pad(x, (0, 0, 0, extra)).unflatten(1, (-1, 3)).flip(2).flatten(1, 2)
    return y[:, :-extra] if extra > 0 else y


def halved_twice(x):
    for _ in range(2):
        if x.shape[1] % 2:
            x = F.pad(x, (0, 0, 0, 1))
        x = x[:, ::2] - x[:, 1::2]
    return x


def padded_by_builtins(x):
    frames = max(int(np.ceil(float(len(x[0])) / 4)), 1)
    y = (
        torch.cat([x, x.new_zeros(1, frames * 4 - x.shape[1], 4)], 1)
        .reshape(1, frames, 4, 4)
        .flip(2)
        .flatten(1, 2)
    )
    return y[:, : min(x.shape[1], y.shape[1])]


def padded_by_tensors(x):
    length = torch.ceil(torch.tensor(x.shape[1]) / torch.tensor(5)).long() * 5
    return F.avg_pool1d(F.pad(x.mT, (0, length - x.shape[1])), 5).mT


def with_assertions_and_messages(x):
    assert x.shape[1] < 10**6 and not x.isnan().any()
    assert math.isfinite(x.sum().item())
    if abs(float(x.min())) * 2 == 77:
        raise ValueError("a level that is not allowed")
    if x.max() > 1:
        print(f"a peak of {x.max().item():.1f} in {x.shape[1]} frames")
    return x


def with_a_log_in_every_layer(x):
    for layer in range(6):
        x = x.tanh()
        message = f"layer {layer} has a peak of {x.max().item():.1f}"
        logging.getLogger(__name__).debug(message)
    return x


def emphasised_in_place(x):
    x = x.clone()
    x[:, 1:] -= 0.9 * x[:, :-1].clone()
    return x


def counted_in_numpy(x):
    counts = torch.from_numpy(np.arange(1, x.size(1) + 1)).type(x.type())
    return torch.autograd.Variable(x.cumsum(1)) / counts.view(1, -1, 1)


def unfolded_over_all_of_time(x):
    return F.unfold(F.pad(x.mT[None], (0, 0, 1, 1)), (3, x.shape[1])).view(1, 3, -1, 4).sum(1)


@torch.jit.script
def snake(x):
    return x + torch.sin(x.reshape(x.shape[1], -1)) ** 2


STREAMING = [
    padded_if_needed, padded_and_cropped_if_needed, halved_twice, padded_by_builtins, padded_by_tensors,
    with_assertions_and_messages, with_a_log_in_every_layer, emphasised_in_place, counted_in_numpy,
    unfolded_over_all_of_time, snake,
]  # fmt: skip


@pytest.mark.parametrize("function", STREAMING, ids=lambda function: getattr(function, "__name__", "script"))
def test_code_with_no_thought_for_export_streams(function):
    module = before_a_gru(function)
    program = pulsejit.from_torch(module, noise(1, 24, 4))
    for length in (13, 14, 15, 36):
        assert_streams_like(module, program, noise(1, length, 4))
    assert "int" not in globals()


def test_a_crop_follows_the_length():
    module = before_a_gru(lambda x: x[:, : math.ceil(2 * x.shape[1] / 3)])
    graph, signal = pulsejit.load_torch(module, noise(1, 90, 4)), noise(1, 400, 4)
    assert_law(graph.run(signal), outputs_of(module, signal))
    with pytest.raises(pulsejit.StreamError, match=r"test_modules.py:\d+"):
        pulsejit.compile(graph)


def test_the_phase_of_silence_is_zero():
    module = before_a_gru(lambda x: torch.atan2(x, x.flip(2)))
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 9, 4)), torch.zeros(1, 5, 4))


def test_a_table_that_is_made_anew_for_long_signals_streams():
    table = torch.arange(50.0).sin()[:, None]
    module = before_a_gru(
        lambda x: x + (table[: len(x[0])] if len(x[0]) <= 50 else torch.arange(len(x[0])).sin()[:, None])
    )
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 20, 4)), noise(1, 70, 4))


def test_a_table_limits_the_length():
    table = noise(50, 4)
    program = pulsejit.from_torch(module := before_a_gru(lambda x: x + table[: x.shape[1]]), noise(1, 20, 4))
    assert_streams_like(module, program, noise(1, 50, 4))
    with pytest.raises(pulsejit.Error):
        streamed(program, [noise(1, 51, 4).numpy()])


def test_a_signal_that_the_module_pads_to_its_first_frame_is_refused():
    def framed(x):
        return (F.pad(x, (0, 0, 0, 6 - x.shape[1])) if x.shape[1] < 6 else x).unfold(1, 6, 2).sum(-1)

    program = pulsejit.from_torch(module := before_a_gru(framed), noise(1, 20, 4))
    assert_streams_like(module, program, noise(1, 6, 4))
    with pytest.raises(pulsejit.Error, match="in another way"):
        streamed(program, [noise(1, 5, 4).numpy()])


def changed_through_a_view(x):
    x.unfold(1, 1, 2).mul_(2)
    return x + 1


REFUSED = {
    "data": (lambda x: x * 2 if x.abs().max() > 100 else x, "torch.where"),
    "two tests of data": (lambda x: x * 2 if x.max() > 100 and x.min() < -100 else x, "torch.where"),
    "a number from data": (lambda x: x / x.abs().max().item(), "reads the signal's data"),
    "a far threshold": (lambda x: x * 2 if x.abs().max().item() > 1000 else x, "reads the signal's data"),
    "a low threshold": (lambda x: x * 2 if math.log(x.std().item()) < -30 else x, "reads the signal's data"),
    "an equality": (lambda x: x * 2 if x.abs().max().item() == 0.25 else x, "reads the signal's data"),
    "a narrow band": (lambda x: x * 2 if 70 < float(x.max()) * 2 < 71 else x, "reads the signal's data"),
    "a band out of sight": (lambda x: x * 2 if 7 < math.sqrt(x.max()) < 8 else x, "reads the signal's data"),
    "a whole number": (lambda x: x * 2 if int(x.max()) == 77 else x, "reads the signal's data"),
    "a list": (lambda x: x * 2 if 0.25 in x[0, 0].tolist() else x, "reads the signal's data"),
    "two tests at once": (lambda x: x * 2 if all([x.max() > 99, x.min() > 99][::-1]) else x, "torch.where"),
    "a later turn": (
        lambda x: x * 2 if [bool(x.max() > n) for n in (98, 99)] == [1, 1] else x,
        "torch.where",
    ),
    "a frozen threshold": (lambda x: x * 2 if math.sqrt(x.shape[1]) > 100 else x, "becomes a plain number"),
    "longer": (lambda x: x * 2 if x.shape[1] > 100000 else x, "tests the signal's length"),
    "shorter": (lambda x: x * 2 if x.shape[1] > 5 else x, "tests the signal's length"),
    "one length": (lambda x: x * 2 if x.shape[1] == 777 else x, "tests the signal's length"),
    "some lengths": (lambda x: x * 2 if x.shape[1] % 50 == 0 else x, "tests the signal's length"),
    "a test of a tensor": (
        lambda x: x * 2 if (torch.arange(x.shape[1]) > 300).any() else x,
        "signal's length",
    ),
    "a frozen length": (lambda x: x / math.sqrt(x.shape[1]), "becomes a plain number"),
    "numpy": (lambda x: torch.from_numpy(np.tanh(x.numpy())), "NumPy"),
    "no rule": (lambda x: torch.lgamma(x), "no rule for lgamma"),
    "a selection": (lambda x: x + x[x > 0].sum(), "depends on the data"),
    "dropout": (lambda x: F.dropout(x), "training=self.training"),
    "a view": (changed_through_a_view, "changed in place"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_graph_cannot_hold_is_refused_at_its_line(name):
    function, reason = REFUSED[name]
    with pytest.raises(pulsejit.ModelError, match=reason) as caught:
        pulsejit.load_torch(before_a_gru(function), noise(1, 24, 4))
    line = function.__code__.co_firstlineno + 2 * (function is changed_through_a_view)
    assert re.search(rf'test_modules.py", line {line}\b', str(caught.value))
    assert len(str(caught.value).splitlines()) < 8


def test_what_bypasses_the_trace_is_caught_by_the_check():
    hidden = torch.jit.trace(torch.nn.Tanh(), noise(1, 24, 4))
    with pytest.raises(pulsejit.ModelError, match="The fault is in the trace"):
        pulsejit.load_torch(Function(lambda x: x[:, :1] + hidden(x).mean()), noise(1, 24, 4))


def test_phases_that_rounding_decides_are_no_fault_and_hide_none():
    def phases(x):
        return torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=True).angle()

    wave, module = noise(1, 8001), Function(phases)
    (actual,), (expected,) = pulsejit.load_torch(module, noise(1, 8000)).run(wave), outputs_of(module, wave)
    assert_law([np.cos(actual[..., 1:-1])], [np.cos(expected[..., 1:-1])])
    with pytest.raises(pulsejit.ModelError, match="tests the signal's length"):
        pulsejit.load_torch(Function(lambda x: phases(x) + (x.shape[1] > 9000)), noise(1, 8000))


def test_a_tie_between_codes_is_no_fault():
    """The two roots are equal but for the last digit, which PyTorch and the graph round differently."""
    module = Function(lambda x: (x.exp().rsqrt() > (-x / 2).exp()) * 1.0 + x.expm1().gt(x.exp() - 1) + x)
    signal = noise(200)
    (actual,) = pulsejit.load_torch(module, signal).run(signal)
    assert set(np.round(actual - signal.numpy())) <= {0, 1, 2}


def test_an_unsupported_op_that_no_output_needs_is_harmless():
    module = Function(lambda x: [torch.lgamma(x) * 2, x + 1][1])
    assert_law(pulsejit.load_torch(module, noise(8)).run(noise(5)), [noise(5) + 1])


def test_noise_is_checked_as_the_graph_draws_it():
    graph = pulsejit.load_torch(Function(lambda x: x + 3 * torch.randn_like(x)), noise(40))
    assert graph.run(np.zeros(4000))[0].std() == pytest.approx(3, 0.1)


def test_numbers_from_a_seeded_generator_stay_as_they_are():
    module = Function(lambda x: x @ noise(4, 4))
    assert_law(pulsejit.load_torch(module, noise(9, 4)).run(noise(5, 4)), outputs_of(module, noise(5, 4)))


def test_a_refusal_says_when_the_time_axis_was_a_guess():
    module, codes = Function(lambda codes: sum(list(codes)[::-1])), noise(8, 5)
    with pytest.raises(pulsejit.ModelError, match=r"Time was taken to be axis 0 of \(8, 5\)"):
        pulsejit.load_torch(module, codes)
    assert ports(pulsejit.load_torch(module, codes, time_axis=1))["output"] == "f32[T]"


def test_the_module_is_left_as_it_was():
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.positions, self.seen, self.gain = None, [], nn.Parameter(torch.tensor(5.0))

        def forward(self, x):
            self.calls += 1
            self.gain.data.clamp_(max=1)
            self.seen.append(x)
            if self.positions is None or len(self.positions) != len(x):
                self.positions = torch.arange(len(x))
            return x.mul_(self.calls * self.gain) + self.positions

    module, example, random = Caching(), torch.ones(9), torch.get_rng_state()
    graph = pulsejit.load_torch(module, example)
    assert (module.calls, module.positions, module.seen, module.training) == (0, None, [], True)
    assert module.gain == 5 and (example == 1).all() and torch.equal(random, torch.get_rng_state())
    assert graph.run(np.ones(3))[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", ["layer", "cell"])
def test_a_module_that_takes_and_returns_its_state_streams(kind):
    layer, cell, signal = nn.LSTM(4, 3, batch_first=True), nn.LSTMCell(4, 3), noise(1, 11, 4)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in layer.state_dict().items()})
    if kind == "layer":
        program = pulsejit.from_torch(layer, (noise(1, 8, 4), (torch.zeros(1, 1, 3), torch.zeros(1, 1, 3))))
        (actual,) = streamed(program, [signal.numpy()])
    else:
        step = Function(lambda cell, x, h, c: ((state := cell(x, (h, c)))[0] * 1, *state), cell)
        stream = pulsejit.from_torch(step, (noise(1, 4), torch.zeros(1, 3), torch.zeros(1, 3))).stream()
        actual = np.stack([stream.step(frame)[0].copy() for frame in signal.unbind(1)], 1)
    assert_law([actual], [layer(signal)[0].detach()])


class Attending(nn.Module):
    """To the last `reach` frames. `step` reads only as much of its cache as has been filled."""

    def __init__(self, reach):
        super().__init__()
        self.reach, self.keys = reach, nn.Linear(4, 4)

    def forward(self, x):
        distance = torch.arange(len(x))[:, None] - torch.arange(len(x))
        return F.scaled_dot_product_attention(
            x, self.keys(x), self.keys(x), (distance >= 0) & (distance <= self.reach)
        )

    def step(self, frame, cache, count):
        filled = min(self.reach, int(count[0]))
        keys = torch.cat([cache[len(cache) - filled :], self.keys(frame)])
        return (frame @ keys.T / 2).softmax(-1) @ keys, torch.cat([cache[1:], keys[-1:]]), count + 1


def test_a_method_whose_cache_fills_by_a_counter_streams():
    module, signal = Attending(5), noise(9, 4)
    stream = pulsejit.from_torch(
        module.step, (noise(1, 4), torch.zeros(5, 4), torch.zeros(1).long()), time_axis=[None] * 3
    ).stream()
    actual = np.concatenate([stream.step(frame[None])[0].copy() for frame in signal])
    assert_law([actual], outputs_of(module, signal))


@pytest.mark.parametrize(
    "use", [lambda x, n: x * n, lambda x, n: x * 2 if n == 77 else x, lambda x, n: x.roll(n % 4, 1)]
)
def test_other_uses_of_a_counter_are_refused(use):
    module = Function(lambda x, count: (use(x, count.item()), count + 1))
    with pytest.raises(pulsejit.ModelError, match=r"(?s)Python reads.*test_modules.py"):
        pulsejit.load_torch(module, (noise(1, 4), torch.tensor(0)), time_axis=[None, None])


def test_a_graph_can_be_wrapped_and_chained():
    masker = Function(lambda linear, x: linear(x).sigmoid(), nn.Linear(9, 9))
    gain = pulsejit.load_torch(Function(lambda x: x * 2), noise(1, 30))
    graph = audio.chain(audio.spectral(pulsejit.load_torch(masker, noise(1, 20, 9)), 16, 4), gain)
    wave, window = noise(1, 77), torch.hann_window(16)
    spectrum = torch.stft(wave, 16, 4, window=window, return_complex=True)
    expected = 2 * torch.istft(spectrum * masker(spectrum.abs().mT).mT, 16, 4, window=window, length=77)
    assert_law(graph.run(wave), [expected.detach()])


def ports(graph):
    return {name: str(wire.fact) for name, wire in (graph.inputs | graph.outputs).items()}


def test_inputs_of_different_rates_share_the_symbol():
    module, examples = Function(lambda audio, level: audio.reshape(-1, 4) * level), (noise(24), noise(6, 1))
    graph = pulsejit.load_torch(
        module, examples, time_axis=0, input_names=["audio", "level"], output_names=["y"]
    )
    assert ports(graph) == {"audio": "f32[4*T]", "level": "f32[T,1]", "y": "f32[T,4]"}


def test_keywords_flags_and_dicts_of_outputs():
    class Named(nn.Module):
        def forward(self, spectrum, speaker, loud=False):
            return {
                "louder": spectrum * (2 if loud else 1),
                "loss": None,
                "bias": speaker.sum(1) + spectrum.real,
            }

    example = {
        "spectrum": torch.complex(noise(1, 9), noise(1, 9)),
        "speaker": np.ones((1, 5), "f"),
        "loud": True,
    }
    graph = pulsejit.load_torch(Named(), example)
    assert ports(graph) == {
        "input": "f32[1,T,2]",
        "input1": "f32[1,5]",
        "louder": "f32[1,T,2]",
        "bias": "f32[1,T]",
    }


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 5), {}, "cannot run on the example"),
        ((1, 4), {}, "time_axis="),
        ((1, 4), {"time_axis": 0}, "longer than 1"),
        ((3, 4), {"time_axis": 2}, "longer than 1"),
        ((3, 4), {"input_names": ["a", "b"]}, "pair up"),
        ((3, 4), {"output_names": ["a", "b"]}, "2 names for 1 outputs"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises(pulsejit.UsageError, match=message):
        pulsejit.from_torch(nn.Linear(4, 2), torch.zeros(shape), **options)


def test_the_example_removes_hiss(capsys):
    runpy.run_path(str(ROOT / "examples" / "torch_denoiser.py"))
    assert int(re.search(r"(\d+) dB less", capsys.readouterr().out)[1]) >= 6


def test_the_manual_runs():
    namespace = {}
    exec(code_of("docs/pytorch.md", "class Gate"), namespace)
    assert namespace["clean"].shape[1] > 15000
    exec(code_of("docs/pytorch.md", "class Follower"), namespace)
    assert_streams_like(namespace["Follower"](), namespace["follower"], noise(1, 200))


def test_a_forward_that_has_no_signature_streams():
    module = nn.Identity()
    module.forward = torch.tanh
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 9, 4)), noise(1, 31, 4))


def test_lengths_may_be_of_a_type_that_holds_no_longer_signal():
    class Scaled(nn.Module):
        def forward(self, x, lengths):
            return x / lengths

    program = pulsejit.from_torch(Scaled(), (noise(1, 100), torch.tensor([100], dtype=torch.int8)))
    assert [port.axis for port in program.inputs] == [1, None]
