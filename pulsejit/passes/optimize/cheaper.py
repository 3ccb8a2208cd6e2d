"""Pointwise functions, in forms that take fewer cycles and are as precise where they are used."""

from dataclasses import replace
from typing import Any

import numpy as np

from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Cast, Map
from pulsejit.graph.op import FLOAT
from pulsejit.graph.scan import Scan

_GATING = (Map("mul"), Map("sub"))
_STEPPED = (Map("floor"), Map("ceil"), Map("round"))


def use_cheaper_forms(graph: Graph, looped: bool = False) -> Graph:
    readers = graph.readers()

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Any:
        op = node.op
        if isinstance(op, Scan):
            return target.add(replace(op, body=use_cheaper_forms(op.body, looped=True)), *inputs)
        if looped and op == Map("sigmoid") and all(r and r.op in _GATING for r in readers[node.outputs[0]]):
            # A recurrence waits on its gates. This form is quicker, and as good where only absolute error counts.
            return target.map("tanh", inputs[0] * 0.5) * 0.5 + 0.5
        if op == Map("div"):
            # A reciprocal is off by an ulp, which rounding to an integer would turn into a whole step.
            stepped = any(
                r and (r.op in _STEPPED or isinstance(r.op, Cast)) for r in readers[node.outputs[0]]
            )
            return None if stepped else _times_reciprocal(*inputs)
        return None

    return graph.rebuild(translate)


def _times_reciprocal(x: Wire, divisor: Wire) -> Wire | None:
    if x.dtype != FLOAT or divisor.value is None:
        return None
    size = np.abs(divisor.value)
    return x * (1 / divisor.value) if ((size > 1e-30) & (size < 1e30)).all() else None
