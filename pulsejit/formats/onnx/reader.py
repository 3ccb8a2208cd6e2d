"""From a model and its options to a graph: the ports, the cuts and the properties."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike

from pulsejit.errors import ModelError, StreamError, UsageError
from pulsejit.formats.onnx import topology
from pulsejit.formats.onnx.declarations import Declarations
from pulsejit.formats.onnx.interpreter import Interpreter
from pulsejit.formats.onnx.storage import Storage, initializers, load_model, text
from pulsejit.formats.onnx.target import Target
from pulsejit.formats.outline import Outline
from pulsejit.formats.quantisation import scale_after_products
from pulsejit.graph import Fact, Graph, Wire
from pulsejit.graph.dims import Dim, dim, substitute, symbols

_MOST_LISTED = 12
Value = TypeVar("Value")


class OnnxFile:
    """A model, parsed once. What its nodes mean may depend on its inputs' shapes, so each `read` imports it anew."""

    def __init__(self, model: os.PathLike[str] | str | onnx.ModelProto) -> None:
        self.path = None if isinstance(model, onnx.ModelProto) else Path(model)
        with self._blamed():
            self.proto = model if isinstance(model, onnx.ModelProto) else load_model(Path(model))
            if not self.proto.graph.output:
                raise ModelError("it has no graph with outputs, so it is not an ONNX model")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            if self.path is None or isinstance(error, StreamError):
                raise
            raise ModelError(f"{self.path}: {error}") from error

    def outline(self) -> Outline:
        graph = self.proto.graph
        declared, weights = Declarations(graph), initializers(graph)
        return Outline(
            inputs={
                text(port.name): declared.port(port.name) for port in graph.input if port.name not in weights
            },
            outputs={text(port.name): declared.port(port.name) for port in graph.output},
            ops=Counter(text(node.op_type) for node in graph.node),
            metadata={text(entry.key): text(entry.value) for entry in self.proto.metadata_props},
        )

    def read(
        self,
        *,
        shapes: Mapping[str, Sequence[Dim | str]] | None = None,
        dims: Mapping[str, Dim | str] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> Graph:
        """`shapes` replaces declared input shapes, `dims` binds symbols, and `constants` pins inputs.

        `inputs` and `outputs` cut the graph at the named tensors.
        """
        with self._blamed():
            options = _mapping("shapes", shapes), _mapping("dims", dims), _mapping("constants", constants)
            return _Reader(self.proto, Storage(self.path and self.path.parent), *options, inputs).read(
                outputs
            )


def read(model: os.PathLike[str] | str | onnx.ModelProto, **options: Any) -> Graph:
    """Import an ONNX model, with the options of `OnnxFile.read`."""
    return OnnxFile(model).read(**options)


class _Reader:
    def __init__(
        self,
        model: onnx.ModelProto,
        storage: Storage,
        shapes: Mapping[str, Sequence[Dim | str]],
        dims: Mapping[str, Dim | str],
        constants: Mapping[str, ArrayLike],
        inputs: Sequence[str] | None,
    ) -> None:
        graph = model.graph
        self.model, self.storage, self.interpreter = model, storage, Interpreter(model, storage)
        self.declared, weights = Declarations(graph), initializers(graph)
        self.ports = [port.name for port in graph.input if port.name not in weights]
        self.computed = {name for node in graph.node for name in node.output if name}
        self.tensors = {*self.ports, *weights, *self.computed}

        # Sources are the tensors that come from outside: cuts, ports, and defaults that a constant overrides.
        self.chosen = None if inputs is None else self._cuts("inputs", inputs)
        fed = [*(self.chosen or ()), *self.ports]
        pinned = [port.name for port in graph.input if port.name in constants]
        self.sources = list(dict.fromkeys([*fed, *pinned]))
        _names("shapes", list(shapes), "input", set(fed))
        _names("constants", list(constants), "input", self.sources)

        self.shapes = {name: _extents(f"shapes[{name!r}]", shape) for name, shape in shapes.items()}
        self.constants = constants
        self.bound = {name: _extents(f"dims[{name!r}]", [value])[0] for name, value in dims.items()}
        every = [*self.shapes.values(), *(self.declared.shape(name) or () for name in self.sources)]
        _names("dims", list(dims), "symbol", symbols(*(extent for shape in every for extent in shape)))

    def read(self, outputs: Sequence[str] | None) -> Graph:
        wanted = [port.name for port in self.model.graph.output]
        if outputs is not None and not (wanted := self._cuts("outputs", outputs)):
            raise UsageError("outputs= names no tensor")
        used = topology.needed(self.model.graph.node, wanted, set(self.sources))[1]
        is_cut = self.chosen is not None or outputs is not None
        ports = used.union((self.chosen or ()) if is_cut else self.ports)
        graph = self._import([name for name in self.sources if name in ports], wanted)
        if self.chosen is not None:
            _keep_inputs(graph, self.chosen)
        graph.rate = _rate(self.model)
        if self.storage.files:
            graph.notes["external_files"] = tuple(sorted(self.storage.files))
        return scale_after_products(graph.rebuild())

    def _cuts(self, option: str, given: Iterable[str]) -> list[str]:
        """The tensors to cut at. Refusals name nodes, so a node's name is answered with the tensors around it."""
        names = _listed(given)
        for node in self.model.graph.node:
            if node.name and node.name in names and node.name not in self.tensors:
                reads, gives = (
                    ", ".join(text(name) for name in side if name) or "nothing"
                    for side in (node.input, node.output)
                )
                raise UsageError(
                    f"{option}= takes tensors, but {node.name!r} is a node: it reads {reads} and gives {gives}"
                )
        return _names(option, names, "tensor", self.tensors)

    def _import(self, sources: Iterable[str], wanted: Sequence[str]) -> Graph:
        target = Target()
        graph, given = target.graph, {}
        for name in sources:
            if name in self.constants:
                array = self._pinned(name)
                given[name] = graph.const(array, array.dtype)
            else:
                fact = self._fact(name)
                given[name] = graph.input(text(name), fact.shape, fact.dtype)
        try:
            values = self.interpreter.run_model(target, given, wanted)
        except ModelError as error:
            if len(graph.symbols()) < 2 or isinstance(error, StreamError):
                raise
            ports = ", ".join(f"{name}: {wire.fact}" for name, wire in graph.inputs.items())
            remedy = "fix all but time with shapes=, dims= and constants="
            raise ModelError(f"{error}. The inputs have several free dims ({ports}): {remedy}") from error
        for name in dict.fromkeys(wanted):
            with graph.named(text(name)):
                graph.output(text(name), target.wire(values[name]))
        graph.labels = {text(name): value for name, value in values.items() if isinstance(value, Wire)}
        return graph

    def _fact(self, name: str) -> Fact:
        upstream = self._upstream(name)
        known = self.declared.shape(name) if upstream is None else upstream.shape
        shape = self.shapes.get(name, known)
        if shape is None:
            raise ModelError(f"the shape of {name!r} is unknown: give it with shapes={{{name!r}: (...)}}")
        if known is not None and len(shape) != len(known):
            raise UsageError(
                f"shapes[{name!r}] has {len(shape)} axes, but that input has {len(known)}: {known}"
            )
        dtype = self.declared.dtype(name) if upstream is None else upstream.dtype
        return Fact(dtype, tuple(substitute(extent, self.bound) for extent in shape))

    def _upstream(self, name: str) -> Fact | None:
        """The fact of a tensor that is cut at, if the part that is cut off can be imported."""
        if name not in self.computed:
            return None
        used = topology.needed(self.model.graph.node, [name], ())[1]
        try:
            return self._import([port for port in self.ports if port in used], [name]).outputs[name].fact
        except ModelError:
            return None

    def _pinned(self, name: str) -> np.ndarray:
        upstream = self._upstream(name)
        declared = self.declared.shape(name) if upstream is None else upstream.shape
        shape = self.shapes.get(name, declared)
        try:
            dtype = self.declared.dtype(name, stored=True) if upstream is None else upstream.dtype
            array = np.asarray(self.constants[name], dtype)
            if shape is None:
                return array
            shape = tuple(substitute(extent, self.bound) for extent in shape)
            given = (1,) * (len(shape) - array.ndim) + array.shape
            pairs = zip(shape, given, strict=True)
            return np.broadcast_to(array, [d if isinstance(d, int) else size for d, size in pairs])
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(
                f"constants[{name!r}] does not fit an input of shape {shape}: {error}"
            ) from error


def _keep_inputs(graph: Graph, chosen: Collection[str]) -> None:
    live = set(graph.ancestors(graph.outputs.values()))
    if needed := [name for name, wire in graph.inputs.items() if name not in chosen and wire.node in live]:
        raise UsageError(f"the outputs also need {', '.join(needed)}: add them to inputs= or constants=")
    graph.inputs = {name: wire for name, wire in graph.inputs.items() if name in chosen}


def _mapping(option: str, given: Mapping[str, Value] | None) -> Mapping[str, Value]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"{option}= takes a dict by name, not {given!r}")
    return given or {}


def _listed(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]


def _names(option: str, given: Iterable[str], kind: str, existing: Collection[str]) -> list[str]:
    names = _listed(given)
    for name in names:
        if not isinstance(name, str) or name not in existing:
            known = sorted(map(text, existing))
            found = f"the model has {', '.join(known) or 'none'}"
            if len(known) > _MOST_LISTED:
                found = f"the nearest are {', '.join(get_close_matches(str(name), known, 5, cutoff=0))}"
            raise UsageError(f"{option}= names {name!r}, but there is no such {kind}: {found}")
    return names


def _extents(option: str, given: Iterable[Dim | str]) -> tuple[Dim, ...]:
    try:
        extents = None if isinstance(given, str) else tuple(map(dim, given))
    except (ModelError, TypeError):
        extents = None
    if extents is None or any(isinstance(extent, int) and extent < 0 for extent in extents):
        raise UsageError(f'{option} takes sizes such as 80, "T" or "2*T", not {given!r}')
    return extents


def _rate(model: onnx.ModelProto) -> float | None:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    try:
        rate = float(metadata.get("sample_rate") or metadata.get("rate") or 0)
    except ValueError:
        return None
    return (int(rate) if rate.is_integer() else rate) if 0 < rate < math.inf else None
