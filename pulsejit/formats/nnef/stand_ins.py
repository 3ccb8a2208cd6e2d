"""For ops that NNEF has no word for: the same result from ops that tract can run.

A stand-in becomes the body of the op's fragment. pulsejit's own reader never looks at it.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from pulsejit.formats.nnef.operations.windows import swapped_channels
from pulsejit.formats.nnef.spelling import BORDER_OF, Call, Operand, are_widths
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.composite import FFT, Conv, Deconv, DiagGather, Pool
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.composite.scatter import Scatter
from pulsejit.graph.compute import Map, OverlapAdd, Range, Reduce
from pulsejit.graph.movement import Pad, Slice, Take, Window
from pulsejit.graph.op import BOOL, FLOAT, Fact
from pulsejit.graph.pulsed import DeconvDelay, Delay, PulsePad, StepIndex, copied_frames
from pulsejit.graph.scan import Scan

_SERIES_BELOW = 0.01  # where three terms beat a difference that cancels
_NEVER = 1 << 60  # a position that no stream reaches


def _call(graph: Graph, name: str, result: Fact, *inputs: Wire, **named: object) -> Wire:
    return graph.add(Call(name, named, results=Fact(result.dtype, result.shape)), *inputs)


def _map(op: Map, graph: Graph, *operands: Wire) -> Wire | None:
    a, b, real = operands[0], operands[-1], operands[0].dtype.kind == "f"
    match op.function:
        case "min" | "max":  # of booleans
            return a & b if op.function == "min" else a | b
        case "equal":
            return ~graph.map("xor", a, b)
        case "single_sin" | "single_cos":
            return graph.map(op.function.removeprefix("single_"), a)
        case "expm1":
            series = a * (1 + a * (0.5 + a / 6))
            return graph.where(graph.map("abs", a) < _SERIES_BELOW, series, graph.map("exp", a) - 1)
        case "log1p":
            series = a * (1 - a * (0.5 - a / 3))
            return graph.where(graph.map("abs", a) < _SERIES_BELOW, series, graph.map("log", a + 1))
        case "floordiv" if real:
            return graph.map("floor", a / b)
        case "floordiv":
            return a / b - graph.cast(graph.map("sign", a - a / b * b) * graph.map("sign", b) < 0, a.dtype)
        case "mod":
            return a - a // b * b
        case "fmod" if real:
            return a - b * graph.map("sign", a / b) * graph.map("floor", graph.map("abs", a / b))
        case "fmod":
            return a - b * (a / b)
    return None


def _reduce(op: Reduce, graph: Graph, x: Wire) -> Wire:
    return graph.add(op, graph.cast(x, FLOAT)) > 0


def _range(op: Range, graph: Graph) -> Wire:
    counted = graph.add(Call("tract_core_range", {}, [0, op.count, 1], op.infer()))
    index = _call(graph, "tract_core_cast", op.infer(), counted, to="i64")
    index = index if op.step == 1 else index * op.step
    return index if op.start == 0 else index + graph.dim_value(op.start)


def _slice(op: Slice, graph: Graph, x: Wire) -> Wire:
    reach = (op.count - 1) * abs(op.step)
    covered = graph.slice(x, op.axis, op.start if op.step > 0 else op.start - reach, reach + 1)
    return _call(
        graph, "tract_core_downsample", op.infer(x.fact), covered, axis=op.axis, stride=op.step, modulo=0
    )


def _pad(op: Pad, graph: Graph, x: Wire) -> Wire:
    extent = x.shape[op.axis]
    if op.mode == "constant":
        before, after = (
            graph.full(x.fact.spliced(op.axis, 1, width).shape, op.value, x.dtype)
            for width in (op.before, op.after)
        )
        return graph.concat([before, x, after], op.axis)
    index, last = graph.range(-op.before, op.before + extent + op.after), graph.dim_value(extent - 1)
    if op.mode == "wrap":
        return graph.gather(x, index % (last + 1), op.axis)
    if op.mode == "reflect":  # a border wider than the signal reflects again
        index %= graph.map("max", 2 * last, 1)
    return graph.gather(x, copied_frames(graph, index, last, op.mode), op.axis)


def _window(op: Window, graph: Graph, x: Wire) -> Wire:
    result = op.infer(x.fact)
    starts = graph.unsqueeze(graph.range(0, result.shape[op.axis], op.stride), 1)
    positions = starts + graph.range(0, op.size, op.dilation)
    return _call(graph, "tract_core_gather", result, x, positions, axis=op.axis)


def _take(op: Take, graph: Graph, x: Wire, index: Wire) -> Wire:
    result = op.infer(x.fact, index.fact)
    others = [axis for axis in range(x.rank) if axis != op.axis]
    if all(index.shape[axis] == 1 for axis in others):
        return _call(graph, "tract_core_gather", result, x, graph.squeeze(index, *others), axis=op.axis)
    x, index = graph.broadcast(x, result.spliced(op.axis, 1, 1).shape), graph.broadcast(index, result.shape)
    return _call(graph, "tract_core_gather_elements", result, x, index, axis=op.axis)


def _scatter(op: Scatter, graph: Graph, x: Wire, updates: Wire, *coordinates: Wire) -> Wire:
    indices = graph.concat([graph.unsqueeze(coordinate, -1) for coordinate in coordinates], -1)
    return _call(graph, "tract_core_scatter_nd", x.fact, x, indices, updates, reduction=op.reduction)


def _overlap_add(op: OverlapAdd, graph: Graph, x: Wire) -> Wire:
    """A transposed convolution in which each tap is a channel, with a weight of one at its own place."""
    size, others = x.shape[op.axis + 1], [axis for axis in range(x.rank) if not 0 <= axis - op.axis < 2]
    taps = graph.transpose(x, [*others, op.axis + 1, op.axis])
    places = graph.range(0, size)
    weights = graph.unsqueeze(graph.cast(graph.map("equal", graph.unsqueeze(places, 1), places), x.dtype), 1)
    rows = graph.reshape(taps, (dims.product(taps.shape[:-2]), *taps.shape[-2:]))
    sums = graph.deconv(rows, weights, strides=op.stride, dilations=op.dilation)
    return graph.move_axis(graph.reshape(sums, (*taps.shape[:-2], sums.shape[-1])), -1, op.axis)


def _deconv(op: Deconv, graph: Graph, x: Wire, weights: Wire) -> Wire:
    inside = op if are_widths(op.pads) else replace(op, pads=((0, 0),) * len(op.pads))
    geometry = {"padding": list(inside.pads), "stride": list(op.strides), "dilation": list(op.dilations)}
    operands = x, swapped_channels(weights, op.groups)
    y = _call(graph, "deconv", inside.infer(x.fact, weights.fact), *operands, **geometry, groups=op.groups)
    for axis, (before, after) in enumerate(op.pads if inside is not op else (), 2):
        y = graph.pad(y, axis, -before, -after)
    return y


def _conv(op: Conv, graph: Graph, x: Wire, weights: Wire) -> Wire:
    if x.dtype != FLOAT:
        return op.expand(graph, x, weights)
    for axis, (before, after) in enumerate(op.pads, 2):
        x = graph.pad(x, axis, before, after)
    return graph.add(replace(op, pads=((0, 0),) * len(op.pads)), x, weights)


def _step_index(op: StepIndex, graph: Graph) -> Wire:
    one = graph.const([1])
    return graph.squeeze(_call(graph, "tract_pulse_cumsum", one.fact, one, axis=0, exclusive=True, skip=0), 0)


def _pulse_pad(op: PulsePad, graph: Graph, x: Wire) -> Wire | None:
    overlap = dims.dim(x.shape[op.axis] - op.pulse)
    if op.mode == "reflect" or op.delay < 0 or not (isinstance(overlap, int) and overlap >= 0):
        return None
    if x.dtype not in (FLOAT, BOOL):  # tract fills with a float32, so other types choose by a mask
        if op.mode != "constant":
            return None
        real = graph.full(x.shape, True, BOOL)
        return graph.where(graph.add(replace(op, value=False), real), x, op.value)
    frames = graph.cast(x, FLOAT)
    # With `before` at zero, tract leaves alone the steps that do not hold the frame to be copied.
    before = op.delay if op.mode == "constant" else 0
    named = {"axis": op.axis, "before": before, "begin_input": op.delay, "after": 0, "end_input": _NEVER}
    if op.length is not None:
        named |= {"after": _NEVER, "end_input": dims.dim(op.length + op.delay)}
    options = {"border": BORDER_OF[op.mode], "value": float(op.value), "overlap": overlap}
    return graph.cast(_call(graph, "tract_pulse_pulse_pad", frames.fact, frames, **named, **options), x.dtype)


def _delay(op: Delay, graph: Graph, x: Wire) -> Wire:
    frames = graph.add(replace(op, fill=0), x)
    return graph.add(PulsePad(op.axis, x.shape[op.axis], op.history, None, value=op.fill), frames)


def _deconv_delay(op: DeconvDelay, graph: Graph, x: Wire) -> Wire | None:
    """The n-th pulse of each step's sums belongs n steps later."""
    pulse = op.infer(x.fact).shape[op.axis]
    if not isinstance(pulse, int):
        return None
    whole_pulses = graph.pad(x, op.axis, 0, -op.overlap % pulse)
    total, *later = graph.chunks(whole_pulses, op.axis, 1 + math.ceil(op.overlap / pulse))
    for steps, part in enumerate(later, 1):
        total = total + graph.add(Delay(op.axis, steps * pulse), part)
    return total


def _expansion(op: DiagGather | FFT | Pool, graph: Graph, x: Wire) -> Wire:
    return op.expand(graph, x)


# A stand-in returns None where tract has no way to compute the op.
STAND_INS: dict[type, Callable[..., Wire | None]] = {
    Conv: _conv,
    Deconv: _deconv,
    DeconvDelay: _deconv_delay,
    Delay: _delay,
    DiagGather: _expansion,
    FFT: _expansion,
    Map: _map,
    Noise: lambda *_: None,  # NNEF has no bitwise arithmetic to hash with
    OverlapAdd: _overlap_add,
    Pad: _pad,
    Pool: _expansion,
    PulsePad: _pulse_pad,
    Range: _range,
    Reduce: _reduce,
    Scatter: _scatter,
    Slice: _slice,
    Take: _take,
    StepIndex: _step_index,
    Window: _window,
}


def scan_step(op: Scan, body: str, graph: Graph, *inputs: Wire) -> list[Wire]:
    """One iteration as tract sees it, with the scanned axis kept; it calls the fragment `body`."""
    carries, chunks, full = op.split(inputs)
    facts = tuple(Fact(wire.dtype, wire.shape) for wire in op.body.outputs.values())
    results = graph.add(
        Call(body, {}, results=facts), *carries, *(graph.squeeze(x, 0) for x in chunks), *full
    )
    return [*results[: op.carries], *(graph.unsqueeze(wire, 0) for wire in results[op.carries :])]


def scan(op: Scan, step: str, lasting: bool, graph: Graph, *inputs: Wire) -> tuple[Wire, ...]:
    """`step` is the fragment of `scan_step`. A `lasting` loop keeps its carries from step to step."""
    chunk = -1 if op.reverse else 1
    # tract knows a mask's formula, and in a body would apply it to the chunk's own coordinates.
    inputs = tuple(
        graph.gather(x, graph.range(0, x.shape[0]), 0)
        if x.dtype.kind != "f" and 0 <= index - op.carries < op.scanned
        else x
        for index, x in enumerate(inputs)
    )
    carries, scanned, full = op.split([(f"in{index}", Operand(index)) for index in range(len(inputs))])
    results = [f"out{index}" for index in range(len(op.body.outputs))]
    named = {
        "body": step,
        "scan": [(*entry, 0, chunk) for entry in scanned],
        "full": full,
        "state": [(*entry, result) for entry, result in zip(carries, results)],
        "output": [(name, "last" if i < op.carries else "full", 0, chunk) for i, name in enumerate(results)],
        "skip": 0,
        "reset_every_turn": not lasting,
    }
    return graph.add(Call("tract_core_scan", named, [], op.infer(*(wire.fact for wire in inputs))), *inputs)
