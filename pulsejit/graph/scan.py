"""The one loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import Fact, Op, common_extent

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Scan(Op):
    """Run `body` once per index of axis 0 of the scanned inputs, from the last if `reverse`.

    inputs  | carries (initial) | scanned, with an axis 0 that the body does not see | full |
    outputs | carries (last)    | stacked, with a new axis 0                          |

    `Graph.scan` builds chunks, other axes and skipped iterations from this.
    """

    body: "Graph" = field(repr=False)
    carries: int
    scanned: int
    reverse: bool = False

    def split(self, inputs: Sequence[_Item]) -> tuple[list[_Item], list[_Item], list[_Item]]:
        """Anything in input order, as carries, scanned and full."""
        middle = self.carries + self.scanned
        return list(inputs[: self.carries]), list(inputs[self.carries : middle]), list(inputs[middle:])

    def infer(self, *inputs: Fact) -> tuple[Fact, ...]:
        carries, scanned, full = self.split(inputs)
        if not scanned or any(fact.rank == 0 for fact in scanned):
            raise ModelError("a Scan needs a scanned input of rank 1 or more")
        count = common_extent([fact.shape[0] for fact in scanned], broadcast=False)
        takes = [wire.fact for wire in self.body.inputs.values()]
        gives = [wire.fact for wire in self.body.outputs.values()]
        offered = [*carries, *(fact.spliced(0, 1) for fact in scanned), *full]
        for have, want in ((offered, takes), (gives[: self.carries], takes[: self.carries])):
            if len(have) != len(want) or not all(map(_matches, have, want)):
                have_text, want_text = (", ".join(map(str, facts)) for facts in (have, want))
                raise ModelError(f"a Scan's body takes {want_text}, not {have_text}")
        last = [Fact(fact.dtype, fact.shape) for fact in carries]
        return (*last, *(fact.spliced(0, 0, count) for fact in gives[self.carries :]))

    def evaluate(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        carries, scanned, full = self.split(inputs)
        count = len(scanned[0])
        if any(len(array) != count for array in scanned):
            raise ValueError("the scanned inputs differ in length")
        results = list(self.body.outputs.values())
        stacked = [np.zeros((count, *wire.shape), wire.dtype) for wire in results[self.carries :]]
        run = self.body.evaluator(results, {})
        for index in range(count)[:: -1 if self.reverse else 1]:
            arguments = [*carries, *(array[index, ...] for array in scanned), *full]
            values = run(dict(zip(self.body.inputs.values(), arguments)))
            carries = values[: self.carries]
            for stack, value in zip(stacked, values[self.carries :]):
                stack[index] = value
        return (*carries, *stacked)

    def symbols(self) -> set[str]:
        return self.body.symbols()

    def substitute(self, values: Mapping[str, Dim]) -> Self:
        return replace(self, body=self.body.concretize(values)) if self.symbols() & set(values) else self


def with_bodies(graph: "Graph") -> list["Graph"]:
    """The graph, and the bodies of its loops at any depth."""
    bodies = (node.op.body for node in graph.nodes if isinstance(node.op, Scan))
    return [graph, *(part for body in bodies for part in with_bodies(body))]


def _matches(a: Fact, b: Fact) -> bool:
    return (a.dtype, a.rank) == (b.dtype, b.rank) and all(map(dims.may_match, a.shape, b.shape))
