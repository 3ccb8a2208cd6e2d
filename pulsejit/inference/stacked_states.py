"""An output that stacks the next values of several states, which the caller is meant to take apart again.

    inputs: x, h, c        outputs: y, state_out = stack(new_h, new_c)

Ending the model at `new_h` and `new_c` instead gives each state an output of its own.
"""

from collections.abc import Mapping

from pulsejit.formats import port_names
from pulsejit.graph import Graph, Wire
from pulsejit.graph.movement import Concat, Reshape, Transpose


def unstacked_outputs(graph: Graph, state: Mapping[str, str]) -> list[str]:
    """The outputs, with each stack replaced by the names of its pieces. `state` holds the pairs found so far."""
    unpaired = [wire for name, wire in graph.inputs.items() if name not in state][1:]
    wanted = {(wire.dtype, wire.shape) for wire in unpaired}
    labels = {wire: name for name, wire in graph.labels.items()}

    def pieces(stack: Wire) -> list[str]:
        """Empty unless every piece could be an unpaired input's next value."""
        found: list[str] = []
        pending = [stack]
        while pending and len(found) + len(pending) <= len(unpaired):
            wire = pending.pop()
            if (wire.dtype, wire.shape) in wanted and wire in labels:
                found.append(labels[wire])
            elif isinstance(wire.op, Concat | Reshape | Transpose):
                pending += reversed(wire.node.inputs)
            else:
                return []
        return [] if pending or len(found) < 2 else found

    outputs = []
    for name, wire in graph.outputs.items():
        may_be_stack = port_names.is_memory(name) and name not in state.values()
        outputs += (may_be_stack and pieces(wire)) or [name]
    return outputs
