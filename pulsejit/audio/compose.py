"""Joining whole-signal graphs into one, which then compiles to one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pulsejit.api import load
from pulsejit.audio import blocks
from pulsejit.compiler.user_graph import Graph
from pulsejit.errors import UsageError
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of

_TINY = 1e-20  # keeps the phase of a silent bin finite


def _whole_signal(graph: Graph) -> Graph:
    if graph.schedule:
        raise UsageError("only whole-signal graphs compose: load a model streamed by hand with axes= too")
    return graph


def chain(*models: Any) -> Graph:
    """Feed each model's outputs to the next one's inputs, in order. A model is whatever `load` takes."""
    if not models:
        raise UsageError("chain needs at least one model")
    stages = [_whole_signal(load(model)) for model in models]
    graph = Graph()
    wires = tuple(graph.input(name, wire.shape, wire.dtype) for name, wire in stages[0].inputs.items())
    rates = []
    for number, stage in enumerate(stages, 1):
        if rate := stage.rate:
            symbol = graph.time_symbol()
            rates.append(rate * _growth(tuple(graph.inputs.values()), symbol) / _growth(wires, symbol))
            if not np.isclose(float(rates[-1]), float(rates[0])):
                given = float(rate * rates[0] / rates[-1])
                raise UsageError(f"model {number} takes {rate:g} frames per second, but would get {given:g}")
        with graph.named(f"stage{number}"):
            wires = graph.call(stage, *wires, name=f"stage{number}")
    graph.outputs = dict(zip(stages[-1].outputs, wires))
    return load(graph, rate=float(rates[0])) if rates else graph


def _growth(wires: tuple[Wire, ...], symbol: str) -> Any:
    """The frames that the first streamed wire gains per unit of time."""
    return next(filter(None, (dims.slope(extent, symbol) for wire in wires for extent in wire.shape)), 1)


@dataclass(frozen=True)
class _Layout:
    """Where a port keeps the axes of a spectrum. All its other axes have extent 1."""

    rank: int
    time: int
    frequency: int
    parts: int | None  # the axis of (real, imaginary); None for real values

    @classmethod
    def of(cls, name: str, wire: Wire, bins: int, time: int | None) -> "_Layout":
        shape = wire.shape
        if time is None:
            # One frame a call may be stacked along any axis of extent 1, to the same effect.
            symbolic = [axis for axis, extent in enumerate(shape) if dims.symbols(extent)]
            time = next(iter(symbolic), shape.index(1) if 1 in shape else None)
        else:
            time = axis_of(time, wire.rank)
        wide = {axis: extent for axis, extent in enumerate(shape) if axis != time and extent != 1}
        if time is None or list(wide.values()) not in ([bins], [bins, 2], [2, bins]):
            raise UsageError(
                f"{name!r}, {wire.fact}, is not one channel of {bins} bins over time, real or as pairs; "
                "name its time axis with axes=, or wire it up with pulsejit.audio.stft"
            )
        axes = {extent: axis for axis, extent in wide.items()}
        return cls(wire.rank, time, axes[bins], axes.get(2))

    @property
    def order(self) -> list[int]:
        """The port's axes, those of a spectrum last."""
        known = [self.time, self.frequency, *([] if self.parts is None else [self.parts])]
        return [axis for axis in range(self.rank) if axis not in known] + known

    def to_port(self, x: Wire) -> Wire:
        return x.graph.transpose(x.graph.with_rank(x, self.rank), np.argsort(self.order).tolist())

    def from_port(self, x: Wire) -> Wire:
        return x.graph.squeeze(x.graph.transpose(x, self.order), *range(self.rank - 3 + (self.parts is None)))


def spectral(
    model: Any, size: int, hop: int, window: str | np.ndarray = "hann", gives: str | None = None, *,
    state: Mapping[str, str] | None = None, axes: Mapping[str, int] | None = None,
    context: Mapping[str, int] | None = None, rate: float | None = None, settle: int | None = None,
    **options: Any,
) -> Graph:  # fmt: skip
    """Wrap a model of spectra in an STFT and its inverse, from "audio" to "audio_out", both [1, T].

    The model's first input and first output with `size // 2 + 1` bins are used; other ports pass through.
    An input with an axis of two takes (real, imaginary), and one without takes magnitudes. The model `gives`
    a "mask" or a "spectrum"; by default a real output is a mask and a complex one a spectrum.
    `rate` and `settle` count samples. The other options are those of `load`, for the model.
    """
    if gives not in (None, "mask", "spectrum"):
        raise UsageError(f'a spectral model gives a "mask" or a "spectrum", not {gives!r}')
    if size < 4:
        raise UsageError(f"an STFT of {size} points is too short; give its size, then its hop")
    inner, bins, axes = _whole_signal(load(model, **options)), size // 2 + 1, dict(axes or {})
    inputs = {name: wire for name, wire in inner.inputs.items() if name not in (state or {})}
    outputs = {name: wire for name, wire in inner.outputs.items() if name not in (state or {}).values()}
    source, result = _with_bins(inputs, bins), _with_bins(outputs, bins)
    if source is None:
        shapes = ", ".join(f"{name}: {wire.fact}" for name, wire in inputs.items())
        raise UsageError(f"an STFT of {size} points gives {bins} bins, which no input has ({shapes})")
    if state is None and not axes:
        inner.time_symbol()
    ports = {source: inputs[source], **({result: outputs[result]} if result else {})}
    layouts = {name: _Layout.of(name, wire, bins, axes.get(name)) for name, wire in ports.items()}
    if state is not None or axes:
        axes |= {name: layout.time for name, layout in layouts.items()}
        inner = load(inner, state=state or {}, axes=axes, context=context)

    graph = Graph()
    wave = graph.input("audio", (1, "T"))
    spectrum = blocks.stft(graph.squeeze(wave, 0), size, hop, window)
    fed = layouts[source].to_port(blocks.magnitude(spectrum) if layouts[source].parts is None else spectrum)
    wires = [fed if name == source else _knob(graph, name, wire) for name, wire in inner.inputs.items()]
    results = dict(zip(inner.outputs, graph.call(inner, *wires)))
    if result:
        with graph.named(f"{result}.applied", result):
            answer = layouts[result].from_port(results.pop(result))
            if axes:  # the last call of a model streamed by hand is padded
                answer = graph.slice(answer, 0, 0, spectrum.shape[0])
            spectrum = _applied(answer, spectrum, gives)
        restored = blocks.istft(spectrum, size, hop, window, length=wave.shape[1])
        with graph.named("istft"):
            graph.output("audio_out", graph.unsqueeze(restored, 0))
    for name, wire in results.items():
        graph.output(name, wire)
    return load(graph, rate=rate or inner.rate, settle=settle)


def _with_bins(ports: Mapping[str, Wire], bins: int) -> str | None:
    return next((name for name, wire in ports.items() if bins in wire.shape), None)


def _knob(graph: Graph, name: str, wire: Wire) -> Wire:
    if not wire.fact.concrete:
        raise UsageError(f"input {name!r}, {wire.fact}, streams too, but an STFT feeds one input only")
    return graph.input(name, wire.shape, wire.dtype)


def _applied(answer: Wire, spectrum: Wire, gives: str | None) -> Wire:
    """The spectrum to invert, from the model's answer and the spectrum that it was given."""
    graph = spectrum.graph
    if answer.rank == 2:
        if gives == "spectrum":
            spectrum = spectrum / graph.unsqueeze(blocks.magnitude(spectrum) + _TINY, -1)
        return spectrum * graph.unsqueeze(answer, -1)
    if gives != "mask":
        return answer
    (a, b), (c, d) = (graph.chunks(x, -1, 2) for x in (answer, spectrum))
    return graph.concat([a * c - b * d, a * d + b * c], -1)
