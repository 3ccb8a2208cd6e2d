"""Where a run's input comes from: an audio file, raw PCM on standard input, or NumPy files."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from pulsejit.artifact import Port
from pulsejit.audio import layout
from pulsejit.audio.arrays import load_arrays
from pulsejit.audio.resampling import resampler
from pulsejit.errors import UsageError
from pulsejit.runtime.program import Program

# For each stream, an array for each input.
Block = list[list[np.ndarray]]


class Source:
    """Opened before the model compiles, so that a bad file is reported at once; then fitted to it."""

    streams = 1
    rate: float | None = None  # of the audio as it is stored
    length: int | None = None  # in stored frames, if known beforehand
    position = 0  # the stored frames read so far

    def fit(self, program: Program, notify: Callable[[str], Any]) -> None:
        raise NotImplementedError

    def blocks(self, pulses: int) -> Iterator[Block]:
        """The whole input, about `pulses` pulses at a time. There is at least one block."""
        raise NotImplementedError


@dataclass
class Audio(Source):
    name: str
    read: Callable[[int], np.ndarray]  # up to so many frames, as float32 [time, channel]; none at the end
    channels: int
    rate: float | None = None
    length: int | None = None

    def fit(self, program: Program, notify: Callable[[str], Any]) -> None:
        self.port, *others = sorted(program.inputs, key=lambda port: port.axis is None)
        if others:
            raise UsageError(
                f"{self.name} feeds one input, but the model also takes {layout.described(others[0])}; "
                "pin it with constants=, or give every input in a .npz file"
            )
        wanted = layout.channels(self.port)
        if wanted not in (1, self.channels):
            takes = f"{wanted} channels or features" if wanted else "features"
            raise UsageError(
                f"{self.name} has {self.channels} channel(s), but input {layout.described(self.port)}, takes "
                f"{takes}; give audio that matches, a .npy file, or --stft for a model of spectra"
            )
        self.streams = self.channels if wanted == 1 else 1
        if self.rate and not self.port.rate:
            notify(f"the model has no rate, so {self.rate:g} Hz, that of {self.name}, is assumed")
        elif self.rate and self.rate != self.port.rate:
            notify(f"resampling {self.name} from {self.rate:g} Hz to the model's {self.port.rate:g} Hz")

    def blocks(self, pulses: int) -> Iterator[Block]:
        count, converter = pulses * self.port.frames, resampler(self.rate, self.port.rate, self.channels)
        if self.rate and self.port.rate:
            count = max(1, min(count, int(count * self.rate / self.port.rate)))
        ended = False
        while not ended:
            audio = self.read(count)
            self.position, ended = self.position + len(audio), not len(audio)
            audio = converter.resample_chunk(audio, last=ended) if converter else audio
            yield [[layout.to_port(self.port, part)] for part in np.hsplit(audio, self.streams)]


class Arrays(Source):
    """A .npy file for the only input, or a .npz file with an array for each, by name."""

    def __init__(self, path: Path) -> None:
        self.path, self.stored = path, load_arrays(path)
        self.mapped = list(self.stored) == [""]

    def fit(self, program: Program, notify: Callable[[str], Any]) -> None:
        self.ports, names = program.inputs, [port.name for port in program.inputs]
        if len(self.stored) == len(names) == 1:
            self.stored = dict(zip(names, self.stored.values()))
        if self.stored.keys() != set(names):
            held = "one array" if self.mapped else ", ".join(self.stored) or "nothing"
            raise UsageError(
                f"the model takes {', '.join(names)}, but {self.path} holds {held}; "
                "give a .npz file with an array for each, or pin some with constants="
            )
        self.first = next(port for port in self.ports if port.frames)
        shaped = {port: self._shaped(port, self.stored[port.name]) for port in self.ports}
        self.length = shaped[self.first].shape[self.first.axis or 0]
        self.pulses = max(a.shape[p.axis] // p.frames for p, a in shaped.items() if p.axis is not None)

    def _shaped(self, port: Port, array: np.ndarray) -> np.ndarray:
        """The array in the port's shape, of which it may lack the axes of extent 1."""
        ones = tuple(axis for axis, extent in enumerate(port.shape) if extent == 1 and axis != port.axis)
        shaped = np.expand_dims(array, ones) if array.ndim + len(ones) == len(port.shape) else array
        if shaped.ndim != len(port.shape) or shaped.shape != port.with_frames(
            0 if port.axis is None else shaped.shape[port.axis]
        ):
            raise UsageError(
                f"{self.path} has shape {array.shape}, which does not fit input {layout.described(port)}"
            )
        return shaped

    def blocks(self, pulses: int) -> Iterator[Block]:
        for start in range(0, self.pulses + 1, pulses):
            if self.mapped:  # a fresh mapping lets go of the pages that were read
                self.stored = {self.first.name: load_arrays(self.path)[""]}
            self.position = min((start + pulses) * self.first.frames, self.length or 0)
            arrays = [(port, self._shaped(port, self.stored[port.name])) for port in self.ports]
            yield [[layout.frames_of(p, a, start * p.frames, (start + pulses) * p.frames) for p, a in arrays]]


def open_source(name: str, files: ExitStack, rate: float | None, channels: int, pcm: str) -> Source:
    """`rate`, `channels` and `pcm` describe raw PCM; files speak for themselves."""
    if name == layout.PIPE:
        return Audio("standard input", lambda count: _read_pipe(count, channels, pcm), channels, rate)
    try:
        with open(name, "rb"):  # the system says why a file cannot be read, and libsndfile does not
            pass
        if Path(name).suffix.lower() in (".npy", ".npz"):
            return Arrays(Path(name))
        file = files.enter_context(soundfile.SoundFile(os.fsencode(name)))
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise UsageError(f"cannot read {name} as audio: {error.error_string}") from error
    except TypeError as error:  # how soundfile asks for the format of a .raw file
        raise UsageError(f"{name} has no header; pipe raw PCM in, with - as the input") from error

    def read(count: int) -> np.ndarray:
        try:
            return file.read(count, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise UsageError(f"cannot read {name} to its end: {error.error_string}") from error

    return Audio(name, read, file.channels, file.samplerate, file.frames)


def _read_pipe(count: int, channels: int, pcm: str) -> np.ndarray:
    """The whole frames that have arrived, so that a slow producer is not kept waiting for a full block."""
    (dtype, scale), pipe = layout.PCM[pcm], sys.stdin.buffer
    size = channels * dtype.itemsize
    data = pipe.read1(count * size)  # type: ignore[union-attr]
    data += pipe.read(-len(data) % size)
    if len(data) % size:
        raise UsageError(
            f"standard input ends inside a frame of {channels} {pcm}; check --pcm and --channels"
        )
    return np.frombuffer(data, dtype).reshape(-1, channels).astype(np.float32) / scale
