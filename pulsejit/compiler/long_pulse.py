"""A second program with a longer pulse, which `push` uses for long blocks.

A step reads every weight however few frames it has, so a short pulse is dear when there is no deadline to meet.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from pulsejit import limits
from pulsejit.artifact import graphs
from pulsejit.artifact.artifact import Artifact
from pulsejit.compiler.build import build
from pulsejit.graph import Graph, Node, dims
from pulsejit.graph.compute import Map
from pulsejit.graph.op import Const
from pulsejit.graph.scan import Scan, with_bodies
from pulsejit.graph.timing import JOINED_PULSES
from pulsejit.graph.wires import has_op
from pulsejit.pulsify import pulsify, smallest_pulse
from pulsejit.runtime import long_blocks
from pulsejit.runtime.executable import Executable

# A fast pulse shares each pass over the weights among many frames, yet keeps its tensors in the cache.
_FEWEST_UNITS, _MOST_UNITS = 16, 512
_CACHED_ELEMENTS = 1 << 15

# A rough price for a step, in nanoseconds. It is the same on every machine, so that their choices are too.
_MULTIPLY_ADD, _STATEMENT = 0.01, 20.0
_CACHED_BYTE, _UNCACHED_BYTE, _CACHE_BYTES = 0.006, 0.018, 32 << 20  # of weights
_LEAST_GAIN = 1.25
_WORK = ("multiply_adds", "weight_bytes")
_LEAST_SAVING = 10e6  # in one block, for a second compile to be worth its wait


def fast_pulse(streamable: Graph) -> int:
    """A pulse for throughput, for a graph in the form that `pulsify` takes."""
    time = streamable.time_symbol()
    unit, _ = smallest_pulse(streamable, time)
    widest = max(
        math.prod(
            unit * (dims.slope(extent, time) or 1) if dims.symbols(extent) else extent for extent in shape
        )
        for shape in {wire.shape for node in streamable.live_nodes() for wire in node.outputs}
        if dims.symbols(*shape)
    )
    units = max(_CACHED_ELEMENTS // max(int(widest), 1), _FEWEST_UNITS)
    units = min(units, _MOST_UNITS, max(limits.PULSE // unit, 1))
    return unit << (units.bit_length() - 1)


def with_long_pulse(artifact: Artifact, streamable: Graph, settle: int | None, pulsed: Graph) -> Artifact:
    """With what a longer pulse needs, if one is likely to be cheaper."""
    pulses = fast_pulse(streamable) // artifact.pulse
    if pulses < 2:
        return artifact
    now, then = _price(artifact, streamable, 1), _price(artifact, streamable, pulses)
    if now <= _LEAST_GAIN * then:  # both are zero for a step that has nothing to do
        return artifact
    artifact = replace(artifact, long_pulse=pulses * artifact.pulse, long_pulse_gain=now / then)
    if _rounds(pulsed) or artifact.formats:
        return artifact
    streamable.settle = settle  # the silence is in its nodes already, but `pulsify` must know how long it is
    steps = max(2 * pulses, math.ceil(_LEAST_SAVING / (now - then)))
    return replace(artifact, long_block_steps=steps, whole=graphs.stored_whole(streamable, pulsed))


def _price(artifact: Artifact, streamable: Graph, pulses: int) -> float:
    """Of one of the artifact's pulses, if a step took this many. A loop over time pays again for each frame."""
    outside = streamable.live_nodes()
    loops = [node for node in outside if has_op(node, Scan) and not node.outputs[-1].fact.concrete]
    inside = [inner for node in loops for inner in node.op.body.live_nodes()]

    def paid(amount: Callable[[Node], int]) -> float:
        repeated, shared = sum(map(amount, inside)), sum(map(amount, outside))
        return (repeated + shared / pulses) / max(repeated + shared, 1)

    of_weights = paid(lambda node: node.op.value.nbytes if isinstance(node.op, Const) else 0)
    multiply_adds, weight_bytes = (sum(stage[key] for stage in artifact.stages) for key in _WORK)
    byte = _CACHED_BYTE if weight_bytes <= _CACHE_BYTES else _UNCACHED_BYTE
    products = _MULTIPLY_ADD * multiply_adds + byte * weight_bytes * of_weights
    return products + _STATEMENT * len(artifact.stages) * paid(lambda node: 1)


def _rounds(graph: Graph) -> bool:
    """Another pulse sums in another order, and a quantised model would turn that last bit into a whole unit."""
    return any(node.op == Map("round") for part in with_bodies(graph) for node in part.live_nodes())


def build_long(short: Executable) -> Artifact | None:
    """None if a stream cannot move between the two programs, as when their delays differ."""
    artifact = short.artifact
    streamable = graphs.whole(artifact, graphs.pulsed(artifact))
    streamable.notes[JOINED_PULSES] = artifact.long_pulse // artifact.pulse
    long = build(pulsify(streamable, artifact.long_pulse, streamable.settle), artifact.machine)
    return long if long_blocks.are_interchangeable(short, Executable(long)) else None
