"""Joining whole-signal graphs into one, which then compiles to one step."""

from fractions import Fraction
from typing import Any

import numpy as np

from pulsejit.api import load
from pulsejit.compiler.user_graph import Graph
from pulsejit.errors import UsageError
from pulsejit.graph import Wire, dims


def _whole_signal(graph: Graph) -> Graph:
    if graph.schedule:
        raise UsageError("only whole-signal graphs compose: load a model streamed by hand with axes= too")
    return graph


def chain(*models: object) -> Graph:
    """One graph that feeds the outputs of each of `models` to the next. A model is whatever `load` takes.

    Example:

        twice = audio.chain(model, model)
    """
    if not models:
        raise UsageError("chain needs at least one model")
    stages = [_whole_signal(load(model, infer=True)) for model in models]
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


def _growth(wires: tuple[Wire, ...], symbol: str) -> Fraction:
    """The frames that the first streamed wire gains per unit of time."""
    return next(
        filter(None, (dims.slope(extent, symbol) for wire in wires for extent in wire.shape)), Fraction(1)
    )


def spectral(
    model: object,
    size: int,
    hop: int,
    window: str | np.ndarray = "hann",
    gives: str | None = None,
    **options: Any,
) -> Graph:
    """Wrap a `model` of spectra in an STFT and its inverse, from "audio" to "audio_out", both [1, T].

    `size`, `hop` and `window` are as for `stft`. The model's first input and first output with `size // 2 + 1` bins
    are used; other ports pass through. An input with an axis of two takes (real, imaginary), and one without takes
    magnitudes. The model `gives` a "mask" or a "spectrum"; by default a real output is a mask and a complex one a
    spectrum. `rate` and `settle` count samples. The other `options` are those of `load`, for the model.

    Example:

        denoiser = audio.spectral("gtcrn.onnx", 512, 256, "sqrt-hann", rate=16000)
    """
    return load(model, stft=(size, hop, window, gives), **options)
