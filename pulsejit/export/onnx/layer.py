"""An op that stands for one of ONNX's layers, which its runtimes run far faster than the primitives inside it."""

from dataclasses import dataclass

from pulsejit.graph.op import Fact, Op

Attribute = int | str | tuple[int, ...]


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
