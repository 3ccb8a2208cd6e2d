"""From an NNEF model to a graph, with its ports, properties and schedule."""

import os
from pathlib import Path
from typing import TypeVar

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming, guarded, require_short
from pulsejit.formats.nnef import operations  # noqa: F401 (defines them)
from pulsejit.formats.nnef.container import GRAPH, QUANTISATION, Files, open_model
from pulsejit.formats.nnef.header import HEADER_FRAGMENT, PROPERTIES_FRAGMENT, VERSION_EXTENSION, Header
from pulsejit.formats.nnef.interpreter import Interpreter, Source
from pulsejit.formats.nnef.schedules import adopt_tract_schedule, check_schedule, without_junk_indices
from pulsejit.formats.nnef.syntax import Document, parse
from pulsejit.formats.nnef.values import Budget, Value
from pulsejit.formats.nnef.version import FORMAT_VERSION
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_Kind = TypeVar("_Kind")


def read(path: str | os.PathLike[str]) -> Graph:
    """Read a folder, a `.nnef.tar`, a `.nnef.tgz`, or the `graph.nnef` inside a folder."""
    with blaming(path):
        return read_files(open_model(Path(path)))


def read_files(files: Files) -> Graph:
    with blaming(GRAPH):
        if bytes(files(QUANTISATION) or b"").strip():
            raise ModelError(f"it comes with {QUANTISATION}: quantised models are not supported")
        text = files(GRAPH)
        if text is None:
            raise ModelError("the model has no such file")
        require_short(text)
        with guarded():
            return _graph(_source(parse(bytes(text)), files, Budget(len(text))))


def _source(document: Document, files: Files, budget: Budget) -> Source:
    versions = document.declared(VERSION_EXTENSION)
    if versions and versions not in ([str(known)] for known in range(1, FORMAT_VERSION + 1)):
        raise ModelError(
            f"it has format version {' '.join(versions)[:20]}, and this pulsejit reads up to "
            f"{FORMAT_VERSION}: upgrade pulsejit"
        )
    symbols = {name: dims.symbol(name) for name in document.declared("tract_symbol")}
    words = [*document.fragments, *(word for words in document.extensions for word in words)]
    tract = any(word.startswith("tract_") for word in words)
    return Source(document, files, budget, symbols, tract, own=bool(versions))


def _constant(source: Source, name: str, kind: type[_Kind]) -> _Kind:
    """The result of a fragment that takes no arguments."""
    nnef = Interpreter(source, nested=True)
    with blaming(name):
        return nnef.convert(nnef.plain(nnef.results(nnef.fragment(name), {})[0]), kind)


def _header(source: Source) -> Header:
    definition = source.document.graph
    if source.own:
        # The header's own formulas are in the symbols that it names.
        source.symbols = {
            key: dims.symbol(name) for key, name in _constant(source, HEADER_FRAGMENT, Header).symbols
        }
        return _constant(source, HEADER_FRAGMENT, Header)
    has_properties = PROPERTIES_FRAGMENT in source.document.fragments
    pairs = _constant(source, PROPERTIES_FRAGMENT, tuple[tuple[str, object], ...]) if has_properties else ()
    return Header(tuple(definition.parameters), tuple(definition.results), (), pairs)


def _graph(source: Source) -> Graph:
    definition, header = source.document.graph, _header(source)
    properties: dict[str, object] = dict(header.properties)
    source.ports = dict(zip(definition.parameters, header.inputs, strict=True))
    source.pulsed = "pulse.delay" in properties
    nnef = Interpreter(source)
    graph, scope = nnef.graph, dict[str, Value]()
    results = nnef.results(definition, scope, outermost=True)
    if missing := [name for name in header.inputs if name not in graph.inputs]:
        raise ModelError(f"the input {missing[0]!r} is never declared as external")
    graph.inputs = {name: graph.inputs[name] for name in header.inputs}
    for name, value in zip(header.outputs, results, strict=True):
        with graph.named(name):
            graph.output(name, nnef.tensor(value))
    graph.labels = {name: value for name, value in scope.items() if isinstance(value, Wire)}
    graph.labels |= graph.outputs | graph.inputs
    graph.properties, graph.schedule = properties, header.schedule
    for name, value in header.initial:
        graph.set_initial(name, np.array(value))
    for name, timing in header.timings:
        nnef.tensor(scope[name]).timing = timing
    _check_properties(nnef)
    _adopt_requirements(graph, header)
    if source.pulsed and not source.own:
        with blaming(PROPERTIES_FRAGMENT):
            adopt_tract_schedule(nnef)
    check_schedule(graph)
    if graph.schedule and source.document.declared(VERSION_EXTENSION) == ["1"]:
        return without_junk_indices(graph)
    return graph


def _check_properties(nnef: Interpreter) -> None:
    """Those that later stages act on."""
    properties = nnef.graph.properties
    for name, kind in {"rate": float, "settle": int, "longest": tuple[Dim, str]}.items():
        if properties.get(name, ()) != ():
            with blaming(f"the property {name!r}"):
                properties[name] = nnef.convert(properties[name], kind)
    rate, settle = properties.get("rate", 1), properties.get("settle", 0)
    if not (0 < rate < 1 << 40 and 0 <= settle <= limits.SETTLE):
        raise ModelError(f"a rate of {rate} or a settle of {settle} is out of range")


def _adopt_requirements(graph: Graph, header: Header) -> None:
    """Earlier releases stored one kind of requirement as the property "longest": a length, and a node."""
    graph.adopt_requirements(header.requirements)
    if (longest := graph.notes.pop("longest", ())) and not graph.schedule:
        length, node = longest
        time = dims.symbol(graph.time_symbol())
        graph.require(length - time, f"node {node!r} reads a table of limited size")
    if unknown := dims.symbols(*(requirement.slack for requirement in graph.requirements)) - graph.symbols():
        raise ModelError(f"a requirement on the length uses {min(unknown)}, which no input has")
