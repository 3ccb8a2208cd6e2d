"""Choosing a pulse before compiling, and a signal length that a program accepts."""

import os

from pulsejit import api
from pulsejit.artifact import cache
from pulsejit.compiler.digests import plain
from pulsejit.errors import UsageError
from pulsejit.inference.options import Options
from pulsejit.program import Program
from pulsejit.runtime import lengths

_MOST_TRIES = 1 << 16


def fast_pulse(model: object, symbol: str | None = None, **options: object) -> int | None:
    """A pulse for throughput. None if the model's own is fixed."""
    return _measured(model, symbol, options)[1] or None


def pulse_near(frames: int, model: object, symbol: str | None = None, **options: object) -> int | None:
    """The longest legal pulse within `frames`, or else the smallest. None if the model's own is fixed."""
    unit, _ = _measured(model, symbol, options)
    return unit * max(frames // unit, 1) if unit else None


def _measured(model: object, symbol: str | None, options: Options) -> tuple[int, int]:
    """`_measure`, remembered for files so that a warm start reads no model."""
    if not (isinstance(model, str | os.PathLike) and os.path.isfile(model)):
        return _measure(model, symbol, options)
    status = os.stat(model)
    key = cache.key(
        "pulse", os.path.abspath(model), status.st_size, status.st_ctime_ns, symbol, plain(options)
    )
    if entry := cache.read(key):
        return tuple(entry[0])
    measures = _measure(model, symbol, options)
    cache.write(key, measures, {})
    return measures


def _measure(model: object, symbol: str | None, options: Options) -> tuple[int, int]:
    """The smallest pulse and a fast one, or zeros if the model is pulsed already."""
    from pulsejit.compiler import long_pulse, pipeline
    from pulsejit.pulsify import smallest_pulse

    graph = api.load(model, symbol=symbol, **{"infer": True, **options})
    if graph.schedule:
        return 0, 0
    source = pipeline.streamable(graph, symbol)
    return smallest_pulse(source, source.time_symbol())[0], long_pulse.fast_pulse(source)


def accepted_length(program: Program, least: int) -> int:
    """The first value of the time symbol, from `least` on, at which the whole-signal model has an output."""
    for length in range(least, least + max(_MOST_TRIES, 2 * program.smallest_pulse)):
        if lengths.unmet(program.artifact, length) is None:
            return length
    reason = lengths.unmet(program.artifact, least)
    raise UsageError(f"the model has no output for a signal of length {least}, or near it: {reason}")
