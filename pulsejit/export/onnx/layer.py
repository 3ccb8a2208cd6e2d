"""An op that stands for one of ONNX's layers, which its runtimes run far faster than the primitives inside it."""

from dataclasses import dataclass

from pulsejit.graph import Wire
from pulsejit.graph.compute import Map
from pulsejit.graph.op import Fact, Op

Attribute = int | float | str | tuple[int, ...]


@dataclass(frozen=True)
class Layer(Op):
    kind: str
    attributes: tuple[tuple[str, Attribute], ...]
    results: tuple[Fact, ...]

    @classmethod
    def of(cls, kind: str, *results: Fact, **attributes: Attribute) -> "Layer":
        return cls(kind, tuple(attributes.items()), results)

    def infer(self, *inputs: Fact) -> tuple[Fact, ...]:
        return self.results


def operands(wire: Wire, function: str) -> tuple[Wire, ...]:
    """Of the pointwise `function` that gives `wire`. There are none if something else gives it."""
    return wire.node.inputs if wire.op == Map(function) else ()
