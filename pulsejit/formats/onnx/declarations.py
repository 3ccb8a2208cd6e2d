"""The types and shapes that a file declares for its tensors."""

import re
from contextlib import suppress

import numpy as np
import onnx

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.storage import dtype_of, text
from pulsejit.formats.outline import Declared
from pulsejit.graph.dims import Dim, parse, symbol, symbols
from pulsejit.graph.op import FLOAT


class Declarations:
    """An extent that the file leaves unnamed gets a symbol of its own, such as `input_1` for axis 1 of "input"."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._types = {port.name: port.type for port in (*graph.value_info, *graph.output, *graph.input)}
        self._input_dims = {d.dim_param for port in graph.input for d in port.type.tensor_type.shape.dim}

    def port(self, name: str) -> Declared:
        """Never fails, since a port of a type that cannot be read may yet be cut off."""
        with suppress(ModelError):
            return Declared(self.dtype(name, stored=True), self.shape(name))
        return Declared(np.dtype(object), None)

    def dtype(self, name: str, stored: bool = False) -> np.dtype:
        if name not in self._types:
            return FLOAT
        try:
            if not self._types[name].HasField("tensor_type"):
                raise ModelError("it is not a tensor")
            return dtype_of(self._types[name].tensor_type.elem_type, stored)
        except ModelError as error:
            raise ModelError(f"input {name!r}: {error}") from error

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        if name not in self._types or not self._types[name].tensor_type.HasField("shape"):
            return None
        extents = map(self._extent, self._types[name].tensor_type.shape.dim)
        stem = re.sub(r"\W|^(?=\d)", "_", text(name), flags=re.ASCII)
        return tuple(symbol(f"{stem}_{axis}") if d is None else d for axis, d in enumerate(extents))

    def _extent(self, declared: onnx.TensorShapeProto.Dimension) -> Dim | None:
        """None for an extent that the file leaves open and unnamed."""
        if declared.HasField("dim_value"):
            return declared.dim_value if declared.dim_value >= 0 else None
        name = text(declared.dim_param)
        if name in ("", "?", "None", "-1"):
            return None
        try:
            extent = parse(name)
        except ModelError:
            return symbol(name)
        # "2*T" is a formula, but "batch-size" is a name.
        return extent if len(symbols(extent)) < 2 or symbols(extent) <= self._input_dims else symbol(name)
