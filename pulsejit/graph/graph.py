"""The typed graph that users hold."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from pulsejit import formula
from pulsejit.errors import UsageError
from pulsejit.graph import dims, identity
from pulsejit.graph.core import Node, Wire
from pulsejit.graph.layers import Layers
from pulsejit.graph.op import Const


class Graph(Layers):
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
        except (TypeError, ValueError) as error:
            raise UsageError(f"an input is not an array of numbers: {error}") from error
        results = graph.evaluator(list(graph.outputs.values()), _solve(feeds))(feeds)
        return [np.array(result, order="C") for result in results]

    def time_symbol(self, symbol: str | None = None) -> str:
        """Check that `symbol`, by default the only one, is all that is left unbound, and return it."""
        found = sorted(dims.symbols(*(d for wire in self.inputs.values() for d in wire.shape)))
        shapes = ", ".join(f"{name}: {wire.fact}" for name, wire in self.inputs.items())
        if not found or (symbol and symbol not in found):
            raise UsageError(
                f"cannot stream: no input has the time symbol{f' {symbol}' * bool(symbol)} ({shapes}); name "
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
        frames = self.properties.get("settle")
        if not frames or self.schedule:
            return self
        name = self.time_symbol()
        first = next(d for wire in self.inputs.values() for d in wire.shape if dims.symbols(d))
        silence = frames / (dims.slope(first, name) or 1)

        def widths(wire: Wire) -> list[tuple[int, int]]:
            found = [(axis, silence * (dims.slope(d, name) or 0)) for axis, d in enumerate(wire.shape)]
            if silence % 1 or any(width % 1 for _, width in found):
                raise UsageError(
                    f"settle={frames} is not a whole number of frames of {wire.name!r}, {wire.fact}"
                )
            return [(axis, int(width)) for axis, width in found if width]

        graph = Graph()
        graph.properties = {key: value for key, value in self.properties.items() if key != "settle"}
        inputs = [graph.input(port, wire.shape, wire.dtype) for port, wire in self.inputs.items()]
        for index, wire in enumerate(inputs):
            for axis, width in widths(wire):
                inputs[index] = graph.pad(wire, axis, width, 0)
        longer = self.concretize({name: dims.symbol(name) + int(silence)})
        wires = graph.replay(longer, dict(zip(longer.inputs.values(), inputs)))
        for port, old in longer.outputs.items():
            wire = wires[old]
            for axis, width in widths(wire):
                wire = graph.pad(wire, axis, -width, 0)
            graph.output(port, wire)
        return graph

    def transform(self, name: str, **options: Any) -> "Graph":
        """Apply "declutter", "optimize", "blockify", "batchify_data_free" or "pulse"."""
        return import_module("pulsejit.transforms").transform(self, name, **options)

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
        rows = [_row(node) for node in self.live_nodes() if not isinstance(node.op, Const)]
        widths = [min(40, max(len(row[column]) for row in rows)) for column in range(3)] if rows else []
        lines = ["  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows]
        for name, wire in self.outputs.items():
            lines.append(f"output {name} = {wire.name}  {wire.fact}  {_timing(wire)}".rstrip())
        return "\n".join(lines)


def _timing(wire: Wire) -> str:
    return f"delay={wire.timing.delay} length={wire.timing.length}" if wire.timing else ""


def _row(node: Node) -> tuple[str, str, str, str]:
    inputs = ", ".join(wire.name if wire.value is None else str(wire.fact) for wire in node.inputs)
    history = f" history={node.op.history}" if hasattr(node.op, "history") else ""
    facts = " ".join(str(wire.fact) for wire in node.outputs)
    timing = next(filter(None, map(_timing, node.outputs)), "")
    return node.name, facts, (timing + history).strip(), f"{node.op}{f' <- {inputs}' * bool(inputs)}"


def _solve(feeds: Mapping[Wire, np.ndarray]) -> dict[str, int]:
    """The symbols' values, from the inputs' shapes."""
    equations = []
    for wire, array in feeds.items():
        if array.ndim != wire.rank:
            raise UsageError(f"input {wire.name!r} takes {wire.fact}, not shape {array.shape}")
        equations += [(wire, declared, actual) for declared, actual in zip(wire.shape, array.shape)]
    values: dict[str, int] = {}
    for wire, declared, actual in sorted(
        equations, key=lambda e: (len(dims.symbols(e[1])), dims.period(e[1]))
    ):
        rest = dims.substitute(declared, values)
        for name in dims.symbols(rest):
            if dims.slope(rest, name):
                values[name] = formula.solve(dims.to_formula(rest), name, actual)
        if dims.substitute(rest, values) != actual:
            known = "".join(f", {name} being {value}" for name, value in values.items())
            raise UsageError(f"input {wire.name!r} takes {wire.fact}, not shape {feeds[wire].shape}{known}")
    return values
