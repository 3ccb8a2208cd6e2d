"""The bytes of a model: its file, its tensors and their external data."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, SparseTensorProto, TensorProto

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import read_bytes
from pulsejit.system.files import within

Tensor = TensorProto | SparseTensorProto

# Each type that a wire may have, and the graph's type that holds its values.
_COMPUTED = {
    "FLOAT": "float32", "FLOAT16": "float32", "BFLOAT16": "float32", "DOUBLE": "float64", "BOOL": "bool",
    "INT8": "int8", "UINT8": "uint8", "INT16": "int16", "UINT16": "uint16", "INT32": "int32",
    "UINT32": "uint32", "INT64": "int64", "UINT64": "uint64",
}  # fmt: skip
# Types that only quantised weights have.
_STORED = {
    "INT2": "int8", "UINT2": "uint8", "INT4": "int8", "UINT4": "uint8", "FLOAT4E2M1": "float32",
    "FLOAT8E4M3FN": "float32", "FLOAT8E4M3FNUZ": "float32", "FLOAT8E5M2": "float32",
    "FLOAT8E5M2FNUZ": "float32", "FLOAT8E8M0": "float32",
}  # fmt: skip


def text(name: str | bytes) -> str:
    """Protobuf hands over bytes for attributes, and for names that are not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def dtype_of(code: int, stored: bool = False) -> np.dtype:
    name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else f"number {code}"
    if name not in _COMPUTED and not (stored and name in _STORED):
        raise ModelError(f"tensors of type {name} are not supported")
    return np.dtype(_COMPUTED.get(name) or _STORED[name])


def initializers(graph: GraphProto) -> dict[str, Tensor]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


def load_model(path: Path) -> onnx.ModelProto:
    if os.path.isfile(path) and os.path.getsize(path) > limits.PROTOBUF_BYTES:
        raise ModelError("an ONNX file cannot be over 2 GiB; save its weights as external data")
    try:
        return onnx.ModelProto.FromString(read_bytes(path))
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"it is cut short, corrupt or not ONNX ({error})") from error


class Storage:
    """Reads tensors. External data must lie under `folder`, once links are followed."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder and Path(os.path.realpath(folder))
        self.files: set[str] = set()
        self._external_bytes = 0

    def array(self, tensor: Tensor) -> np.ndarray:
        values = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
        try:
            dtype = dtype_of(values.data_type, stored=True)
            limits.require("its rank", len(tensor.dims), limits.RANK)
            if min(tensor.dims, default=0) < 0:
                raise ModelError(f"its shape {list(tensor.dims)} is negative")
            limits.require("its size in bytes", math.prod(tensor.dims) * dtype.itemsize, limits.TENSOR_BYTES)
            array = self._sparse(tensor) if isinstance(tensor, SparseTensorProto) else self._dense(tensor)
            return array.astype(dtype, copy=False)
        except (ModelError, IndexError, ValueError, TypeError, OSError) as error:
            raise ModelError(f"tensor {values.name!r}: {error}") from error

    def _dense(self, tensor: TensorProto) -> np.ndarray:
        if tensor.data_location == TensorProto.EXTERNAL:
            content = self._external({entry.key: entry.value for entry in tensor.external_data})
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
        return onnx.numpy_helper.to_array(tensor)

    def _sparse(self, tensor: SparseTensorProto) -> np.ndarray:
        """Its indices are rows of coordinates, or positions in the flattened tensor."""
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        array = np.zeros(tensor.dims, values.dtype)
        (array if indices.ndim == 2 else array.reshape(-1))[tuple(np.atleast_2d(indices.T))] = values
        return array

    def _external(self, entries: dict[str, str]) -> bytes:
        location = text(entries.get("location", ""))
        if self.folder is None:
            raise ModelError(f"its data is in the file {location!r}: give the model's path")
        path = within(self.folder, location)
        if path is None:
            raise ModelError(f"its external data {location!r} lies outside the model's folder")
        if not path.is_file():
            raise ModelError(f"its external data {location!r} is missing: keep that file beside the model")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ModelError(f"{location!r} has {size} bytes, and none from {offset} to {offset + length}")
        self._external_bytes += length
        limits.require("the size of the external data", self._external_bytes, limits.FILE_BYTES)
        self.files.add(str(path))
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
