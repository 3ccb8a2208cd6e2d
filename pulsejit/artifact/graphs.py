"""The graphs that an artifact keeps, pickled without the weights that it holds already.

Lowering packs a constant in the order in which kernels read it. Each packed buffer is thus a strided view of the
constant, and writing the buffers back through those views gives the constant again.
"""

import io
import math
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pulsejit.artifact.artifact import Artifact, Blob

if TYPE_CHECKING:
    from pulsejit.graph import Graph

_LEAST_BYTES = 4 << 10  # a smaller array is simply pickled


class View(NamedTuple):
    """The weights at `address` are these elements of a flattened constant. Some may lie past its ends."""

    address: int
    dtype: np.dtype
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]  # in elements


class _Recipe(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    views: list[View]

    def unpacked(self, weights: Blob) -> np.ndarray:
        size = math.prod(self.shape)
        before, end = 0, size
        for view in self.views:
            reaches = [(extent - 1) * stride for extent, stride in zip(view.shape, view.strides)]
            before = max(before, -view.offset - sum(reach for reach in reaches if reach < 0))
            end = max(end, view.offset + sum(reach for reach in reaches if reach > 0) + 1)
        flat = np.zeros(before + end, self.dtype)
        for view in self.views:
            start, strides = (before + view.offset) * flat.itemsize, np.multiply(view.strides, flat.itemsize)
            target = np.ndarray(view.shape, self.dtype, flat, start, strides.tolist())
            stored = np.ndarray(view.shape, view.dtype, weights, view.address)
            is_bfloat16 = (view.dtype, self.dtype) == (np.uint16, np.float32)  # which NumPy has no type for
            target[...] = (stored.astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else stored
        return flat[before : before + size].reshape(self.shape)


class _Integers(NamedTuple):
    """A float32 constant whose values are all small integers, as those of a quantised file are."""

    values: np.ndarray

    def unpacked(self, weights: Blob) -> np.ndarray:
        return self.values.astype(np.float32)


def _as_integers(array: np.ndarray) -> _Integers | None:
    if array.dtype != np.float32 or not float(array.flat[0]).is_integer():
        return None
    with np.errstate(invalid="ignore"):
        options = (_Integers(array.astype(dtype)) for dtype in (np.int8, np.int16))
        return next((narrow for narrow in options if _same_bits(narrow.unpacked(b""), array)), None)


def _sample(array: np.ndarray) -> tuple[int, bytes]:
    """Equal for arrays with the same elements in the same order, and seldom for others."""
    return array.size, array.flat[:: max(array.size // 256, 1)].tobytes()


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    bits = f"u{a.itemsize}"
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.array_equal(a.view(bits), b.view(bits))


def _dumped(graph: "Graph", stand_in: Callable[[np.ndarray], object]) -> bytes:
    """`stand_in` gives what to pickle in place of a large array, or None if nothing will do."""
    known: dict[int, tuple[np.ndarray, object]] = {}  # holding each array keeps its id its own

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            if type(value) is not np.ndarray or value.nbytes < _LEAST_BYTES:
                return None
            if id(value) not in known:
                found = stand_in(value)
                known[id(value)] = value, None if found is None else (len(known), found)
            return known[id(value)][1]

    file = io.BytesIO()
    Pickler(file, protocol=5).dump(graph)
    known.clear()  # the class is a cycle, and would keep the arrays until a collection
    return file.getvalue()


def _loaded(content: Blob, weights: Blob, others: Sequence[np.ndarray] = ()) -> "Graph":
    known: dict[int, np.ndarray] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: tuple[int, _Recipe | _Integers | int]) -> np.ndarray:
            number, stand_in = reference
            if number not in known:
                known[number] = others[stand_in] if isinstance(stand_in, int) else stand_in.unpacked(weights)
            return known[number]

    graph = Unpickler(io.BytesIO(content)).load()
    known.clear()
    return graph


def stored_pulsed(graph: "Graph", weights: Blob, views: Iterable[tuple[np.ndarray, View]]) -> bytes:
    """What `Artifact.graph` holds. `views` pairs each packed buffer with the constant that it came from.

    A constant is left out only if it is seen to come back bit for bit.
    """
    by_sample: dict[tuple[int, bytes], dict[int, list[View]]] = {}
    for constant, view in views:
        by_sample.setdefault(_sample(constant), {}).setdefault(constant.ctypes.data, []).append(view)

    def recipe_of(array: np.ndarray) -> _Recipe | _Integers | None:
        candidates = by_sample.get(_sample(array), {})
        own = candidates.get(array.ctypes.data)
        for found in [own] if own else list(candidates.values())[:2]:
            recipe = _Recipe(array.dtype, array.shape, found)
            if _same_bits(recipe.unpacked(weights), array):
                return recipe
        return _as_integers(array)

    return _dumped(graph, recipe_of)


def pulsed(artifact: Artifact) -> "Graph":
    """The graph of one step. Unpickling it imports the compiler."""
    return _loaded(artifact.graph, artifact.weights)


def _constants(graph: "Graph") -> list[np.ndarray]:
    """In an order that survives pickling, with those of loops' bodies."""
    found = []
    for node in graph.live_nodes():
        found += [wire.value for wire in node.outputs if wire.value is not None]
        found += _constants(node.op.body) if hasattr(node.op, "body") else []
    return found


def stored_whole(graph: "Graph", pulsed_graph: "Graph") -> bytes:
    """What `Artifact.whole` holds. It leaves out the constants that the pulsed graph has too."""
    constants = _constants(pulsed_graph)
    numbers = {_sample(constant): number for number, constant in enumerate(constants)}
    own = {id(constant): number for number, constant in enumerate(constants)}

    def number_of(array: np.ndarray) -> int | None:
        if id(array) in own:
            return own[id(array)]
        number = numbers.get(_sample(array))
        return number if number is not None and _same_bits(constants[number], array) else None

    return _dumped(graph, number_of)


def whole(artifact: Artifact, pulsed_graph: "Graph") -> "Graph":
    """The streamable graph of a whole signal, from which the artifact's `pulsed_graph` was made."""
    return _loaded(artifact.whole, b"", _constants(pulsed_graph))
