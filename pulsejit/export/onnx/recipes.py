"""Pointwise functions that ONNX or onnxruntime lacks, spelled out by running their recipes on wires."""

import math
from dataclasses import dataclass

import numpy as np

from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import DOUBLE
from pulsejit.graph.pointwise import FUNCTIONS
from pulsejit.graph.recipes import Operand, Operations

_ONLY_IN_FLOAT32 = ("sin", "cos", "erf", "atan")  # in some releases of onnxruntime


@dataclass(frozen=True, eq=False)
class Wired(Operand):
    wire: Wire


class Recipes(Operations[Wired]):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def _wired(self, wire: Wire) -> Wired:
        return Wired(self, wire.dtype, wire)

    def apply(self, name: str, *operands: Wired | Wire | float) -> Wired:
        function, wires = FUNCTIONS[name], [x.wire if isinstance(x, Wired) else x for x in operands]
        if name.startswith("single_"):
            return self._in_float32(name.removeprefix("single_"), self._wired(self.graph.wire(wires[0])))
        in_float64 = any(isinstance(x, Wire) and x.dtype == DOUBLE for x in wires)
        has_kernel = function.onnx and not (in_float64 and name in _ONLY_IN_FLOAT32)
        if has_kernel or not function.recipe:
            return self._wired(self.graph.map(name, *wires))
        return function.recipe(self, *(self._wired(x) if isinstance(x, Wire) else x for x in wires))

    def _in_float32(self, function: str, angle: Wired) -> Wired:
        """A sine or cosine of what is left of the angle without its whole turns."""
        rest = angle - self.round(angle * (1 / math.tau)) * math.tau
        return self.like(self.apply(function, self.single(rest)), angle)

    def constant(self, value: float, dtype: np.dtype) -> Wired:
        return self._wired(self.graph.const(value, dtype))

    def cast(self, x: Wired, dtype: np.dtype) -> Wired:
        return self._wired(self.graph.cast(x.wire, dtype))

    def fma(self, a: Wired | float, b: Wired | float, c: Wired | float) -> Wired:
        return self.add(self.mul(a, b), c)

    def trunc(self, x: Wired) -> Wired:
        return self.where(x < 0, self.ceil(x), self.floor(x))

    def copysign(self, size: Wired | float, sign: Wired) -> Wired:
        size = self.abs(self.like(size, sign))
        return self.where((sign < 0) | (1 / sign < 0), -size, size)  # the quotient shows the sign of a zero

    def nearest_power(self, x: Wired, factor: float) -> tuple[Wired, Wired]:
        power = self.round(x * factor)
        return power, self.pow(2.0, power)

    def frexp(self, x: Wired) -> tuple[Wired, Wired]:
        exponent, _ = self.nearest_power(self.log(x), 1 / math.log(2))
        half = self.floor(exponent / 2)  # in two steps, since the largest power overflows
        return x / self.pow(2.0, half) / self.pow(2.0, exponent - half), exponent
