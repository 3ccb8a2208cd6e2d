"""Delays that only the start of a signal needs, and how `settle` takes them away.

A wire has one delay for the whole of time, so whatever its first frame waits for, every frame waits for. There are
two such waits, and both end once a stream runs steps of silence before its signal, which are called its lead:

- A reflection at the start, or a use of the first frames, waits for those frames to come. If they come from the
  silence, they are worked out in advance, and become constants.
- Frames that a padding puts before the start cannot leave before the first step. A longer lead makes room.
"""

from functools import cached_property

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.movement import Pad, Slice
from pulsejit.graph.timing import Timing


class Start:
    """The start of a stream whose first `lead` steps carry no frame of the signal itself."""

    def __init__(self, source: Graph, lead: int, smallest_pulse: int) -> None:
        self.lead = lead
        self.missing_steps = 0  # that the lead would need, at most, for no padding to be held up
        self._source, self._smallest_pulse = source, smallest_pulse

    def note_delay(self, delay: int, pulse: Dim) -> None:
        """A wire could have this delay, were it not that none is below zero."""
        if delay < 0 and isinstance(pulse, int):
            self.missing_steps += dims.ceildiv(-delay, pulse)

    def in_silence(self, node: Node, timing: Timing, frame: int) -> np.ndarray | None:
        """The output of `node` for a silent signal, if `frame` of its input, with this timing, comes in the lead.

        Only the part of it that depends on the frames up to that one is the same for every signal.
        """
        if not isinstance(timing.pulse, int) or (timing.delay + frame) // timing.pulse >= self.lead:
            return None
        return self._silent_outputs.get(node.outputs[0])

    @cached_property
    def _silent_outputs(self) -> dict[Wire, np.ndarray]:
        """For all nodes that read the first frames, in one run. The source has the silence in front already."""
        source, symbol = self._source, self._source.time_symbol()
        sizes, given, unknown = {symbol: self._smallest_pulse}, {}, set[Wire]()
        for name, wire in source.inputs.items():
            if wire.fact.axis_with(symbol) is not None:
                given[wire] = np.zeros([max(0, dims.substitute(d, sizes)) for d in wire.shape], wire.dtype)
            elif name in source.initial:
                given[wire] = np.broadcast_to(source.initial[name], wire.shape)
            else:
                unknown.add(wire)
        wanted = []
        for node in source.live_nodes():
            if not unknown.isdisjoint(node.inputs):
                unknown.update(node.outputs)
            elif _reads_first_frames(node, symbol):
                wanted.append(node.outputs[0])
        try:
            return dict(zip(wanted, source.evaluator(wanted, sizes)(given)))
        except ModelError:  # the model does not take so short a signal, and the delays stay
            return {}


class EndlessSilence(Start):
    """A trial, which finds the delays that are left after enough silence, and how much is enough."""

    def __init__(self, source: Graph, smallest_pulse: int) -> None:
        super().__init__(source, 1 << 20, smallest_pulse)
        self.steps_needed = 1

    def in_silence(self, node: Node, timing: Timing, frame: int) -> np.ndarray | None:
        self.steps_needed = max(self.steps_needed, (timing.delay + frame) // timing.pulse + 1 - self.lead)
        output, op = node.outputs[0], node.op
        shape = output.fact.spliced(op.axis, 1, op.before).shape if isinstance(op, Pad) else output.shape
        return np.zeros(shape, output.dtype)


def _reads_first_frames(node: Node, symbol: str) -> bool:
    op = node.op
    if not isinstance(op, Pad | Slice) or node.inputs[0].fact.axis_with(symbol) != op.axis:
        return False
    return not op.symbols() if isinstance(op, Slice) else op.before != 0 and op.mode != "constant"
