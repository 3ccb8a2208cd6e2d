"""Where a run's input comes from: an audio file, raw PCM on standard input, or NumPy files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pulsejit.artifact.artifact import Port
from pulsejit.audio import layout
from pulsejit.audio.arrays import load_arrays
from pulsejit.audio.resampling import resampler
from pulsejit.audio_files import sndfile
from pulsejit.errors import UsageError
from pulsejit.program import Program
from pulsejit.runtime import port_layout

# For each stream, an array for each input.
Block = list[list[np.ndarray]]

_FILE_SIGNATURES = (b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS", b"\x93NUMPY")


class Source:
    """Opened before the model compiles, so that a bad file is reported at once; then fitted to it."""

    streams = 1
    rate: float | None = None  # of the audio as it is stored
    length: int | None = None  # in stored frames, if known beforehand
    position = 0  # the stored frames read so far

    def fit(self, program: Program, notify: Callable[[str], object]) -> None:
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

    def fit(self, program: Program, notify: Callable[[str], object]) -> None:
        self.inputs, self.knobs = program.inputs, _starting_values(program)
        needed = [port for port in program.inputs if port not in self.knobs]
        self.port, *others = sorted(needed, key=lambda port: port.axis is None)
        if others:
            raise UsageError(
                f"{self.name} feeds one input, but the model also takes {port_layout.described(others[0])}; "
                "pin it with constants= or initial=, or give every input in a .npz file"
            )
        wanted = port_layout.channels(self.port) if port_layout.carries_audio(self.port) else None
        if wanted not in (1, self.channels):
            takes = f"{wanted} channels or features" if wanted else "features"
            raise UsageError(
                f"{self.name} has {self.channels} channel(s), but input {port_layout.described(self.port)}, takes "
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
            signals = (port_layout.to_port(self.port, part) for part in np.hsplit(audio, self.streams))
            yield [[self.knobs.get(port, signal) for port in self.inputs] for signal in signals]


class Arrays(Source):
    """A .npy file for the only input, or a .npz file with an array for each, by name."""

    def __init__(self, path: Path) -> None:
        self.path, self.stored = path, load_arrays(path)
        self.mapped = list(self.stored) == [""]

    def fit(self, program: Program, notify: Callable[[str], object]) -> None:
        self.inputs = program.inputs
        self.knobs = {
            port: x for port, x in _starting_values(program).items() if port.name not in self.stored
        }
        self.ports = [port for port in program.inputs if port not in self.knobs]
        names = [port.name for port in self.ports]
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
        self.length = self.first.frames_in(shaped[self.first])
        self.pulses = max(
            port.frames_in(array) // port.frames for port, array in shaped.items() if port.axis is not None
        )

    def _shaped(self, port: Port, array: np.ndarray) -> np.ndarray:
        """The array in the port's shape, of which it may lack the axes of extent 1."""
        ones = tuple(axis for axis, extent in enumerate(port.shape) if extent == 1 and axis != port.axis)
        shaped = np.expand_dims(array, ones) if array.ndim + len(ones) == len(port.shape) else array
        frames = shaped.shape[port.axis] if port.axis is not None and port.axis < shaped.ndim else 0
        if shaped.shape != port.with_frames(frames):
            raise UsageError(
                f"{self.path} has shape {array.shape}, which does not fit input {port_layout.described(port)}"
            )
        return shaped

    def blocks(self, pulses: int) -> Iterator[Block]:
        for start in range(0, self.pulses + 1, pulses):
            if self.mapped:  # a fresh mapping lets go of the pages that were read
                self.stored = {self.first.name: load_arrays(self.path)[""]}
            stop = start + pulses
            self.position = min(stop * self.first.frames, self.length or 0)
            yield [[self._part(port, start, stop) for port in self.inputs]]

    def _part(self, port: Port, start: int, stop: int) -> np.ndarray:
        """The input from one pulse to another."""
        if port in self.knobs:
            return self.knobs[port]
        array = self._shaped(port, self.stored[port.name])
        return port.cut(array, start * port.frames, stop * port.frames)


def _starting_values(program: Program) -> dict[Port, np.ndarray]:
    """The knobs that have one, which a source need not supply."""
    if not any(port.has_initial for port in program.inputs):
        return {}
    buffers = zip(program.inputs, program.stream().inputs)
    return {port: buffer.copy() for port, buffer in buffers if port.has_initial}


def open_source(name: str, files: ExitStack, rate: float | None, channels: int, pcm: str) -> Source:
    """`rate`, `channels` and `pcm` describe raw PCM; files speak for themselves."""
    if name == layout.PIPE:
        return Audio("standard input", _Pipe(channels, pcm).read, channels, rate)
    if Path(name).suffix.lower() in (".npy", ".npz"):
        return Arrays(Path(name))
    file = files.enter_context(closing(sndfile.Reader(name)))
    return Audio(name, file.read, file.channels, file.rate, file.length)


class _Pipe:
    """Raw PCM on standard input."""

    def __init__(self, channels: int, pcm: str) -> None:
        self.channels, self.pcm, self.started = channels, pcm, False

    def read(self, count: int) -> np.ndarray:
        """The whole frames that have arrived, so that a slow producer is not kept waiting for a full block."""
        (dtype, scale), pipe = layout.PCM[self.pcm], sys.stdin.buffer
        size = self.channels * dtype.itemsize
        data = pipe.read1(count * size)  # type: ignore[union-attr]
        data += pipe.read(-len(data) % size)
        if not self.started and data.startswith(_FILE_SIGNATURES):
            raise UsageError("standard input starts with a file's header, but - is raw PCM; name the file")
        self.started = True
        if len(data) % size:
            raise UsageError(
                f"standard input ends inside a frame of {self.channels} {self.pcm}; check --pcm and --channels"
            )
        return np.frombuffer(data, dtype).reshape(-1, self.channels).astype(np.float32) / scale
