"""Wrapping a whole-signal model of spectra in an STFT and its inverse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.errors import UsageError
from pulsejit.graph import Graph, Wire, dims, dsp
from pulsejit.graph.builder import axis_of

_TINY = 1e-20  # keeps the phase of a silent bin finite


@dataclass(frozen=True)
class Stft:
    """The option stft=. A window is an array, a name, or a name and a shorter length, as in "hann:400"."""

    size: int
    hop: int
    window: str | ArrayLike = "hann"
    gives: str | None = None

    def __post_init__(self) -> None:
        if self.gives not in (None, "mask", "spectrum"):
            raise UsageError(f'a spectral model gives a "mask" or a "spectrum", not {self.gives!r}')
        if self.size < 4:
            raise UsageError(f"an STFT of {self.size} points is too short; give its size, then its hop")

    @property
    def bins(self) -> int:
        return self.size // 2 + 1

    @property
    def taper(self) -> str | np.ndarray:
        if not isinstance(self.window, str):
            return np.asarray(self.window)
        name, _, length = self.window.partition(":")
        return (
            dsp.window_values(name, int(length))
            if length.isdecimal() and int(length) <= self.size
            else self.window
        )


@dataclass(frozen=True)
class Layout:
    """Where a port keeps the axes of a spectrum. All its other axes have extent 1."""

    port: str
    rank: int
    time: int
    frequency: int
    parts: int | None  # the axis of (real, imaginary); None for real values

    @classmethod
    def first_with(cls, bins: int, ports: Mapping[str, Wire], axes: Mapping[str, int]) -> Self | None:
        name = next((name for name, wire in ports.items() if bins in wire.shape), None)
        if name is None:
            return None
        wire = ports[name]
        # One frame a call may be stacked along any axis of extent 1, to the same effect.
        times = [axis for axis, extent in enumerate(wire.shape) if dims.symbols(extent)]
        times += [axis for axis, extent in enumerate(wire.shape) if extent == 1]
        time = axis_of(axes[name], wire.rank) if name in axes else next(iter(times), None)
        wide = {axis: extent for axis, extent in enumerate(wire.shape) if axis != time and extent != 1}
        if time is None or list(wide.values()) not in ([bins], [bins, 2], [2, bins]):
            raise UsageError(
                f"{name!r}, {wire.fact}, is not one channel of {bins} bins over time, real or as pairs; "
                "name its time axis with axes=, or wire it up with pulsejit.audio.stft"
            )
        by_extent = {extent: axis for axis, extent in wide.items()}
        return cls(name, wire.rank, time, by_extent[bins], by_extent.get(2))

    @property
    def order(self) -> list[int]:
        """The port's axes, those of a spectrum last."""
        known = [self.time, self.frequency, *([] if self.parts is None else [self.parts])]
        return [axis for axis in range(self.rank) if axis not in known] + known

    def to_port(self, x: Wire) -> Wire:
        return x.graph.transpose(x.graph.with_rank(x, self.rank), np.argsort(self.order).tolist())

    def from_port(self, x: Wire) -> Wire:
        return x.graph.squeeze(x.graph.transpose(x, self.order), *range(self.rank - 3 + (self.parts is None)))


def layouts(
    stft: Stft, inputs: Mapping[str, Wire], outputs: Mapping[str, Wire], axes: Mapping[str, int]
) -> tuple[Layout, Layout | None]:
    """Of the first input and the first output that have the STFT's bins."""
    source = Layout.first_with(stft.bins, inputs, axes)
    if source is None:
        shapes = ", ".join(f"{name}: {wire.fact}" for name, wire in inputs.items())
        raise UsageError(
            f"an STFT of {stft.size} points gives {stft.bins} bins, which no input has ({shapes})"
        )
    return source, Layout.first_with(stft.bins, outputs, axes)


def wave_to_wave(model: Graph, stft: Stft, symbol: str, second_stage: Graph | None = None) -> Graph:
    """From "audio" to "audio_out", both [1, symbol]. The model's other ports pass through.

    A `second_stage` maps [1, frame, sample] to the same, after the inverse FFT. It has learnt its own synthesis
    window, so its frames are simply summed, and silence lies around the wave in place of its reflection.
    """
    model.time_symbol()
    source, result = layouts(stft, model.inputs, model.outputs, {})
    graph = Graph()
    wave = graph.squeeze(graph.input("audio", (1, dims.symbol(symbol))), 0)
    length, overlap = wave.shape[0], stft.size - stft.hop
    if second_stage is None:
        spectrum = dsp.stft(wave, stft.size, stft.hop, stft.taper)
    else:  # with this much silence, every sample lies under the full number of frames
        padded = graph.pad(wave, 0, overlap, stft.size - 1)
        spectrum = dsp.stft(padded, stft.size, stft.hop, stft.taper, center=False)
    fed = source.to_port(dsp.magnitude(spectrum) if source.parts is None else spectrum)
    wires = [fed if name == source.port else _knob(graph, name, wire) for name, wire in model.inputs.items()]
    results = dict(zip(model.outputs, graph.call(model, *wires)))
    if result:
        with graph.named(f"{result.port}.applied", result.port):
            answer = result.from_port(results.pop(result.port))
            if dims.may_match(
                answer.shape[0], spectrum.shape[0]
            ):  # the last call of a model may have been padded
                answer = graph.slice(answer, 0, 0, spectrum.shape[0])
            spectrum = _applied(answer, spectrum, stft.gives)
        if second_stage is None:
            restored = dsp.istft(spectrum, stft.size, stft.hop, stft.taper, length=length)
        else:
            frames = graph.unsqueeze(graph.irfft(spectrum, stft.size), 0)
            frames = graph.squeeze(graph.call(second_stage, frames, name="second_stage")[0], 0)
            restored = graph.slice(dsp.overlap_add(frames, stft.hop), 0, overlap, length)
        with graph.named("istft"):
            graph.output("audio_out", graph.unsqueeze(restored, 0))
    for name, wire in results.items():
        graph.output(name, wire)
    graph.rate = model.rate
    return graph


def _knob(graph: Graph, name: str, wire: Wire) -> Wire:
    if not wire.fact.concrete:
        raise UsageError(f"input {name!r}, {wire.fact}, streams too, but an STFT feeds one input only")
    return graph.input(name, wire.shape, wire.dtype)


def _applied(answer: Wire, spectrum: Wire, gives: str | None) -> Wire:
    """The spectrum to invert, from the model's answer and the spectrum that it was given."""
    graph = spectrum.graph
    if answer.rank == 2:
        if gives == "spectrum":
            spectrum = spectrum / graph.unsqueeze(dsp.magnitude(spectrum) + _TINY, -1)
        return spectrum * graph.unsqueeze(answer, -1)
    return dsp.complex_product(answer, spectrum) if gives == "mask" else answer
