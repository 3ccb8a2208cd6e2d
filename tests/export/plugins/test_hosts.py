"""Published models as plug-ins, in hosts that others wrote: ffmpeg, sox and pedalboard.

The expected output is the whole-signal graph's in NumPy, between two passes of soxr.
"""

import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr
from helpers.plugin_hosts import Ladspa, needs_linker
from helpers.support import SHARED, assert_law, needs_shared

import pulsejit
from pulsejit.cli import main

pytestmark = [needs_linker, needs_shared]
MODELS = {
    "amp": SHARED / "models/nam/wavenet_a1.nam",
    "denoise": SHARED / "models/published/DeepFilterNet3_onnx.tar.gz",
}
RATE, SECONDS = 48000, 1.5
FLAT_RATE = 35280  # holds 80% of the band of 44.1 kHz


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")

    @cache
    def exported(name, suffix):
        path, flags = folder / f"{name}{suffix}", ["--format", "ladspa"] * (suffix == ".so")
        assert main(["export", str(MODELS[name]), "-o", str(path), *flags]) == 0
        return path

    return exported


@cache
def signals(name, rate):
    """What the host hears, and what it should play."""
    heard = soundfile.read(SHARED / "audio/noisy_48k.wav", int(RATE * SECONDS), dtype="float32")[0]
    heard = soxr.resample(heard, RATE, rate)
    graph, wave = pulsejit.load(MODELS[name]), soxr.resample(heard, rate, RATE)
    ((port_name, port),) = graph.inputs.items()
    (played,) = graph.run({port_name: wave.reshape(*port.shape[:-1], -1)})
    return heard, soxr.resample(played.ravel(), RATE, rate)


def assert_plays(played, name, rate):
    """The law, away from the ends, where a stream has its resampler's start, and no look-ahead."""
    pair = played, signals(name, rate)[1]
    if rate != RATE:  # no two resamplers agree near the Nyquist frequency, where an amp has much to say
        pair, rate = [soxr.resample(wave, rate, FLAT_RATE) for wave in pair], FLAT_RATE
    actual, expected = (wave[rate // 10 : int(rate * (SECONDS - 0.2))] for wave in pair)
    assert_law([actual], [expected])


def piped(command, audio):
    result = subprocess.run([*map(str, command)], input=audio.tobytes(), capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr.decode()
    return np.frombuffer(result.stdout, "f")


each_case = pytest.mark.parametrize(
    ("name", "rate", "block"), [(name, *case) for name in MODELS for case in ((48000, 333), (44100, 127))]
)


@each_case
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_ffmpeg(exported, name, rate, block):
    effect = f"asetnsamples={block},ladspa=file={exported(name, '.so')}:plugin={name}:latency=1"
    heard = signals(name, rate)[0]
    raw = ["-f", "f32le", "-ar", rate, "-ac", 2]
    played = piped(["ffmpeg", *raw, "-i", "-", "-af", effect, *raw, "-"], np.repeat(heard, 2))
    for channel in played.reshape(-1, 2).T:
        assert_plays(channel, name, rate)


@each_case
@pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")
def test_sox(exported, name, rate, block):
    raw = ["-t", "f32", "-r", rate, "-c", 1, "-"]
    command = ["sox", "--buffer", 4 * block, *raw, *raw, "ladspa", "-l", exported(name, ".so"), name]
    assert_plays(piped(command, signals(name, rate)[0]), name, rate)


@each_case
def test_pedalboard(exported, name, rate, block):
    plugin = pytest.importorskip("pedalboard").load_plugin(str(exported(name, ".vst3")))
    heard = signals(name, rate)[0]
    assert_plays(plugin(heard, rate, buffer_size=block), name, rate)
    for channel in plugin(np.stack([heard, heard]), rate, buffer_size=block):
        assert_plays(channel, name, rate)


def test_pedalboard_turns_saves_and_bypasses(exported):
    load_plugin, path = pytest.importorskip("pedalboard").load_plugin, str(exported("denoise", ".vst3"))
    plugin, reopened, heard = load_plugin(path), load_plugin(path), signals("denoise", RATE)[0]
    plugin.attenuation_limit = 20
    reopened.raw_state = plugin.raw_state
    assert reopened.attenuation_limit == pytest.approx(20)
    assert_plays((reopened(heard, RATE) - 0.1 * heard) / 0.9, "denoise", RATE)
    plugin.bypass = True
    np.testing.assert_array_equal(plugin(heard, RATE), heard)


def test_a_model_of_spectra_gets_its_presets_front_end(tmp_path):
    model, path = SHARED / "models/trained/gtcrn.onnx", tmp_path / "gtcrn.so"
    assert main(["export", str(model), "-o", str(path), "--format", "ladspa"]) == 0
    noisy, published = (
        soundfile.read(SHARED / f"audio/noisy_16k{end}.wav", 48000)[0] for end in ("", ".gtcrn")
    )
    plugin = Ladspa(path, 16000)
    clean = plugin.process(noisy[None])[0, plugin.latency :]
    np.testing.assert_allclose(clean, published[: len(clean)], atol=1e-3)
