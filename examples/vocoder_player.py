"""A vocoder that plays while it decodes: sound starts after a few frames, not after the sentence.

python examples/vocoder_player.py vocoder.onnx features.npy [-o speech.wav]

The model takes [1, feature, time] and gives [1, 1, sample], as the decoder of a Piper voice does.
Playing needs `pip install ".[live]"`.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile

import pulsejit

PULSE = 4


def decoded(model: str, features: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks of samples. The features could as well arrive from an acoustic model that is still running."""
    stream = pulsejit.compile(model, pulse=PULSE).stream()
    for start in range(0, features.shape[-1], PULSE):
        yield stream.push(features[..., start : start + PULSE])[0].ravel()
    yield stream.flush()[0].ravel()


def speaker(rate: int) -> Any:
    import sounddevice

    return sounddevice.OutputStream(rate, channels=1, dtype="float32")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Play features through a vocoder.")
    parser.add_argument("model")
    parser.add_argument("features")
    parser.add_argument("-o", "--output", help="write this file instead of playing")
    parser.add_argument("--sample-rate", type=int, default=22050)
    arguments = parser.parse_args()
    path, rate = arguments.output, arguments.sample_rate
    with soundfile.SoundFile(path, "w", rate, 1, "FLOAT") if path else speaker(rate) as sink:
        for block in decoded(arguments.model, np.load(arguments.features)):
            sink.write(block)
