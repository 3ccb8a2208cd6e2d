"""A model of any format, opened once and then read under whichever options are tried on it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats import choice
from pulsejit.formats.outline import Outline
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.cutting import cut
from pulsejit.inference.options import Options

_READING_OPTIONS = ("shapes", "dims", "constants", "inputs", "outputs")


@dataclass
class Opened:
    outline: Outline
    reader: Callable[..., Graph]  # takes `_READING_OPTIONS`
    is_pulsed: bool = False
    _latest: tuple[str, Graph] | None = None  # only one, since each may hold its own copy of the weights

    def read(self, options: Options) -> Graph:
        """The model's own graph, with its states still as ports. Only sizes and `outputs` may vary between calls."""
        sizes = [sorted(options.get(name, {}).items()) for name in ("shapes", "dims")]
        key = repr([*sizes, options.get("outputs")])
        if self._latest is None or self._latest[0] != key:
            self._latest = (
                key,
                self.reader(**{name: options[name] for name in _READING_OPTIONS if name in options}),
            )
        return self._latest[1]


def opened(model: object, options: Options) -> Opened:
    """Of `options`, only those that belong to one format are used here."""
    own = {name: options[name] for name in choice.OPTIONS if name in options}
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if path and (kind := choice.format_of(path)) != "onnx":
        model, own = choice.read(path, kind, knobs=options.get("knobs", False), **own), {}
    choice.require_options(None, own)
    if isinstance(model, Graph):
        if not model.outputs and "outputs" not in options:
            raise ModelError("the model has no outputs")
        return Opened(Outline.of(model), partial(_edited, model), model.schedule is not None)
    if not path and type(model).__name__ != "ModelProto":
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    from pulsejit.formats.onnx.reader import OnnxFile  # importing onnx takes a while

    file = OnnxFile(path or model)  # type: ignore[arg-type]
    return Opened(file.outline(), file.read)


def _edited(
    graph: Graph, shapes: Mapping[str, Sequence[dims.Dim]] = {}, dims: Mapping[str, int] = {},
    constants: Mapping[str, ArrayLike] = {}, inputs: Sequence[str] = (), outputs: Sequence[str] = (),
) -> Graph:  # fmt: skip
    """A copy of `graph` with the options applied, for formats whose structure does not depend on them."""
    if graph.schedule and (constants or inputs or outputs or shapes):
        raise UsageError("the model is already pulsed, so its ports cannot be changed")
    if inputs or outputs or constants:
        graph = _cut(graph, inputs or list(graph.inputs), outputs or list(graph.outputs), constants)
    return _reshaped(graph, shapes, dims)


def _reshaped(graph: Graph, shapes: Mapping[str, Sequence[dims.Dim]], values: Mapping[str, int]) -> Graph:
    """`shapes` is applied first, so `values` may bind the symbols that it names."""
    declared = {name: _shape(graph, name, shape) for name, shape in shapes.items()}
    known = graph.symbols().union(*(dims.symbols(*shape) for shape in declared.values()))
    if unknown := sorted(values.keys() - known):
        raise UsageError(
            f"dims= names {unknown[0]!r}, but the symbols are: {', '.join(sorted(known)) or 'none'}"
        )
    bound = {name: [dims.substitute(extent, values) for extent in shape] for name, shape in declared.items()}
    bindings: dict[str, dims.Dim] = dict(values)
    for name, shape in bound.items():
        bindings |= dims.bindings(graph.inputs[name].shape, shape)
    return (graph.concretize(bindings) if bindings else graph).rebuild(shapes=bound)


def _shape(graph: Graph, name: str, shape: object) -> list[dims.Dim]:
    if name not in graph.inputs:
        raise UsageError(f"shapes= names {name!r}, but the inputs are: {', '.join(graph.inputs)}")
    rank = graph.inputs[name].rank
    if not isinstance(shape, list | tuple) or len(shape) != rank:
        raise UsageError(f"shapes= gives {shape!r} for {name!r}, which has {rank} axes")
    return [dims.dim(extent) for extent in shape]


def _cut(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], constants: Mapping[str, ArrayLike]
) -> Graph:
    known = {wire.name: wire for node in graph.nodes for wire in node.outputs} | graph.labels

    def find(names: Sequence[str], ports: Mapping[str, Wire]) -> dict[str, Wire]:
        for name in names:
            if name not in ports and name not in known:
                raise UsageError(f"the model has no tensor {name!r}; `pulsejit inspect` lists them")
        return {name: ports.get(name) or known[name] for name in names}

    pinned = {
        wire: _pinned(name, wire, constants[name]) for name, wire in find([*constants], graph.inputs).items()
    }
    free = [name for name in inputs if name not in constants]
    return cut(graph, find(free, graph.inputs), find(outputs, graph.outputs), pinned)


def _pinned(name: str, port: Wire, value: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(value, port.dtype)
        return np.broadcast_to(array, port.shape) if port.fact.concrete else array
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"constants= cannot give {name!r}, which is {port.fact}: {error}") from error
