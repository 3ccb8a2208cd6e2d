"""Operations that make tensors or give them a type: inputs, weights, shapes, casts and ranges."""

import posixpath

import numpy as np
import sympy

from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming
from pulsejit.formats.nnef import tensors
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.values import promoted
from pulsejit.graph import Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import ceil
from pulsejit.graph.op import BOOL, FLOAT, INT, Const

_DATUM_TYPES = {"bool": BOOL, "tdim": INT} | {
    f"{kind}{bits}": tensors.supported(np.dtype(f"{kind}{bits // 8}"))
    for kind in "fiu"
    for bits in tensors.WIDTHS[kind]
}
# tract clamps a float to the range of the integer that it becomes. Signals can leave these ranges.
_SATURATING = {"i8": "int8", "i16": "int16", "u8": "uint8", "u16": "uint16", "u32": "uint32"}
_GENERIC_TYPES = {"scalar": FLOAT, "integer": INT, "logical": BOOL}


def dtype_of(datum_type: str) -> np.dtype:
    if datum_type.lower() not in _DATUM_TYPES:
        raise ModelError(f"tensors of {datum_type!r} are not supported")
    return _DATUM_TYPES[datum_type.lower()]


def _generic_dtype(generic: str | None) -> np.dtype:
    if generic not in _GENERIC_TYPES:
        raise ModelError("it needs a type that is spelled out: <scalar>, <integer> or <logical>")
    return _GENERIC_TYPES[generic]


@operation("external", "tract_core_external")
def external(nnef: Interpreter, shape: list[Dim], datum_type: str = "") -> Wire:
    if nnef.nested or nnef.target not in nnef.source.ports:
        raise ModelError("it is external, but is not among the graph's inputs")
    dtype = dtype_of(datum_type) if datum_type else _generic_dtype(nnef.generic or "scalar")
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
        stored = known[name].value
        if list(stored.shape) != shape:
            raise ModelError(f"its shape is {list(stored.shape)}, but the graph says {shape}")
        # tract says <scalar> of every tensor; elsewhere, scalars stored as integers are quantised.
        if not nnef.source.tract and nnef.generic in (None, "scalar") and stored.dtype.kind != "f":
            raise ModelError("it holds scalars as integers: quantised tensors are not supported")
    return nnef.graph.add(known[name])


@operation()
def constant(nnef: Interpreter, shape: list[Dim], value: object) -> Wire:
    flat = nnef.tensor(value, _GENERIC_TYPES.get(nnef.generic or "scalar"))
    if flat.shape in ((), (1,)):
        return nnef.graph.broadcast(nnef.graph.reshape(flat, ()), shape)
    return nnef.graph.reshape(flat, shape)


@operation("tract_core_shape_of", "shape_of")
def shape_of(nnef: Interpreter, input: Wire) -> Wire | list[Dim]:
    return nnef.tensor(list(input.shape), INT) if nnef.source.tract else list(input.shape)


@operation()
def cast(nnef: Interpreter, input: object) -> Wire:
    dtype = _generic_dtype(nnef.generic)
    if dtype == INT and (wire := nnef.tensor(input)).dtype.kind == "f":
        input = nnef.graph.map("floor", wire)  # as the built-in `integer` rounds
    return nnef.tensor(input, dtype)


@operation()
def tract_core_cast(nnef: Interpreter, input: object, to: str) -> Wire:
    dtype = dtype_of(to)
    if to.lower() in _SATURATING and not nnef.source.own and (wire := nnef.tensor(input)).dtype.kind == "f":
        limits = np.iinfo(_SATURATING[to.lower()])
        wire = nnef.graph.cast(wire, "float64") if limits.bits > 24 else wire  # so that the limit is exact
        input = nnef.graph.clip(wire, float(limits.min), float(limits.max))
    return nnef.tensor(input, dtype)


@operation()
def tract_core_range(nnef: Interpreter, start: Wire, end: Wire, step: Wire) -> Wire:
    graph, dtype = nnef.graph, promoted([start, end, step])
    known = [nnef.lengths.of(wire) for wire in (start, end, step)]
    ends = [value.item() for value in known if value is not None and value.size == 1]
    if len(ends) != 3 or step.value is None or not step.value.all():
        raise ModelError("a range needs ends that do not depend on data, and a constant step other than 0")
    first, last, stride = ends
    count = ceil((last - first) / sympy.Rational(stride))
    count = max(count, 0) if isinstance(count, int) else count
    if dtype.kind != "f":
        return graph.cast(graph.range(first, count, stride), dtype)
    scale, offset = (graph.cast(graph.reshape(wire, ()), dtype) for wire in (step, start))
    return graph.cast(graph.range(0, count), dtype) * scale + offset
