"""Choosing a pulse before compiling, and a signal length that a program accepts."""

import math
import os
from typing import TYPE_CHECKING

from pulsejit import api
from pulsejit.artifact import cache
from pulsejit.compiler.digests import plain
from pulsejit.errors import UsageError
from pulsejit.inference.options import Options
from pulsejit.program import Program
from pulsejit.runtime import lengths
from pulsejit.runtime.audio_ports import holds_features

if TYPE_CHECKING:
    from pulsejit.graph import Wire

_MOST_TRIES = 1 << 16


def fast_pulse(model: object, symbol: str | None = None, **options: object) -> int | None:
    """A pulse for throughput. None if the model's own is fixed."""
    return _measured(model, symbol, options)[1] or None


def pulse_near(
    frames: int, model: object, symbol: str | None = None, *, waves_only: bool = False, **options: object
) -> int | None:
    """The longest legal pulse within `frames`, or else the smallest.

    None if the model's own is fixed, or with `waves_only` if it takes only features or tokens.
    """
    unit, _ = _measured(model, symbol, options, waves_only)
    return unit * max(frames // unit, 1) if unit else None


def _measured(
    model: object, symbol: str | None, options: Options, waves_only: bool = False
) -> tuple[int, int]:
    """`_measure`, remembered for files so that a warm start reads no model."""
    if not (isinstance(model, str | os.PathLike) and os.path.isfile(model)):
        return _measure(model, symbol, options, waves_only)
    status = os.stat(model)
    key = cache.key(
        "pulse",
        os.path.abspath(model),
        status.st_size,
        status.st_ctime_ns,
        symbol,
        plain(options),
        waves_only,
    )
    if entry := cache.read(key):
        return tuple(entry[0])
    measures = _measure(model, symbol, options, waves_only)
    cache.write(key, measures, {})
    return measures


def _measure(model: object, symbol: str | None, options: Options, waves_only: bool) -> tuple[int, int]:
    """The smallest pulse and a fast one, or zeros if the model is pulsed already, or lacks a wave that is asked for."""
    from pulsejit.compiler import long_pulse, pipeline
    from pulsejit.pulsify import smallest_pulse

    graph = api.load(model, symbol=symbol, **{"infer": True, **options})
    if graph.schedule or (
        waves_only and not any(_is_wave(wire, graph.rate) for wire in graph.inputs.values())
    ):
        return 0, 0
    source = pipeline.streamable(graph, symbol)
    return smallest_pulse(source, source.time_symbol())[0], long_pulse.fast_pulse(source)


def _is_wave(wire: "Wire", rate: float | None) -> bool:
    """Whether an input has a time axis, and floats that are not features."""
    fixed = [extent for extent in wire.shape if isinstance(extent, int)]
    return (
        wire.dtype.kind == "f" and len(fixed) < len(wire.shape) and not holds_features(math.prod(fixed), rate)
    )


def accepted_length(program: Program, least: int) -> int:
    """The first value of the time symbol, from `least` on, at which the whole-signal model has an output."""
    for length in range(least, least + max(_MOST_TRIES, 2 * program.smallest_pulse)):
        if lengths.unmet(program.artifact, length) is None:
            return length
    reason = lengths.unmet(program.artifact, least)
    raise UsageError(f"the model has no output for a signal of length {least}, or near it: {reason}")
