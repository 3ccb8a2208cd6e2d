"""Where a run's audio goes: an audio file, or raw PCM."""

from collections.abc import Callable
from typing import IO

import numpy as np

from pulsejit.audio import layout
from pulsejit.audio.resampling import resampler
from pulsejit.audio_files import sndfile


class RawWriter:
    """Raw PCM, with the interface of `sndfile.Writer`."""

    def __init__(self, file: IO[bytes], pcm: str, channels: int) -> None:
        self.file, self.channels, self.frames = file, channels, 0
        self.dtype, self.scale = layout.PCM[pcm]
        self.change = None if self.dtype.kind == "f" else f"rounded to {8 * self.dtype.itemsize} bits"

    def write(self, audio: np.ndarray) -> None:
        self.frames += len(audio)
        if self.change:
            audio = np.minimum(np.rint(audio.astype(float) * self.scale), self.scale - 1)
        self.file.write(audio.astype(self.dtype, copy=False).tobytes())
        self.file.flush()

    def finish(self) -> None:
        self.file.flush()


class AudioSink:
    """Takes [time, channel] at the model's rate. What it must change in the samples, it reports."""

    def __init__(
        self, writer: RawWriter | sndfile.Writer, model_rate: float | None, rate: float | None
    ) -> None:
        self.writer, self.clipped, self.peak = writer, 0, 0.0
        self.resampler = resampler(model_rate, rate, writer.channels)

    def write(self, audio: np.ndarray) -> None:
        audio = np.ascontiguousarray(audio, np.float32)
        self._put(self.resampler.resample_chunk(audio) if self.resampler else audio)

    def finish(self, length: int | None, notify: Callable[[str], object]) -> None:
        """Resampling there and back may gain or lose a frame: `length` is how many there should be."""
        writer = self.writer
        if self.resampler:
            tail = self.resampler.resample_chunk(np.zeros((0, writer.channels), np.float32), last=True)
            count = len(tail) if length is None else max(length - writer.frames, 0)
            self._put(np.pad(tail[:count], ((0, max(count - len(tail), 0)), (0, 0))))
        writer.finish()
        if writer.change and writer.frames:
            notify(f"the samples were {writer.change}; .wav keeps them as floats")
        if self.clipped:
            notify(f"{self.clipped} samples were clipped, or were not numbers; the peak was {self.peak:.3g}")

    def _put(self, audio: np.ndarray) -> None:
        if self.writer.change:
            self.clipped += int(np.count_nonzero(~(np.abs(audio) <= 1)))
            self.peak = float(np.nanmax(np.abs(audio), initial=self.peak))
            audio = np.nan_to_num(audio).clip(-1, 1)
        self.writer.write(audio)
