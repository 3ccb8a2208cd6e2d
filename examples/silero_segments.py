"""Speech segments from Silero VAD, each printed as soon as it ends.

python examples/silero_segments.py silero_vad.onnx speech.wav

The model, from github.com/snakers4/silero-vad, wants 64 old samples before each 512 new ones.
Its preset keeps them, so the stream takes blocks of any length.
"""

import argparse
from collections.abc import Iterable, Iterator

import soundfile
import soxr

import pulsejit

RATE, HOP = 16000, 512
BLOCK = 4000  # samples a push, as a microphone might deliver them
STARTS, ENDS = 0.5, 0.35  # two thresholds, so that a score near one of them does not flicker
PAUSE = 4  # calls below ENDS that close a segment


def scores(model: str, recording: str) -> Iterator[float]:
    """The probability of speech in each hop."""
    stream = pulsejit.compile(model).stream()
    wave, rate = soundfile.read(recording, dtype="float32", always_2d=True)
    mono = soxr.resample(wave.mean(1), rate, RATE)
    for start in range(0, len(mono), BLOCK):
        yield from stream.push(mono[None, start : start + BLOCK])[0][0]
    yield from stream.flush()[0][0]


def segments(probabilities: Iterable[float]) -> Iterator[tuple[int, int]]:
    """The first hop of each segment, and the one after its last."""
    start, end = None, 0
    for hop, score in enumerate(probabilities):
        if score >= (STARTS if start is None else ENDS):
            start, end = hop if start is None else start, hop + 1
        elif start is not None and hop + 1 - end >= PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the start and end of speech, in seconds.")
    parser.add_argument("model")
    parser.add_argument("recording")
    arguments = parser.parse_args()
    for first, last in segments(scores(arguments.model, arguments.recording)):
        print(f"{first * HOP / RATE:.3f} {last * HOP / RATE:.3f}", flush=True)
