"""STFT, mel and overlap-add blocks, and graphs joined from wave to wave."""

import numpy as np
import pytest
import soxr
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import Graph, audio
from pulsejit.graph.dsp import window_values

SIZE, HOP, BINS = 16, 4, 9
HANN = np.hanning(SIZE + 1)[:-1]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def graph_of(function, *shape):
    graph = Graph()
    graph.output("y", function(graph.input("x", shape)))
    return graph


def numpy_stft(wave, window=HANN, hop=HOP):
    padded = np.pad(wave, len(window) // 2, "reflect")
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, len(window))[::hop] * window)


def numpy_istft(spectrum, length, window=HANN, hop=HOP):
    size = len(window)
    total, cover = np.zeros((2, length + 2 * size))
    for number, frame in enumerate(np.fft.irfft(spectrum, size)):
        total[number * hop :][:size] += frame * window
        cover[number * hop :][:size] += window**2
    return total[size // 2 :][:length] / cover[size // 2 :][:length]


def test_stft_and_mel_equal_numpy():
    filters, graph = audio.mel_filters(8000, SIZE, 3), Graph()
    spectrum = audio.stft(graph.input("x", (2, "T")), SIZE, HOP)
    graph.output("spectrum", spectrum)
    graph.output("mel", audio.mel(spectrum, filters))
    wave = noise(2, 103)
    expected = np.stack([numpy_stft(channel) for channel in wave])
    answers = [np.stack([expected.real, expected.imag], -1), np.abs(expected) ** 2 @ filters]
    assert_law(streamed(pulsejit.compile(graph), [wave]), answers)


def test_mel_filters_peak_evenly_on_the_mel_scale():
    filters = audio.mel_filters(16000, 16000, 9, 100, 7000)
    mels = 2595 * np.log10(1 + np.array([100, *filters.argmax(0), 7000]) / 700)
    np.testing.assert_allclose(mels, np.linspace(mels[0], mels[-1], 11), atol=1)


@pytest.mark.parametrize(
    ("size", "hop", "window", "pulses"),
    [(16, 4, "hann", 1), (16, 8, "sqrt-hann", 3), (15, 4, "hamming", 2), (16, 6, np.ones(14), 1)],
)
def test_the_round_trip_is_exact_at_both_ends(size, hop, window, pulses):
    graph = graph_of(
        lambda x: audio.istft(audio.stft(x, size, hop, window), size, hop, window, length=x.shape[-1]), 1, "T"
    )
    program = pulsejit.compile(graph, hop * pulses)
    assert program.outputs[0].delay <= size
    for length in (size // 2 + 1, 47, 48, 49):
        wave = noise(1, length)
        assert_law([*graph.run(wave), *streamed(program, [wave])], [wave, wave])


def test_a_window_that_starts_at_zero_costs_only_its_overlap():
    graph = audio.spectral(graph_of(lambda x: x / (x + 1), "T", BINS), SIZE, 8, "sqrt-hann")
    assert pulsejit.compile(graph).outputs[0].delay == SIZE - 8


def test_past_the_last_frame_is_silence():
    graph = graph_of(lambda x: audio.istft(audio.stft(x, 8, 8, "rect"), 8, 8, "rect", length="T"), "T")
    wave = noise(23)
    assert_law(streamed(pulsejit.compile(graph), [wave]), [wave * (np.arange(23) < 20)])


def test_without_a_length_the_inverse_stops_at_the_last_hop():
    wave = noise(50)
    graph = graph_of(lambda x: audio.istft(audio.stft(x, SIZE, HOP), SIZE, HOP), "T")
    assert_law(graph.run(wave), [wave[:48]])


@pytest.mark.parametrize(
    ("shape", "function", "gives", "expected"),
    [
        ((1, "T", BINS), lambda x: x / (x + 1), None, lambda s: s * abs(s) / (abs(s) + 1)),
        ((BINS, "N"), lambda x: x * x, "spectrum", lambda s: s * abs(s)),
        ((1, 2, "T", BINS), lambda x: x * x, None, lambda s: s.real**2 + 1j * s.imag**2),
        ((1, BINS, "T", 2), lambda x: x + 1, "mask", lambda s: s * (s + 1 + 1j)),
        (("T", BINS, 2), audio.magnitude, None, lambda s: s * abs(s)),
    ],
)
def test_spectral_finds_the_axes_and_applies_the_answer(shape, function, gives, expected):
    wave = noise(1, 61)
    graph = audio.spectral(graph_of(function, *shape), SIZE, HOP, gives=gives)
    assert_law(graph.run(wave), [numpy_istft(expected(numpy_stft(wave[0])), 61)[None]])


@pytest.mark.parametrize(("frames", "axes"), [(1, None), (3, {"x": 1, "mask": 1})])
def test_spectral_wraps_a_model_streamed_by_hand(frames, axes):
    call = Graph()
    x, total = call.input("x", (1, frames, BINS)), call.input("total", (1, 1, BINS))
    sums = call.cumsum(x, 1) + total
    call.output("mask", call.input("gain", (1,)) * x / (sums + 1))
    call.output("next", call.slice(sums, 1, frames - 1, 1))
    graph = audio.spectral(call, SIZE, HOP, state={"total": "next"}, axes=axes, rate=8000)
    program, wave = pulsejit.compile(graph), noise(1, 77)
    spectrum = numpy_stft(wave[0])
    expected = numpy_istft(spectrum * 2 * abs(spectrum) / (abs(spectrum).cumsum(0) + 1), 77)
    assert (program.pulse, program.outputs[0].rate) == (frames * HOP, 8000)
    assert_law(streamed(program, [wave, np.float32([2])]), [expected[None]])


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((1, "T", 10), (SIZE, HOP), "9 bins"),
        ((3, "T", BINS), (SIZE, HOP), "not one channel"),
        ((1, "T", BINS), (SIZE, 17), "hop"),
        ((1, "T", BINS), (SIZE, SIZE), "smaller hop"),
        ((1, "T", BINS), (SIZE, HOP, "kaiser"), "sqrt-hann"),
        ((1, "T", BINS), (SIZE, HOP, "hann", "gain"), "mask"),
    ],
)
def test_spectral_explains_what_does_not_fit(shape, arguments, message):
    with pytest.raises(pulsejit.Error, match=message):
        audio.spectral(graph_of(lambda x: x + 1, *shape), *arguments)


def test_a_chain_equals_its_stages_and_keeps_their_settling():
    halve = graph_of(lambda x: x.graph.conv(x, noise(2, 1, 4), strides=2) + 1, 1, 1, "T")
    echo = graph_of(lambda x: x.graph.conv(x + 1, noise(1, 2, 3), pads=[(2, 0)]), 1, 2, "T")
    echo = pulsejit.load(echo, rate=4000, settle=8)
    program, wave = pulsejit.compile(audio.chain(halve, echo)), noise(1, 1, 51)
    assert program.inputs[0].rate == 8000
    assert_law(streamed(program, [wave]), echo.run(*halve.run(wave)))
    with pytest.raises(pulsejit.Error, match="takes 4000 frames per second, but would get 8000"):
        audio.chain(pulsejit.load(halve, rate=16000), echo)
    with pytest.raises(pulsejit.Error, match="stage2"):
        audio.chain(halve, halve)


def test_a_magnitude_is_of_pairs_only():
    with pytest.raises(pulsejit.UsageError, match="real, imaginary"):
        audio.magnitude(audio.frames(Graph().input("x", (1, "T")), 8, 2))


def test_the_vorbis_window_needs_no_normalisation_at_half_overlap():
    def round_trip(x):
        framed = x.graph.irfft(audio.stft(x, SIZE, 8, "vorbis", center=False), SIZE)
        return audio.overlap_add(framed * window_values("vorbis", SIZE), 8)

    wave = noise(64)
    assert_law([graph_of(round_trip, "T").run(wave)[0][8:-8]], [wave[8:-8]])
    np.testing.assert_allclose(window_values("vorbis", 4), [0.228014, 0.973658, 0.973658, 0.228014], 1e-5)


@pytest.mark.parametrize("conjugate", [False, True])
def test_a_complex_product_broadcasts(conjugate):
    signal, factor = noise(11, BINS, 2), noise(BINS, 2)[::-1]
    graph = graph_of(lambda x: audio.complex_product(x, x.graph.const(factor), conjugate), "T", BINS, 2)
    expected = (signal @ [1, 1j]) * (factor @ [1, -1j if conjugate else 1j])
    assert_law(graph.run(signal), [np.stack([expected.real, expected.imag], -1)])


def test_erb_bands_are_deepfilternets():
    bands = audio.erb_bands(48000, 960, 32)
    widths = [2] * 13 + [5, 5, 7, 7, 8, 10, 12, 13, 15, 18, 20, 24, 28, 31, 37, 42, 50, 56, 67]
    assert bands.argmax(1).tolist() == np.repeat(range(32), widths).tolist()
    assert (bands.sum(1) == 1).all()
    with pytest.raises(pulsejit.UsageError, match="do not fit"):
        audio.erb_bands(48000, 64, 32)


def test_smoothing_streams_from_its_initial_value():
    signal, decay, level = noise(2, 21, 3), np.array([0.5, 0.9, 0.99]), np.array([1.0, 2.0, 3.0])
    graph = graph_of(lambda x: audio.smooth(x, decay, 1, level), 2, "T", 3)
    expected = [level := decay * level + (1 - decay) * frame for frame in signal.swapaxes(0, 1)]
    assert_law(streamed(pulsejit.compile(graph, 2), [signal]), [np.stack(expected, 1)])


@pytest.mark.parametrize(
    ("rate", "new_rate"), [(48000, 16000), (16000, 48000), (44100, 16000), (22050, 24000)]
)
def test_resampling_equals_soxr_in_the_passband_and_stops_aliases(rate, new_rate):
    graph = graph_of(lambda x: audio.resample(x, rate, new_rate), "T")
    nyquist, seconds = min(rate, new_rate) / 2, np.arange(3001) / rate
    for share in (0.01, 0.5, 0.8):
        tone = np.float32(np.sin(2 * np.pi * share * nyquist * seconds))
        (ours,), theirs = graph.run(tone), soxr.resample(tone, rate, new_rate, "VHQ")
        assert ours.shape == theirs.shape
        ideal = np.sin(2 * np.pi * share * nyquist * np.arange(len(ours)) / new_rate)
        np.testing.assert_allclose(ours[100:-100], ideal[100:-100], rtol=0, atol=1e-4)
        # soxr's own passband sags by up to 3e-4.
        np.testing.assert_allclose(ours[400:-400], theirs[400:-400], rtol=0, atol=4e-4)
    assert_law(streamed(pulsejit.compile(graph), [tone]), [ours])
    for share in (1.001, 1.02, 1.5) * (new_rate < rate):
        (alias,) = graph.run(np.sin(2 * np.pi * share * nyquist * seconds))
        assert np.abs(alias[100:-100]).max() < 10 ** (-90 / 20)


@pytest.mark.parametrize(
    ("rate", "message"), [(0, "whole number"), (8000.5, "whole number"), (44101, "ratio")]
)
def test_resampling_refuses_odd_rates(rate, message):
    with pytest.raises(pulsejit.UsageError, match=message):
        audio.resample(Graph().input("x", ["T"]), rate, 16000)
