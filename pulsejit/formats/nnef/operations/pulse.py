"""The operations of a model that tract has pulsed. tract counts positions, which are frames plus delay."""

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.operations.movement import mode_of
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.pulsed import Delay, PulsePad


@operation()
def tract_pulse_delay(nnef: Interpreter, input: Wire, axis: int, delay: int, overlap: int) -> Wire:
    return nnef.graph.add(Delay(axis, delay, overlap), input)


@operation()
def tract_pulse_mask(nnef: Interpreter, input: Wire, axis: int, begin: int, end: Dim, value: float) -> Wire:
    return tract_pulse_pulse_pad(nnef, input, axis, begin, 1, begin, end, "constant", value)


@operation()
def tract_pulse_pulse_pad(
    nnef: Interpreter, input: Wire, axis: int, before: int, after: Dim, begin_input: int, end_input: Dim,
    border: str, value: float = 0.0, overlap: int = 0,
) -> Wire:  # fmt: skip
    """All positions before `begin_input` are filled; only the last `before` of them are ever real."""
    graph, mode = nnef.graph, mode_of(border)
    count = input.shape[axis_of(axis, input.rank)]
    pulse, length = dims.dim(count - overlap), None if after == 0 else dims.dim(end_input - begin_input)
    if mode == "reflect" or dims.bounds(pulse)[0] < 1:
        raise ModelError(f"a {border!r} border with an overlap of {overlap} does not fit {input.fact}")
    # The last real frame must still be at hand while the frames after it are made.
    history = dims.bounds(after)[1] if mode == "edge" else 0
    if history and overlap:
        raise ModelError("a replicated border on overlapping pulses is not supported")
    frames = graph.add(Delay(axis, 0, history), input) if history else input
    padded = graph.add(PulsePad(axis, pulse, begin_input + history, length, mode, value), frames)
    return graph.slice(padded, axis, history, count)
