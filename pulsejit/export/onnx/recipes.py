"""Pointwise functions that ONNX lacks, spelled out by running their native recipes on wires."""

from collections.abc import Callable
from typing import Any

from pulsejit.errors import ModelError
from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import DOUBLE, FLOAT
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.link.arithmetic import Bundle


class Operand(Bundle):
    """A bundle, for its operators, whose one vector is a wire."""

    def __init__(self, m: Any, wire: Wire) -> None:
        super().__init__(m, wire.dtype, [wire])

    @property
    def wire(self) -> Wire:
        return self.vectors[0]


class Recipes:
    """The machine operations of `pulsejit.link.arithmetic` that such recipes use."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __getattr__(self, name: str) -> Callable[..., Operand]:
        if name not in FUNCTIONS:
            raise ModelError(f"the machine operation {name!r} has no form in ONNX")
        return lambda *operands: self.apply(name, *operands)

    def apply(self, name: str, *operands: Any) -> Operand:
        function, wires = FUNCTIONS[name], [x.wire if isinstance(x, Operand) else x for x in operands]
        if function.onnx or not function.recipe:
            return Operand(self, self.graph.map(name, *wires))
        return function.recipe(self, *(Operand(self, x) if isinstance(x, Wire) else x for x in wires))

    def fma(self, a: Any, b: Any, c: Any) -> Operand:
        return a * b + c

    def clamp(self, x: Operand, low: Any, high: Any) -> Operand:
        return self.min(self.max(x, low), high)

    def trunc(self, x: Operand) -> Operand:
        return self.where(x < 0, self.ceil(x), self.floor(x))

    def nearest_power(self, x: Operand, factor: float) -> tuple[Operand, Operand]:
        power = self.round(x * factor)
        return power, self.pow(2.0, power)

    def single(self, x: Operand) -> Operand:
        return Operand(self, self.graph.cast(x.wire, FLOAT))

    def double(self, x: Operand) -> Operand:
        return Operand(self, self.graph.cast(x.wire, DOUBLE))

    def like(self, x: Any, model: Operand) -> Operand:
        wire = x.wire if isinstance(x, Operand) else self.graph.const(x, model.dtype)
        return Operand(self, self.graph.cast(wire, model.dtype))
