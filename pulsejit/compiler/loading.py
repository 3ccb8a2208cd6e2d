"""From whatever the user has, and their options, to a graph."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats.contents import HEAD_BYTES, blaming, read_bytes
from pulsejit.graph import Graph, Wire, dims
from pulsejit.passes.simplify.expand import expand
from pulsejit.pulsify import with_feedback


def load(
    model: Any, state: Mapping[str, str] | None = None, axes: Any = None, context: Any = None,
    rate: float | None = None, settle: int | None = None, **options: Any,
) -> Graph:  # fmt: skip
    if isinstance(model, Graph):
        graph = _edited(model, **options)
    elif isinstance(model, str | os.PathLike) and (kind := _format(Path(model))) != "onnx":
        from pulsejit.formats import nam, nnef

        graph = _edited((nam if kind == "nam" else nnef).read(Path(model)), **options)
    elif isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto":
        from pulsejit.formats import onnx

        graph = onnx.read(model, states=state or (), **options)
    else:
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    if not graph.outputs:
        raise ModelError("the model has no outputs")
    if graph.schedule and (state is not None or settle):
        raise UsageError("the model is already pulsed, so state= and settle= do not apply")
    if rate is not None:
        graph.rate = int(rate) if rate % 1 == 0 else float(rate)
    if settle is not None:
        graph.settle = int(settle)
    return graph if state is None else with_feedback(graph, state, axes, context)


def content(graph: Graph) -> Any:
    """What a graph means. A user's op is known only by its expansion, and options refer to labels."""
    return (
        expand(graph).fingerprint(),
        graph.fingerprint(),
        {name: w.name for name, w in graph.labels.items()},
    )


def _format(path: Path) -> str:
    if os.path.isdir(path):
        return "nnef"
    with blaming(path):
        if not read_bytes(path, HEAD_BYTES):
            raise ModelError("it is empty")
    suffix = path.suffix.lower()
    return "nam" if suffix == ".nam" else "nnef" if suffix in (".nnef", ".tar", ".tgz", ".gz") else "onnx"


def _edited(
    graph: Graph, shapes: Mapping[str, Any] | None = None, dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None, inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:  # fmt: skip
    """A copy of `graph` with the options applied, for formats whose structure does not depend on them."""
    if graph.schedule and (constants or inputs or outputs or shapes):
        raise UsageError("the model is already pulsed, so its ports cannot be changed")
    if inputs or outputs or constants:
        graph = _cut(graph, inputs or list(graph.inputs), outputs or list(graph.outputs), constants or {})
    return _reshaped(graph, shapes or {}, dims or {})


def _reshaped(graph: Graph, shapes: Mapping[str, Any], values: Mapping[str, int]) -> Graph:
    """`shapes` is applied first, so `values` may bind the symbols that it names."""
    declared = {name: _shape(graph, name, shape) for name, shape in shapes.items()}
    known = graph.symbols().union(*(dims.symbols(*shape) for shape in declared.values()))
    if unknown := sorted(values.keys() - known):
        raise UsageError(
            f"dims= names {unknown[0]!r}, but the symbols are: {', '.join(sorted(known)) or 'none'}"
        )
    bound = {name: [dims.substitute(extent, values) for extent in shape] for name, shape in declared.items()}
    bindings = dict(values)
    for name, shape in bound.items():
        bindings |= dims.bindings(graph.inputs[name].shape, shape)
    return (graph.concretize(bindings) if bindings else graph).rebuild(shapes=bound)


def _shape(graph: Graph, name: str, shape: Any) -> list[dims.Dim]:
    if name not in graph.inputs:
        raise UsageError(f"shapes= names {name!r}, but the inputs are: {', '.join(graph.inputs)}")
    rank = graph.inputs[name].rank
    if not isinstance(shape, list | tuple) or len(shape) != rank:
        raise UsageError(f"shapes= gives {shape!r} for {name!r}, which has {rank} axes")
    return [dims.dim(extent) for extent in shape]


def _cut(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], constants: Mapping[str, Any]) -> Graph:
    known = {wire.name: wire for node in graph.nodes for wire in node.outputs} | graph.labels

    def find(name: str, ports: Mapping[str, Wire]) -> Wire:
        if name not in ports and name not in known:
            raise UsageError(f"the model has no tensor {name!r}; `pulsejit inspect` lists them")
        return ports.get(name) or known[name]

    source, result = Graph(), Graph()
    source.nodes, source.feedback = graph.nodes, graph.feedback  # the same nodes, with other outputs
    source.outputs = {name: find(name, graph.outputs) for name in outputs}
    wires = {}
    for name in dict.fromkeys([*inputs, *constants]):
        wire = find(name, graph.inputs)
        if name in constants:
            wires[wire] = _pinned(result, name, wire, constants[name])
        else:
            wires[wire] = result.input(name, wire.shape, wire.dtype)
    needed = set(graph.ancestors(source.outputs.values(), stop=wires))
    for name, wire in graph.inputs.items():
        if wire.node in needed:
            raise UsageError(f"the outputs need {name!r}, which inputs= leaves out")
    result.replay(source, wires)
    result.outputs = {name: wires[wire] for name, wire in source.outputs.items()}
    result.properties = dict(graph.properties)
    return result


def _pinned(graph: Graph, name: str, port: Wire, value: Any) -> Wire:
    try:
        array = np.asarray(value, port.dtype)
        return graph.const(np.broadcast_to(array, port.shape) if port.fact.concrete else array, port.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"constants= cannot give {name!r}, which is {port.fact}: {error}") from error
