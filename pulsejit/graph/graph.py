"""The typed graph that readers build and passes rewrite."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.errors import Error, UsageError
from pulsejit.graph import analysis, dims, identity, printing, settling
from pulsejit.graph.centring import centre_exactly
from pulsejit.graph.composite import Composite
from pulsejit.graph.dims import Dim
from pulsejit.graph.evaluation import no_frames, solve_symbols
from pulsejit.graph.indexing import Indexing
from pulsejit.graph.layers import Layers
from pulsejit.graph.loops import Loops
from pulsejit.graph.running_means import widen_running_means
from pulsejit.graph.wires import Wire


class Graph(Layers, Loops, Indexing):
    """A model. Users hold the subclass `pulsejit.Graph`, which can also transform and save itself."""

    def run(self, *arrays: ArrayLike | Mapping[str, ArrayLike], **named: ArrayLike) -> list[np.ndarray]:
        """Evaluate a whole signal in NumPy. The inputs are `arrays` in order, or `named` by keyword.

        Example:

            (out,) = model.run(np.ones((1, 100)))
        """
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            named, arrays = {**arrays[0], **named}, arrays[1:]
        given = {**dict(zip(self.inputs, arrays)), **named}
        if set(given) != set(self.inputs) or len(arrays) + len(named) != len(self.inputs):
            raise UsageError(f"the graph takes the inputs {', '.join(self.inputs)}")
        graph = centre_exactly(widen_running_means(self.settled()), along_time=True)
        try:
            feeds = {wire: np.asarray(given[name], wire.dtype) for name, wire in graph.inputs.items()}
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"an input is not an array of numbers: {error}") from error
        sizes = solve_symbols(feeds)
        try:
            graph.check_requirements(sizes)
            results = graph.evaluator(list(graph.outputs.values()), sizes)(feeds)
        except Error:
            if (empty := no_frames(graph.outputs.values(), sizes)) is None:
                raise
            return empty
        return [np.array(result, order="C") for result in results]

    def call(self, graph: "Graph", *inputs: Wire, name: str = "") -> tuple[Wire, ...]:
        """Wire a copy of another `graph` on `inputs`, and return its outputs. `name` is for its nodes.

        The extents of the inputs bind its symbols. The copy starts after the other graph's `settle`. A graph with
        no `rate` takes the other's, if the first streamed inputs of the two are equally long.

        Example:

            (out,) = graph.call(model, wave)
        """
        outputs = super().call(graph.settled(), *inputs, name=name)
        ours, theirs = _first_length(self.inputs.values()), _first_length(inputs)
        if self.rate is None and ours is not None and ours == theirs:
            self.rate = graph.rate
        return outputs

    def time_symbol(self, symbol: str | None = None) -> str:
        """Check that `symbol`, by default the only one, is all that is left unbound, and return it."""
        found = sorted(dims.symbols(*(d for wire in self.inputs.values() for d in wire.shape)))
        shapes = ", ".join(f"{name}: {wire.fact}" for name, wire in self.inputs.items())
        if not found or (symbol and symbol not in found):
            wanted = f"the time symbol {symbol}" if symbol else "the time symbol"
            raise UsageError(
                f"cannot stream: no input has {wanted} ({shapes}); name "
                'the time axis with shapes={"x": (1, "T")}, or give state= for a model streamed by hand'
            )
        others = sorted((self.symbols() | set(found)) - {symbol or found[0]})
        if others:
            unbound = others if symbol else sorted({*found, *others})
            raise UsageError(
                f"unbound symbols {', '.join(unbound)} ({shapes}): bind all but time, "
                f'as in dims={{"{unbound[0]}": 1}}'
            )
        return symbol or found[0]

    def settled(self) -> Self:
        """The graph with `settle` spelled out: silence in front, and its outputs dropped."""
        if not self.settle or self.schedule:
            return self
        return settling.after_silence(self, self.time_symbol())

    def check(self) -> None:
        """Raise if the graph's edges, names, shapes or types are inconsistent.

        Example:

            model.check()
        """
        analysis.check(self)

    def axes_mapping(self) -> dict[tuple[Wire, int], int]:
        """A label for each axis of each live wire. Axes that ops relate, however indirectly, share a label.

        Example:

            labels = model.axes_mapping()
        """
        return analysis.axes_mapping(self)

    def fingerprint(self) -> str:
        return identity.fingerprint(self)

    def __reduce__(self) -> tuple[object, ...]:
        return identity.unflatten, (type(self), identity.flatten(self))

    def __str__(self) -> str:
        return printing.listing(self)


Composite.new_graph = Graph


def _first_length(wires: Iterable[Wire]) -> Dim | None:
    return next((extent for wire in wires for extent in wire.shape if dims.symbols(extent)), None)
