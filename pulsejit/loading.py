"""From whatever the user has, and their options, to a graph."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats.contents import HEAD_BYTES, blaming, read_bytes
from pulsejit.graph import Graph, Wire, dims
from pulsejit.passes.expand import expand
from pulsejit.pulsify import pulsify, with_feedback


def load(
    model: Any, state: Mapping[str, str] | None = None, axes: Any = None, context: Any = None,
    rate: float | None = None, settle: int | None = None, **options: Any,
) -> Graph:  # fmt: skip
    if isinstance(model, Graph):
        graph = _edited(model, **options)
    elif isinstance(model, str | os.PathLike) and (kind := _format(Path(model))) != "onnx":
        graph = _edited(import_module(f"pulsejit.formats.{kind}").read(Path(model)), **options)
    elif isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto":
        graph = import_module("pulsejit.formats.onnx").read(model, states=state or (), **options)
    else:
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    if not graph.outputs:
        raise ModelError("the model has no outputs")
    if graph.schedule and (state is not None or settle):
        raise UsageError("the model is already pulsed, so state= and settle= do not apply")
    if rate is not None:
        graph.properties["rate"] = int(rate) if rate % 1 == 0 else float(rate)
    if settle is not None:
        graph.properties["settle"] = int(settle)
    return graph if state is None else with_feedback(graph, state, axes, context)


def pulsed(graph: Graph, pulse: int | None, symbol: str | None) -> Graph:
    if graph.schedule is None:
        return pulsify(graph, pulse, symbol)
    if pulse not in (None, graph.schedule.pulse):
        remedy = (
            "leave pulse= out" if any(graph.schedule.inputs) else "give axes= to run several calls a step"
        )
        raise UsageError(f"the model's pulse is fixed at {graph.schedule.pulse}, not {pulse}; {remedy}")
    return graph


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
    values = dict(dims or {})
    for name in values.keys() - graph.symbols():
        raise UsageError(
            f"dims= names {name!r}, but the symbols are: {', '.join(sorted(graph.symbols())) or 'none'}"
        )
    for name, shape in (shapes or {}).items():
        values |= _bindings(graph, name, shape)
    graph = graph.concretize(values) if values else graph
    return graph.rebuild(
        shapes=shapes and {name: _bound(shape, dims or {}) for name, shape in shapes.items()}
    )


def _bound(shape: Sequence[Any], values: Mapping[str, int]) -> list[dims.Dim]:
    return [dims.substitute(dims.dim(extent), values) for extent in shape]


def _bindings(graph: Graph, name: str, shape: Any) -> dict[str, dims.Dim]:
    """What a new shape says of the symbols in the declared one."""
    if name not in graph.inputs:
        raise UsageError(f"shapes= names {name!r}, but the inputs are: {', '.join(graph.inputs)}")
    declared = graph.inputs[name].shape
    if not isinstance(shape, list | tuple) or len(shape) != len(declared):
        raise UsageError(f"shapes= gives {shape!r} for {name!r}, which has {len(declared)} axes")
    return {old.name: dims.dim(new) for old, new in zip(declared, shape) if getattr(old, "is_Symbol", False)}


def _cut(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], constants: Mapping[str, Any]) -> Graph:
    known = {wire.name: wire for node in graph.nodes for wire in node.outputs} | graph.labels

    def find(name: str, ports: Mapping[str, Wire]) -> Wire:
        if name not in ports and name not in known:
            raise UsageError(f"the model has no tensor {name!r}; `pulsejit inspect` lists them")
        return ports.get(name) or known[name]

    source, result = Graph(), Graph()
    source.nodes, source.feedback = graph.nodes, graph.feedback
    source.outputs = {name: find(name, graph.outputs) for name in outputs}
    wires = {}
    for name in dict.fromkeys([*inputs, *constants]):
        wire = find(name, graph.inputs)
        if name not in constants:
            wires[wire] = result.input(name, wire.shape, wire.dtype)
            continue
        try:
            value = np.asarray(constants[name], wire.dtype)
            wires[wire] = result.const(
                np.broadcast_to(value, wire.shape) if wire.fact.concrete else value, wire.dtype
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"constants= cannot give {name!r}, which is {wire.fact}: {error}") from error
    for node in source.ancestors(source.outputs.values(), stop=wires):
        for name, wire in graph.inputs.items():
            if wire in node.outputs and wire not in wires:
                raise UsageError(f"the outputs need {name!r}, which inputs= leaves out")
    result.replay(source, wires)
    result.outputs = {name: wires[wire] for name, wire in source.outputs.items()}
    result.properties = dict(graph.properties)
    return result
