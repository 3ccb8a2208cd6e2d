"""Zero for each index that comes from junk, so that only the signal's own indices can set the stream's status."""

from collections.abc import Sequence
from dataclasses import replace

from pulsejit.graph import Node, Wire
from pulsejit.graph.indices import all_passed, guarded_loop, may_stray, surely_inside
from pulsejit.graph.movement import Take
from pulsejit.graph.op import BOOL, Fact
from pulsejit.graph.pulsed import StepIndex
from pulsejit.graph.scan import Scan
from pulsejit.pulsify.clock import Clock
from pulsejit.pulsify.signals import Final, Signal, Value


def without_junk_indices(clock: Clock, node: Node, operands: list[Value]) -> tuple[Node, list[Value]]:
    """The node to translate in place of `node`, and its pulsed operands."""
    if isinstance(node.op, Take):
        return node, [operands[0], _index(clock, node.op, node, operands[1])]
    if isinstance(node.op, Scan) and may_stray(node.op, node.inputs):
        return _loop(clock, node.op, node, operands)
    return node, operands


def _index(clock: Clock, op: Take, node: Node, index: Value) -> Value:
    size = node.inputs[0].shape[op.axis]
    if isinstance(index, Signal):
        index = clock.plain(index, node.inputs[1])
        return index if surely_inside(index.wire, size) else _zero_in_junk(clock, index)
    if isinstance(index, Final) and not surely_inside(index.wire, size):
        return replace(index, wire=clock.graph.where(_known(clock, [index]), index.wire, 0))
    return index


def _loop(clock: Clock, op: Scan, node: Node, operands: list[Value]) -> tuple[Node, list[Value]]:
    """Tell the body which frames are real, or else whether its final inputs are known yet."""
    place, counts = len(operands), Fact(BOOL, ())
    signals = [(value, wire) for value, wire in zip(operands, node.inputs) if isinstance(value, Signal)]
    finals = [value for value in operands if isinstance(value, Final)]
    flag: Value
    if signals:
        signal, original = signals[0]
        original = replace(original, fact=Fact(BOOL, (original.shape[signal.axis],)))
        every_frame = clock.graph.full([signal.pulse], True, BOOL)
        flag = _zero_in_junk(
            clock, Signal(every_frame, clock.timing(original), recompute=lambda _: every_frame)
        )
        if any(isinstance(value, Signal) and value.axis == 0 for value in op.split(operands)[1]):
            # The loop runs along time, so each iteration gets the flag of its own frame.
            op, place = replace(op, scanned=op.scanned + 1), op.carries + op.scanned
        else:
            counts = original.fact
    elif finals:
        flag, original = _known(clock, finals), replace(node.inputs[0], fact=counts)
    else:
        return node, operands
    inputs = (*node.inputs[:place], original, *node.inputs[place:])
    node = replace(node, op=guarded_loop(op, counts, place), inputs=inputs)
    return node, [*operands[:place], flag, *operands[place:]]


def _zero_in_junk(clock: Clock, signal: Signal) -> Signal:
    """A signal that can be recomputed at any delay still can."""

    def at(delay: int) -> Wire:
        return clock.masked(Signal(clock.read(signal, delay), replace(signal.timing, delay=delay)), 0)

    return Signal(at(signal.delay), signal.timing, recompute=at if signal.recompute else None)


def _known(clock: Clock, finals: Sequence[Final]) -> Wire:
    """Whether all these values are right by this step."""
    graph = clock.graph
    step, ready = graph.add(StepIndex()), [final.ready for final in finals if final.ready is not None]
    if len(ready) == len(finals):
        return step >= max(ready)
    return all_passed(graph, clock.symbol, clock.horizons)
