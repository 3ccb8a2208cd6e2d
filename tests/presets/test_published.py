"""Published files with no options, against their authors' outputs and onnxruntime."""

import json
import shutil

import numpy as np
import onnx
import pytest
import soundfile
import soxr
from helpers.called_models import assumed, called, windows
from helpers.support import SHARED, needs_shared, shared_models

import pulsejit
from pulsejit.cli import main

pytestmark = needs_shared
TRAINED, PUBLISHED, AUDIO = SHARED / "models" / "trained", SHARED / "models" / "published", SHARED / "audio"
ENTRIES = json.loads((PUBLISHED / "published.json").read_text()) if SHARED.is_dir() else []


def run(model, source, output):
    assert main(["run", str(model), str(source), "-o", str(output)]) == 0


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["name"])
def test_ports_and_states_are_found(entry):
    graph = pulsejit.load(PUBLISHED / entry["file"], infer=True)
    found = {
        name: [n if isinstance(n, int) else "T" for n in wire.shape] for name, wire in graph.inputs.items()
    }
    assert found == entry["inputs"] | {name: [] for name in entry.get("knobs", ())}
    assert bool(graph.schedule) == (entry["expect"] == "calls")


@pytest.mark.parametrize("entry", shared_models("state"), ids=lambda entry: entry["name"])
def test_trained_models_states_are_found(entry):
    assert assumed(entry["path"])["state"] == entry["state"]


def test_silero_hears_what_onnxruntime_does(tmp_path):
    wave = soxr.resample(soundfile.read(AUDIO / "noisy_48k.wav", dtype="float32")[0], 48000, 16000)
    padded = np.pad(wave, (64, -len(wave) % 512))[None]
    start = {"state": np.zeros((2, 1, 128), "f"), "sr": np.array(16000)}
    feeds = [{"input": x} for x in windows(padded, 1, 576, 512)]
    expected = np.ravel(called(TRAINED / "silero_vad.onnx", feeds, {"state": "stateN"}, start)["output"])
    run(TRAINED / "silero_vad.onnx", AUDIO / "noisy_48k.wav", tmp_path / "speech.csv")
    times, scores = np.loadtxt(tmp_path / "speech.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(times, np.arange(len(expected)) * 0.032)
    np.testing.assert_allclose(scores, expected, atol=3e-4)
    assert scores.max() > 0.9


def test_gtcrn_gives_its_authors_output(tmp_path):
    run(TRAINED / "gtcrn_simple.onnx", AUDIO / "noisy_16k.wav", tmp_path / "clean.wav")
    expected = soundfile.read(AUDIO / "noisy_16k.gtcrn.wav")[0]
    np.testing.assert_allclose(
        soundfile.read(tmp_path / "clean.wav")[0][: len(expected)], expected, atol=1e-3
    )


def test_a_preset_yields_to_options():
    silero = TRAINED / "silero_vad.onnx"
    narrow = assumed(silero, rate=8000)
    assert (narrow["constants"], narrow["context"]) == ({"sr": 8000}, {"input": 32})
    one_call = pulsejit.load(silero, state={"state": "stateN"})
    assert one_call.schedule and one_call.inputs["input"].shape == (1, 576)


def test_a_file_with_only_the_same_ports_is_offered_the_flags(tmp_path, capsys):
    for name, flags in (("silero_vad", "--context input=64"), ("gtcrn_simple", "--stft 512,256,sqrt-hann")):
        model = onnx.load(TRAINED / f"{name}.onnx")
        model.doc_string = "trained again"
        onnx.save(model, tmp_path / "m.onnx")
        assert (
            main(
                ["run", str(tmp_path / "m.onnx"), str(AUDIO / "noisy_16k.wav"), "-o", str(tmp_path / "o.npy")]
            )
            == 1
        )
        assert flags in capsys.readouterr().err


def test_dtln_finds_its_second_stage_beside_it(tmp_path):
    first, second = TRAINED / "dtln_1.onnx", TRAINED / "dtln_2.onnx"
    wave = soundfile.read(AUDIO / "noisy_16k.wav", dtype="float32", start=20000, frames=1500)[0]
    spectra = np.fft.rfft(windows(np.pad(wave, (384, 511)), 0, 512, 128))[:, None, None]
    zeros = np.zeros((1, 2, 128, 2), "f")
    feeds = [{"input_2": abs(spectrum).astype("f")} for spectrum in spectra]
    masks = called(first, feeds, {"input_3": "tf_op_layer_stack_2"}, {"input_3": zeros})["activation_2"]
    feeds = [{"input_4": frame.astype("f")} for frame in np.fft.irfft(spectra * masks)]
    frames = called(second, feeds, {"input_5": "tf_op_layer_stack_5"}, {"input_5": zeros})["conv1d_3"]
    expected = sum(
        np.pad(frame.ravel(), (128 * k, 128 * (len(frames) - k))) for k, frame in enumerate(frames)
    )
    (clean,) = pulsejit.load(first, front_end=True).run(wave[None])
    np.testing.assert_allclose(clean[0], expected[384:][:1500], atol=1e-5)
    with pytest.raises(pulsejit.UsageError, match="second stage is not in the same folder"):
        pulsejit.load(shutil.copy(first, tmp_path), front_end=True)
