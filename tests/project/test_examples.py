"""The Python examples, run as their users would, against independent answers."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.support import SHARED, assert_law, needs_shared, onnx_session

from pulsejit.cli import main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TRAINED, NOISY = SHARED / "models" / "trained", SHARED / "audio" / "noisy_16k.wav"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def assert_as_the_authors(path):
    """Their file stops at the last whole hop."""
    (ours, rate), (theirs, _) = soundfile.read(path), soundfile.read(NOISY.with_suffix(".gtcrn.wav"))
    assert (len(ours), rate) == (soundfile.info(NOISY).frames, 16000)
    np.testing.assert_allclose(ours[: len(theirs)], theirs, rtol=0, atol=1e-3)


@needs_shared
def test_gtcrn_reproduces_its_authors_file(example, tmp_path):
    example("gtcrn_denoiser.py", TRAINED / "gtcrn.onnx", NOISY, tmp_path / "clean.wav")
    assert_as_the_authors(tmp_path / "clean.wav")


@needs_shared
def test_gtcrn_from_the_command_line(tmp_path):
    states = [f"--state={name}_cache={name}_cache_out" for name in ("conv", "tra", "inter")]
    files = [str(TRAINED / "gtcrn_simple.onnx"), str(NOISY), "-o", str(tmp_path / "clean.wav")]
    assert main(["run", *files, "--stft", "512,256,sqrt-hann", *states]) == 0
    assert_as_the_authors(tmp_path / "clean.wav")


@needs_shared
def test_dtln_equals_its_two_stages_called_by_hand(example, tmp_path):
    paths = TRAINED / "dtln_1.onnx", TRAINED / "dtln_2.onnx"
    noisy = soundfile.read(NOISY, 12345, 16000, dtype="float32")[0]
    soundfile.write(tmp_path / "noisy.wav", noisy, 16000, "FLOAT")
    example("dtln_denoiser.py", *paths, tmp_path / "noisy.wav", tmp_path / "clean.wav")

    first, second = map(onnx_session, paths)
    first_state = second_state = np.zeros((1, 2, 128, 2), np.float32)
    padded = np.pad(noisy, (384, 511))
    total = np.zeros_like(padded)
    for start in range(0, len(padded) - 511, 128):
        spectrum = np.fft.rfft(padded[None, None, start : start + 512])
        mask, first_state = first.run(None, {"input_2": np.abs(spectrum), "input_3": first_state})
        masked = np.fft.irfft(spectrum * mask)
        frame, second_state = second.run(None, {"input_4": masked, "input_5": second_state})
        total[start : start + 512] += frame[0, 0]
    assert_law([soundfile.read(tmp_path / "clean.wav")[0]], [total[384 : 384 + len(noisy)]])


@needs_shared
def test_silero_finds_speech_between_silences(example, tmp_path):
    speech = soundfile.read(NOISY.with_suffix(".gtcrn.wav"))[0]
    soundfile.write(tmp_path / "speech.wav", np.pad(speech, 32000), 16000)
    printed = example("silero_segments.py", TRAINED / "silero_vad.onnx", tmp_path / "speech.wav")
    times = np.array(printed.split(), float)
    assert (np.diff(times) > 0).all()
    assert times[0] >= 2 and times[-1] <= 2.3 + len(speech) / 16000
    assert (times[1::2] - times[::2]).sum() > 4


@needs_shared
def test_the_vocoder_writes_its_whole_signal_output(example, tmp_path):
    model = TRAINED / "piper_vocoder.onnx"
    features = np.random.default_rng(0).standard_normal((1, 192, 19), np.float32)
    np.save(tmp_path / "z.npy", features)
    example("vocoder_player.py", model, tmp_path / "z.npy", "-o", tmp_path / "speech.wav")
    (expected,) = onnx_session(model).run(None, {"z": features})
    assert_law([soundfile.read(tmp_path / "speech.wav")[0]], [expected.ravel()])


def test_a_custom_op_streams(example):
    assert example("custom_op.py") == "peak 0.50, delay 0.5 ms\n"
