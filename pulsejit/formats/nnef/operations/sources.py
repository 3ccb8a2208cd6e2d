"""Operations that make tensors and arrays: inputs, weights, shapes and ranges."""

import posixpath
from typing import Any

import numpy as np
import sympy

from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming
from pulsejit.formats.nnef import tensors
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.values import promoted
from pulsejit.formats.ratios import ceil
from pulsejit.graph import Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL, FLOAT, INT, Const

_DATUM_TYPES = {"bool": BOOL, "tdim": INT} | {
    f"{kind}{bits}": tensors.supported(np.dtype(f"{kind}{bits // 8}"))
    for kind in "fiu"
    for bits in (8, 16, 32, 64)[kind == "f" :]
}
_GENERIC_TYPES = {"integer": INT, "logical": BOOL}


def dtype_of(datum_type: str) -> np.dtype:
    if datum_type.lower() not in _DATUM_TYPES:
        raise ModelError(f"tensors of {datum_type!r} are not supported")
    return _DATUM_TYPES[datum_type.lower()]


@operation("external", "tract_core_external")
def external(nnef: Interpreter, shape: list[Dim], datum_type: str = "") -> Wire:
    if nnef.nested or nnef.target not in nnef.source.ports:
        raise ModelError("it is external, but is not among the graph's inputs")
    dtype = dtype_of(datum_type) if datum_type else _GENERIC_TYPES.get(nnef.generic or "", FLOAT)
    return nnef.graph.input(nnef.source.ports[nnef.target], shape, dtype)


@operation()
def variable(nnef: Interpreter, shape: list[int], label: str) -> Wire:
    name, known = posixpath.normpath(f"{label.lstrip('/')}.dat"), nnef.source.tensors
    with blaming(repr(name)):
        if name not in known:
            content = nnef.source.files(name)
            if content is None:
                raise ModelError("the model has no such file")
            known[name] = Const(tensors.decode(content))
        if list(known[name].value.shape) != shape:
            raise ModelError(f"its shape is {list(known[name].value.shape)}, but the graph says {shape}")
    return nnef.graph.add(known[name])


@operation()
def constant(nnef: Interpreter, shape: list[Dim], value: object) -> Wire:
    flat = nnef.tensor(value, _GENERIC_TYPES.get(nnef.generic or "", FLOAT))
    if flat.shape in ((), (1,)):
        return nnef.graph.broadcast(nnef.graph.reshape(flat, ()), shape)
    return nnef.graph.reshape(flat, shape)


@operation("tract_core_shape_of", "shape_of")
def shape_of(nnef: Interpreter, input: Wire) -> Any:
    return nnef.tensor(list(input.shape), INT) if nnef.source.tract else list(input.shape)


@operation()
def length_of(nnef: Interpreter, values: list[object]) -> int:
    return len(values)


@operation()
def range_of(nnef: Interpreter, values: list[object]) -> list[int]:
    return list(range(len(values)))


@operation("integer")
def as_integer(nnef: Interpreter, value: float) -> int:
    return int(value // 1)


@operation("scalar")
def as_scalar(nnef: Interpreter, value: float) -> float:
    return float(value)


@operation("logical")
def as_logical(nnef: Interpreter, value: float) -> bool:
    return bool(value)


@operation()
def tract_core_cast(nnef: Interpreter, input: object, to: str) -> Wire:
    return nnef.tensor(input, dtype_of(to))


@operation()
def tract_core_range(nnef: Interpreter, start: Wire, end: Wire, step: Wire) -> Wire:
    graph, dtype = nnef.graph, promoted([start, end, step])
    known: list[Any] = [nnef.lengths.of(wire) for wire in (start, end, step)]
    if any(value is None or value.size != 1 for value in known) or step.value is None or not step.value.all():
        raise ModelError("a range needs ends that do not depend on data, and a constant step other than 0")
    first, last, stride = (value.item() for value in known)
    count = ceil((last - first) / sympy.Rational(stride))
    count = max(count, 0) if isinstance(count, int) else count
    if dtype.kind != "f":
        return graph.cast(graph.range(first, count, stride), dtype)
    scale, offset = (graph.cast(graph.reshape(wire, ()), dtype) for wire in (step, start))
    return graph.cast(graph.range(0, count), dtype) * scale + offset
