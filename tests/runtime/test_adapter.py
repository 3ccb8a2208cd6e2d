"""Adapters at a host's rate, block size, sample format and channels. soxr is the oracle of resampling."""

from functools import cache

import numpy as np
import pytest
import soxr
from helpers.embedded_models import amp, many_ports, table_limited, with_knobs
from helpers.guard_pages import guarded_memory  # noqa: F401
from helpers.support import assert_close, assert_law

import pulsejit
from pulsejit import Graph, UsageError, audio

RATES = [8000, 11025, 22050, 32000, 44100, 44101, 48000, 88200, 96000, 176400, 192000, 384000]


@cache
def wire(rate):
    """Gives back what it hears: as audio, and as float64, which stays at the model's rate."""
    g = Graph()
    x = g.input("x", ("T",))
    g.output("y", x * 1)
    g.output("heard", g.cast(x, "float64"))
    return pulsejit.compile(g, 32, rate=rate)


@cache
def amplifier():
    return pulsejit.compile(amp(), 48, rate=48000)


def through(adapter, signal, axis=-1, seed=0):
    """In uneven blocks, some empty and some of one frame. Returns each output, joined along `axis`."""
    cuts = np.random.default_rng(seed).integers(0, signal.shape[axis], 12)
    blocks = np.split(signal, sorted([*cuts, *cuts[:2], *(cuts[:4] + 1)]), axis)
    results = [adapter.process(block) for block in blocks]
    return [np.concatenate(parts, axis) for parts in zip(*results)]


def tones(frequencies, rate, seconds=0.1, fade=True):
    """A sum of sines with a peak under 1, which fades in and out so that it holds no other frequency."""
    times = np.arange(round(rate * seconds)) / rate
    wave = np.mean([np.sin(2 * np.pi * f * times + f) for f in np.atleast_1d(frequencies)], 0)
    return (wave * np.sin(np.pi * times / seconds) ** 6 if fade else wave).astype(np.float32)


def resampled(signal, rate, new_rate):
    return soxr.resample(signal, rate, new_rate, "VHQ")


def late(signal, frames, length):
    return np.pad(signal, (frames, length))[:length]


@pytest.mark.parametrize("own", [16000, 48000])
@pytest.mark.parametrize("rate", RATES)
def test_both_ways_equal_soxr_and_the_latency_is_exact(own, rate):
    adapter = wire(own).adapter(rate=rate)
    x = tones(np.array([0.03, 0.31, 0.55, 0.78]) * min(own, rate) / 2, rate)
    y, heard = through(adapter, np.pad(x, (0, adapter.latency)))
    assert type(adapter.latency) is int and adapter.latency_ms == 1000 * adapter.latency / rate
    np.testing.assert_allclose(y, late(x, adapter.latency, len(y)), rtol=0, atol=1e-4)
    expected = late(resampled(x, rate, own), adapter.latencies[1], len(heard))
    np.testing.assert_allclose(heard, expected, rtol=0, atol=1e-4)
    if min(own, rate) >= 16000:
        assert adapter.latency_ms - wire(own).adapter().latency_ms <= (0 if own == rate else 2 * 2)


@pytest.mark.parametrize(("own", "rate"), [(16000, 44100), (48000, 44100), (48000, 8000), (16000, 44101)])
def test_the_passband_is_flat(own, rate):
    adapter = wire(own).adapter(rate=rate)
    for frequency in np.linspace(0.01, 0.8, 40) * min(own, rate) / 2:
        adapter.reset()
        x = tones(frequency, rate, fade=False)
        y, heard = adapter.process(x)
        ideal = late(tones(frequency, own, fade=False), adapter.latencies[1], len(heard))
        assert abs(heard - ideal)[own // 50 :].max() < 1e-4
        assert abs(y - late(x, adapter.latency, len(x)))[rate // 50 :].max() < 1e-4


@pytest.mark.parametrize("rate", [22050, 44100, 44101, 48000, 192000])
def test_aliases_and_images_are_90_db_down(rate):
    adapter, limit = wire(16000).adapter(rate=rate), 10 ** (-90 / 20)
    for frequency in np.geomspace(8000, rate / 2, 60):
        adapter.reset()
        assert abs(adapter.process(tones(frequency, rate, fade=False))[1][320:]).max() < limit
    for frequency in np.linspace(100, 7900, 20):
        adapter.reset()
        x = tones(frequency, rate, 0.2)
        spectrum = abs(np.fft.rfft(adapter.process(x)[0]))
        assert spectrum[np.fft.rfftfreq(len(x), 1 / rate) > 8050].max() < limit * abs(np.fft.rfft(x)).max()


def test_the_cut_changes_no_bit_and_a_reset_leaves_nothing():
    adapter, x = amplifier().adapter(rate=44100), tones([440, 3000], 44100)[None, None]
    (whole,) = adapter.process(x)
    for seed in range(3):
        adapter.reset()
        np.testing.assert_array_equal(through(adapter, x, seed=seed)[0], whole)
    adapter.reset()
    samples = [adapter.process(sample)[0] for sample in np.split(x[..., :700], 700, 2)]
    np.testing.assert_array_equal(np.concatenate(samples, 2), whole[..., :700])


def test_a_recurrent_model_equals_itself_between_two_runs_of_soxr():
    adapter, x = amplifier().adapter(rate=44100), tones([220, 700], 44100)
    (y,) = through(adapter, x[None, None])
    expected = resampled(amp().run(resampled(x, 44100, 48000)[None, None])[0].ravel(), 48000, 44100)
    # The biases make a step at the start, which the two filters round off differently.
    assert_law([y.ravel()[adapter.latency :][400:]], [expected[400 : -adapter.latency]])


@pytest.mark.parametrize("rate", [16000, 24000, 44100])
def test_interleaved_inputs_and_an_output_at_another_audio_rate(rate):
    g = Graph()
    mixed = g.input("near", ("T", 2)) - g.input("far", ("T", 2))
    g.output("wide", g.transpose(audio.resample(g.transpose(mixed, (1, 0)), 16000, 24000), (1, 0)))
    adapter = pulsejit.compile(g, 16, rate=16000).adapter(rate=rate)
    near, far = (np.stack([tones(f, rate), tones(3 * f, rate)], 1) for f in (500, 1700))
    blocks = zip(*(np.array_split(signal, 37) for signal in (near, far)))
    y = np.concatenate([adapter.process(*pair)[0] for pair in blocks])
    assert_law([y[adapter.latency :]], [(near - far)[: -adapter.latency]])


@pytest.mark.parametrize(("rate", "block"), [(None, None), (None, 6), (8000, None), (44100, None)])
def test_slower_outputs_arrive_when_they_are_due(rate, block):
    program, host = with_levels(), rate or 16000
    adapter, x = program.adapter(block, rate=rate), tones([300, 1100], host)
    ends = np.cumsum((block or 1) * np.random.default_rng(0).integers(0, 9 if block else 50, 200))
    results = [adapter.process(piece[None]) for piece in np.split(x, ends[ends < len(x)])[:-1]]
    wave, levels = (np.concatenate(parts, 1) for parts in zip(*results))
    assert_law([wave[0]], [late(x, adapter.latency, wave.shape[1])])
    expected = resampled(x, host, 16000)[: 24 * 66].reshape(-1, 24)
    expected = np.stack([expected.max(1), -expected.min(1)])
    assert levels.shape[1] > 55 and {0, 1} <= {level.shape[1] for _, level in results}
    assert_law(levels, [late(row, adapter.latencies[1], levels.shape[1]) for row in expected])
    if not rate:
        fed, given = (np.cumsum([block.shape[1] for block in output]) for output in zip(*results))
        assert (given == fed // 24).all()


@cache
def with_levels():
    """Audio, and two rows with a frame for each 24 samples. A pulse has two such frames."""
    g = Graph()
    x = g.input("x", (1, "T"))
    rows = g.concat([x, -x], 0)
    g.output("y", x * 1)
    g.output("levels", g.reduce("max", audio.frames(rows, 24, 24), [2], keepdims=False))
    return pulsejit.compile(g, 48, rate=16000)


@pytest.mark.parametrize("rate", [None, 8000])
def test_pcm_is_scaled_rounded_and_clipped(rate):
    g = Graph()
    x = g.input("x", ("T",))
    g.output("y", x * g.input("gain", (), initial=2.5))
    g.output("peak", g.reduce("max", g.window(x, 0, 8, 8), [1]))
    program, pcm = pulsejit.compile(g, 8, rate=16000), (32767 * tones(300, 8000)).astype(np.int16)
    y, peaks = program.adapter(rate=rate).process(pcm)
    floats, expected_peaks = program.adapter(rate=rate).process(pcm / np.float32(32768))
    np.testing.assert_array_equal(
        y, np.rint(floats * 32768).clip(-32768, 32767).astype(np.int16), strict=True
    )
    np.testing.assert_array_equal(peaks, expected_peaks, strict=True)
    assert (y.min(), y.max()) == (-32768, 32767)
    np.testing.assert_array_equal(program.adapter(rate=rate).process({"x": pcm, "gain": 2.5})[0], y)


def test_every_pcm_value_passes_unchanged():
    pcm, adapter = np.arange(-32768, 32768).astype(np.int16), wire(16000).adapter(32)
    np.testing.assert_array_equal(adapter.process(pcm)[0], pcm, strict=True)


@pytest.mark.parametrize("rate", [None, 44100])
def test_a_mono_model_runs_on_each_channel(rate):
    x = np.stack([tones(f, 44100) for f in (200, 900, 2500)])
    wave, levels = through(with_levels().adapter(rate=rate, channels=3), x)
    for channel in range(3):
        alone = with_levels().adapter(rate=rate).process(x[channel, None])
        np.testing.assert_array_equal(wave[channel], alone[0][0])
        np.testing.assert_array_equal(levels[channel], alone[1])
    assert with_levels().adapter(rate=rate, channels=3).process(np.int16(1000 * x))[0].dtype == np.int16


def test_channels_share_their_knobs():
    adapter, ones = pulsejit.compile(with_knobs(), 1).adapter(channels=2), np.float32([[1], [2]])
    assert adapter.process(ones, 1)[0].tolist() == [[1.5], [2]]
    adapter.knobs["gain"][...] = 3
    assert adapter.process(ones, 0)[0].tolist() == [[3], [6]]


def test_a_sample_that_is_not_finite_is_zeroed_before_the_filter_spreads_it():
    x = tones(440, 44100)[None, None]
    x[..., [5, 2000]] = 0
    spoiled, adapter = x.copy(), amplifier().adapter(rate=44100)
    spoiled[..., [5, 2000]] = np.nan, -np.inf
    np.testing.assert_array_equal(adapter.process(spoiled)[0], amplifier().adapter(rate=44100).process(x)[0])
    assert adapter.replaced_samples == 2


def test_a_knob_that_is_not_finite_does_not_stay_in_a_recurrence():
    g = Graph()
    g.output("y", audio.smooth(g.input("x", ("T",)) * g.input("gain", (), initial=1), 0.5, 0))
    adapter, ones = pulsejit.compile(g, 1).adapter(), np.ones(1, np.float32)
    heard = [adapter.process(ones, gain)[0] for gain in (1, np.nan)]
    adapter.knobs["gain"][...] = np.inf
    heard += [adapter.process(ones)[0], adapter.process(ones, 1)[0]]
    assert_close([np.concatenate(heard)], [[0.5, 0.25, 0.125, 0.5625]])
    assert adapter.replaced_samples == 2


def test_a_table_of_positions_is_counted_at_the_models_rate():
    adapter = pulsejit.compile(table_limited(), 4, rate=16000).adapter(rate=48000)
    adapter.process(np.zeros((1, 1, 120), np.float32))
    with pytest.raises(UsageError, match="40 frames at most"):
        adapter.process(np.zeros((1, 1, 120), np.float32))


def test_what_cannot_be_adapted_is_refused():
    for rate in (0, -44100, 44100.5, 10**7, "44100", np.nan, np.inf, True):
        with pytest.raises(UsageError, match="not a whole number of Hz"):
            amplifier().adapter(rate=rate)
    for channels in (0, 1.5, "2"):
        with pytest.raises(UsageError, match="not a positive whole number"):
            amplifier().adapter(channels=channels)
    with pytest.raises(UsageError, match="compile it with rate="):
        pulsejit.compile(with_knobs(), 1).adapter(rate=44100)
    tokens = pulsejit.compile(many_ports(), 4, rate=50)
    with pytest.raises(UsageError, match="'tokens' is not float32 audio"):
        tokens.adapter(rate=44100)
    with pytest.raises(UsageError, match="for mono models"):
        tokens.adapter(channels=2)
    with pytest.raises(UsageError, match=r"takes shape \(2, n\), not \(9, 2\)"):
        amplifier().adapter(channels=2).process(np.zeros((9, 2), np.float32))


def test_a_stream_that_was_moved_behind_its_resamplers_is_refused():
    adapter, x = amplifier().adapter(rate=44100), np.zeros((1, 1, 500), np.float32)
    adapter.process(x)
    adapter.stream.reset()
    with pytest.raises(UsageError, match="reset"):
        adapter.process(x)
    adapter.reset()
    adapter.process(x)


def test_a_stereo_block_for_a_mono_model_is_told_of_channels():
    graph = pulsejit.Graph()
    graph.output("y", graph.input("x", (1, "T")) * 2)
    with pytest.raises(pulsejit.Error, match=r"adapter\(channels=2\)"):
        pulsejit.compile(graph).adapter().process(np.zeros((2, 64), np.float32))
