"""Draws the README's picture: noisy speech, and the same after a denoiser.

    python examples/spectrograms.py DeepFilterNet3_onnx.tar.gz docs/denoised.png

It needs the `plot` extra, and the program espeak-ng, which speaks the sentence.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr
from matplotlib.figure import Figure
from PIL import Image

from pulsejit import audio

RATE = 48000
SENTENCE = "A small boat drifted past the harbour wall, just as the rain began."
SPEECH_TO_NOISE_DB = 5


def spoken(sentence: str, folder: Path) -> np.ndarray:
    subprocess.run(["espeak-ng", "-s", "150", "-w", folder / "speech.wav", sentence], check=True)
    speech, rate = soundfile.read(folder / "speech.wav")
    return 0.5 * np.pad(soxr.resample(speech, rate, RATE), (RATE // 2, 0))


def with_pink_noise(speech: np.ndarray) -> np.ndarray:
    white = np.fft.rfft(np.random.default_rng(0).standard_normal(len(speech)))
    hertz = np.fft.rfftfreq(len(speech), 1 / RATE)
    noise = np.fft.irfft(white / np.sqrt(np.maximum(hertz, 50)), len(speech))
    return speech + noise * speech.std() / noise.std() * 10 ** (-SPEECH_TO_NOISE_DB / 20)


def draw(waves: dict[str, np.ndarray], picture: str) -> None:
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    panels = figure.subplots(1, len(waves), sharey=True)
    for panel, (title, wave) in zip(panels, waves.items()):
        *_, image = panel.specgram(wave, NFFT=1024, Fs=RATE, noverlap=768, cmap="magma", vmin=-105, vmax=-45)
        panel.set(title=title, xlabel="seconds", ylim=(0, 8000))
    panels[0].set_ylabel("Hz")
    figure.colorbar(image, label="dB per Hz")
    figure.savefig(picture, dpi=100)
    Image.open(picture).convert("RGB").quantize(64).save(picture, optimize=True)  # a palette keeps it small


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw noisy speech before and after a denoiser.")
    parser.add_argument("model")
    parser.add_argument("picture")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        noisy = with_pink_noise(spoken(SENTENCE, folder))
        soundfile.write(folder / "noisy.wav", noisy, RATE, "FLOAT")
        audio.run(arguments.model, folder / "noisy.wav", folder / "clean.wav")
        clean, _ = soundfile.read(folder / "clean.wav")
    draw({"Before: synthetic speech in pink noise": noisy, "After": clean}, arguments.picture)


if __name__ == "__main__":
    main()
