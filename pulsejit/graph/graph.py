"""The typed graph that users hold."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from pulsejit.errors import UsageError
from pulsejit.graph import analysis, dims, identity, printing, settling
from pulsejit.graph.evaluation import solve_symbols
from pulsejit.graph.layers import Layers
from pulsejit.graph.loops import Loops
from pulsejit.graph.wires import Wire


class Graph(Layers, Loops):
    """A model: build it with the operations it inherits, or get one from `pulsejit.load`.

    Transforms return new graphs. They belong to later stages, which are loaded on first use.
    """

    def run(self, *arrays: Any, **named: Any) -> list[np.ndarray]:
        """Evaluate a whole signal in NumPy. Takes arrays in input order, or by name."""
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            named, arrays = {**arrays[0], **named}, arrays[1:]
        given = {**dict(zip(self.inputs, arrays)), **named}
        if set(given) != set(self.inputs) or len(arrays) + len(named) != len(self.inputs):
            raise UsageError(f"the graph takes the inputs {', '.join(self.inputs)}")
        graph = self.settled()
        try:
            feeds = {wire: np.asarray(given[name], wire.dtype) for name, wire in graph.inputs.items()}
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"an input is not an array of numbers: {error}") from error
        results = graph.evaluator(list(graph.outputs.values()), solve_symbols(feeds))(feeds)
        return [np.array(result, order="C") for result in results]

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

    def settled(self) -> "Graph":
        """The graph with its "settle" property spelled out: silence in front, and its outputs dropped."""
        if not self.properties.get("settle") or self.schedule:
            return self
        return settling.after_silence(self, self.time_symbol())

    def check(self) -> None:
        """Verify edges, names and facts, or raise."""
        analysis.check(self)

    def axes_mapping(self) -> dict[tuple[Wire, int], int]:
        """A label for each axis of each live wire; axes that ops relate, however indirectly, share it."""
        return analysis.axes_mapping(self)

    def transform(self, name: str, **options: Any) -> "Graph":
        """Apply "declutter", "optimize", "blockify", "batchify_data_free" or "pulse"."""
        return import_module("pulsejit.compiler.transforms").transform(self, name, **options)

    def declutter(self) -> "Graph":
        return self.transform("declutter")

    def optimize(self) -> "Graph":
        return self.transform("optimize")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as NNEF: a folder, `.nnef.tar` or `.nnef.tgz`."""
        import_module("pulsejit.formats.nnef").write(self, path)

    def fingerprint(self) -> str:
        return identity.fingerprint(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return identity.unflatten, (type(self), *identity.flatten(self))

    def __str__(self) -> str:
        return printing.listing(self)
