"""Whole-signal evaluation in NumPy, by each op's reference."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import dims
from pulsejit.graph.movement import Pad, Slice
from pulsejit.graph.op import ABSURD_EXTENT, Fact, Op, as_tuple
from pulsejit.graph.wires import Node, Wire

# An op's `evaluate`: from arrays to an array, or to a tuple of them.
Reference = Callable[..., np.ndarray | Sequence[np.ndarray]]

_EAGER_INPUT_ELEMENTS = 16
_EAGER_OUTPUT_ELEMENTS = 1 << 12


class Evaluator:
    """Runs `nodes` in order, and lets go of each array once its last reader has run."""

    def __init__(self, nodes: Sequence[Node], targets: Sequence[Wire], values: Mapping[str, int]) -> None:
        self._targets = targets
        self._references = _references(nodes, targets, values)
        self._last_reader = {wire: node for node in nodes for wire in node.inputs if wire not in targets}

    @np.errstate(all="ignore")
    def __call__(self, given: Mapping[Wire, np.ndarray]) -> list[np.ndarray]:
        arrays = dict(given)
        for node, reference in self._references.items():
            if node.outputs[0] in given:
                continue
            operands = [arrays[wire] for wire in node.inputs]
            try:
                arrays.update(zip(node.outputs, _results(reference, operands, node.outputs)))
            except (ValueError, IndexError) as error:
                shapes = ", ".join(str(operand.shape) for operand in operands)
                raise ModelError(f"node {node.origin!r} cannot run on {shapes}: {error}") from error
            for wire in node.inputs:
                if self._last_reader.get(wire) is node:
                    arrays.pop(wire, None)
        return [arrays[wire] for wire in self._targets]


def _references(
    nodes: Sequence[Node], targets: Sequence[Wire], values: Mapping[str, int]
) -> dict[Node, Reference]:
    """The reference of each node that must run at these sizes, where a short signal leaves some extents negative.

    After a window that does not fit, the model has no output, and all that seems empty is taken to be. But a slice
    that overshoots is truly empty, and a padding of it is not: on one frame, `pad(x[3:], 2)` has two frames, while
    its formula gives none. From there on the arrays decide. A later op that holds a formula itself may have it from
    the wrong shape, so if there is one, that raises.
    """
    if not values:  # as in the body of a loop
        return {node: node.op.evaluate for node in nodes}
    shapes = {
        wire: [dims.substitute(d, values) for d in wire.shape] for node in nodes for wire in node.outputs
    }

    def least_extent(wire: Wire) -> int:
        return min((d for d in shapes.get(wire, ()) if isinstance(d, int)), default=1)

    last_formula = max((place for place, node in enumerate(nodes) if node.op.symbols()), default=-1)
    references: dict[Node, Reference] = {}
    empty: set[Node] = set()
    overshot: set[Wire] = set()
    decided_by_arrays: set[Wire] = set()
    for place, node in enumerate(nodes):
        negative = [wire for wire in node.inputs if least_extent(wire) < 0]
        after_a_slice = not overshot.isdisjoint(negative)
        if after_a_slice or (isinstance(node.op, Slice) and not negative):
            overshot.update(node.outputs)
        expected = [
            tuple(max(0, d) if isinstance(d, int) else d for d in shapes[wire]) for wire in node.outputs
        ]
        if (after_a_slice and place > last_formula) or not decided_by_arrays.isdisjoint(node.inputs):
            decided_by_arrays.update(node.outputs)
            references[node] = _or_empty(node.op.evaluate, expected)
            continue
        if not after_a_slice and all(least_extent(wire) <= 0 for wire in node.outputs):
            references[node] = _giving_zeros(expected)
            empty.add(node)
            continue
        op = node.op.substitute(values)
        if isinstance(op, Pad) and 0 in values.values() and shapes[node.inputs[0]][op.axis] < op.shortest:
            references[node] = _too_short
        elif negative:
            references[node] = _checked(_or_empty(op.evaluate, expected), expected)
        else:
            references[node] = op.evaluate
    if empty:
        # What only an empty result reads cannot fail the run, unless a slice has made its formula wrong.
        needed = {*targets, *overshot}
        for node in reversed(nodes):
            if needed.isdisjoint(node.outputs):
                references[node] = _giving_zeros([() for _ in node.outputs])
            elif node not in empty:
                needed.update(node.inputs)
    return references


def _giving_zeros(shapes: Sequence[tuple[int, ...]]) -> Reference:
    return lambda *_: [np.zeros(shape) for shape in shapes]


def _too_short(*_: np.ndarray) -> np.ndarray:
    raise ValueError("the signal is too short to reach it")


def _or_empty(reference: Reference, shapes: Sequence[tuple[int, ...]]) -> Reference:
    """A node that cannot run on so few frames gives none, if its `shapes` say so too."""

    def run(*operands: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        try:
            return reference(*operands)
        except (ValueError, IndexError):
            if not all(0 in shape for shape in shapes):
                raise
            return _giving_zeros(shapes)()

    return run


def _checked(reference: Reference, shapes: Sequence[tuple[int, ...]]) -> Reference:
    """For a node whose input is empty: raises unless the results have the shapes that later nodes count on."""

    def run(*operands: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
        results = as_tuple(reference(*operands))
        return results if [np.shape(result) for result in results] == list(shapes) else _too_short()

    return run


def no_frames(outputs: Iterable[Wire], values: Mapping[str, int]) -> list[np.ndarray] | None:
    """What a model gives for a signal of no frames that it cannot run on: nothing, as a stream does.

    None if the signal has frames, or if an output has no time axis to be empty along.
    """
    wires = list(outputs)
    if not values or any(values.values()) or any(wire.fact.concrete for wire in wires):
        return None
    return [np.zeros([d if isinstance(d, int) else 0 for d in wire.shape], wire.dtype) for wire in wires]


def _results(
    reference: Reference, operands: Sequence[np.ndarray | None], outputs: Sequence[Fact | Wire]
) -> list[np.ndarray]:
    results = as_tuple(reference(*operands))
    return [np.asarray(result, output.dtype) for result, output in zip(results, outputs)]


@np.errstate(all="ignore")
def fold(op: Op, inputs: Sequence[Wire], facts: Sequence[Fact]) -> list[np.ndarray] | None:
    """The outputs of `op` on constant inputs; None if it cannot be evaluated yet."""
    if op.symbols():
        return None
    try:
        return _results(op.evaluate, [wire.value for wire in inputs], facts)
    except (ValueError, IndexError, ModelError):
        return None


def eager_values(op: Op, inputs: Sequence[Wire], facts: Sequence[Fact]) -> list[np.ndarray] | None:
    """The outputs of `op`, if they are empty or so cheap that it need never be wired."""
    if op.stateful or not all(fact.concrete for fact in facts):
        return None
    if all(0 in fact.shape and math.prod(filter(None, fact.shape)) < ABSURD_EXTENT for fact in facts):
        return [np.zeros(fact.shape, fact.dtype) for fact in facts]
    small = all(wire.value is not None and wire.value.size < _EAGER_INPUT_ELEMENTS for wire in inputs)
    modest = all(math.prod(fact.shape) <= _EAGER_OUTPUT_ELEMENTS for fact in facts)
    return fold(op, inputs, facts) if inputs and small and modest else None


def solve_symbols(feeds: Mapping[Wire, np.ndarray]) -> dict[str, int]:
    """The symbols' values, from the inputs' shapes."""
    equations = []
    for wire, array in feeds.items():
        if array.ndim != wire.rank:
            raise UsageError(f"input {wire.name!r} takes {wire.fact}, not shape {array.shape}")
        equations += [(wire, declared, actual) for declared, actual in zip(wire.shape, array.shape)]
    values: dict[str, int] = {}
    # A dim that rounds fits several values, so the exact ones speak first.
    equations.sort(key=lambda equation: (len(dims.symbols(equation[1])), dims.period(equation[1])))
    for wire, declared, actual in equations:
        rest = dims.substitute(declared, values)
        for name in dims.symbols(rest):
            if dims.slope(rest, name):
                values[name] = formula.solve(dims.to_formula(rest), name, actual)
        if dims.substitute(rest, values) != actual:
            known = "".join(f", {name} being {value}" for name, value in values.items())
            raise UsageError(f"input {wire.name!r} takes {wire.fact}, not shape {feeds[wire].shape}{known}")
    return values
