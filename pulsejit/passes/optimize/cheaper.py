"""Pointwise functions, in forms that take fewer cycles and are as precise where they are used."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulsejit.graph import Graph, Node, Op, Wire
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.scan import Scan

_GATING = (Map("mul"), Map("sub"))
_ROUNDING = (Map("floor"), Map("ceil"), Map("round"))
_LEAST_REUSE = 16  # elements that share one divisor, for its reciprocal to pay


def use_cheaper_forms(graph: Graph, looped: bool = False) -> Graph:
    readers = graph.readers()

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | Sequence[Wire] | None:
        op, output = node.op, node.outputs[0]
        uses: list[Op | None] = [reader.op if reader else None for reader in readers[output]]
        match op:
            case Scan():
                return target.add(replace(op, body=use_cheaper_forms(op.body, looped=True)), *inputs)
            case Map("sigmoid") if looped and output.dtype == FLOAT and all(use in _GATING for use in uses):
                # A recurrence waits on its gates. This form is quicker, and as good where only absolute error counts.
                return target.map("tanh", inputs[0] * 0.5) * 0.5 + 0.5
            case Map("sin" | "cos") if output.dtype == DOUBLE and all(use == Cast(FLOAT) for use in uses):
                return target.map(f"single_{op.function}", *inputs)
            case Map("div") if output.dtype == FLOAT:
                # A reciprocal is off in the last place, which rounding to an integer would turn into a whole unit.
                is_rounded = any(use in _ROUNDING or isinstance(use, Cast) for use in uses)
                return None if is_rounded else _times_reciprocal(*inputs)
        return None

    return graph.rebuild(translate)


def _times_reciprocal(x: Wire, divisor: Wire) -> Wire | None:
    """Only for a divisor whose reciprocal is sure to be a normal number: a moderate constant, or a root."""
    if divisor.value is not None:
        size = np.abs(divisor.value)
        return x * (1 / divisor.value) if ((size > 1e-30) & (size < 1e30)).all() else None
    is_shared = x.fact.concrete and divisor.fact.concrete
    is_shared = is_shared and math.prod(x.shape) >= _LEAST_REUSE * math.prod(divisor.shape)
    return x * (1 / divisor) if is_shared and divisor.op == Map("sqrt") else None
