"""Whole-signal evaluation in NumPy, by each op's reference."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import dims
from pulsejit.graph.op import ABSURD_EXTENT, Fact, Op, as_tuple
from pulsejit.graph.wires import Node, Wire

_EAGER_INPUT_ELEMENTS = 16
_EAGER_OUTPUT_ELEMENTS = 1 << 12


class Evaluator:
    """Runs `nodes` in order, and lets go of each array once its last reader has run."""

    def __init__(self, nodes: Sequence[Node], targets: Sequence[Wire], values: Mapping[str, int]) -> None:
        self._targets = targets
        self._references = {node: _reference(node, values) for node in nodes}
        self._last_reader = {wire: node for node in nodes for wire in node.inputs if wire not in targets}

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


def _reference(node: Node, values: Mapping[str, int]) -> Callable[..., Any]:
    """A signal too short to reach a node leaves it empty, whatever its op would make of that."""
    shapes = [[dims.substitute(extent, values) for extent in wire.shape] for wire in node.outputs]
    if values and all(any(isinstance(d, int) and d <= 0 for d in shape) for shape in shapes):
        return lambda *_: tuple(np.zeros([max(0, d) for d in shape]) for shape in shapes)
    return node.op.substitute(values).evaluate


def _results(
    reference: Callable[..., Any], operands: Sequence[Any], outputs: Sequence[Fact | Wire]
) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        results = as_tuple(reference(*operands))
        return [np.asarray(result, output.dtype) for result, output in zip(results, outputs)]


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
