"""A .tflite file as plain records. Everything that the flatbuffer can get wrong comes out here."""

import math
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import tflite

from pulsejit import limits
from pulsejit.errors import ModelError

ABSENT = -1  # in the place of an optional input

Option = int | float | bytes | np.ndarray

_DTYPES = {
    "FLOAT16": "<f2", "FLOAT32": "<f4", "FLOAT64": "<f8", "BOOL": "?", "INT4": "i1", "INT8": "i1",
    "INT16": "<i2", "INT32": "<i4", "INT64": "<i8", "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Quantisation:
    """A real value is `scale * (stored - zero)`. Several scales lie along `axis`."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    open_axes: tuple[int, ...] = ()  # those that the caller may resize
    data: np.ndarray | None = None
    quantisation: Quantisation | None = None
    is_variable: bool = False  # an operator updates it in place, and it lasts from call to call

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values, with half floats widened."""
        if self.type not in _DTYPES:
            raise ModelError(f"the tensor {self.name!r} is of type {self.type}, which is not supported here")
        return np.dtype("float32" if self.type == "FLOAT16" else _DTYPES[self.type])


@dataclass(frozen=True, eq=False)
class Operator:
    """`options` has the schema's names in capitals, such as "StrideW"."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: Sequence[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: Sequence[Operator]

    def producers(self) -> dict[int, Operator]:
        return {index: operator for operator in self.operators for index in operator.outputs}

    def needed(self, wanted: Iterable[int], given: Collection[int]) -> list[Operator]:
        """The operators that lead from the tensors `given` to those `wanted`, in their order."""
        missing, found = set(wanted) - set(given), []
        for operator in reversed(self.operators):
            if missing.intersection(operator.outputs):
                found.append(operator)
                missing.update(index for index in operator.inputs if index not in given)
        return found[::-1]


@dataclass(frozen=True)
class Signature:
    """One way to call the model: the subgraph that it runs, and the names of its ports, by tensor."""

    subgraph: int = 0
    input_names: Mapping[int, str] = field(default_factory=dict)
    output_names: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    """Subgraphs that no signature runs are the bodies of loops, branches and initialisers."""

    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, Signature]

    def reachable(self, start: int) -> list[Subgraph]:
        """A subgraph, and all those that it may call."""
        found, pending = {start}, [start]
        while pending:
            for operator in self.subgraphs[pending.pop()].operators:
                for name, called in operator.options.items():
                    if name.endswith("SubgraphIndex") and called in range(len(self.subgraphs)):
                        pending += {int(called)} - found
                        found.add(int(called))
        return [self.subgraphs[index] for index in sorted(found)]


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


# The schema has these types too, though the `tflite` package does not.
_TYPES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS, _LATER_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)


def parse(content: bytes) -> Model:
    if content[4:8] != b"TFL3":
        raise ModelError("it is not a TFLite model: it lacks the mark TFL3")
    try:
        return _Parser(content).model()
    except (struct.error, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(f"it is cut short or corrupt ({error})") from error


def _text(name: bytes | None) -> str:
    return (name or b"")[:1000].decode(errors="replace")


def _vector(found: np.ndarray | int) -> np.ndarray:
    """The schema's classes give 0 for a vector that is absent."""
    return found if isinstance(found, np.ndarray) else np.zeros(0, np.uint8)


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content, self._root, self._records = content, tflite.Model.GetRootAs(content), 0
        self._codes = [self._code(index) for index in self._counted(self._root.OperatorCodesLength())]

    def _counted(self, count: int) -> range:
        """Tables can be shared, so a small file can list a great many."""
        self._records += count
        limits.require("the number of tensors, operators and their operands", self._records, 8 * limits.NODES)
        return range(count)

    def model(self) -> Model:
        root = self._root
        subgraphs = [self._subgraph(root.Subgraphs(index)) for index in self._counted(root.SubgraphsLength())]
        if not subgraphs:
            raise ModelError("it has no subgraph")
        signatures = {}
        for stored in map(root.SignatureDefs, self._counted(root.SignatureDefsLength())):
            if stored.SubgraphIndex() >= len(subgraphs):
                raise IndexError(f"there is no subgraph {stored.SubgraphIndex()}")
            inputs = map(stored.Inputs, self._counted(stored.InputsLength()))
            outputs = map(stored.Outputs, self._counted(stored.OutputsLength()))
            names = [{port.TensorIndex(): _text(port.Name()) for port in side} for side in (inputs, outputs)]
            signatures[_text(stored.SignatureKey())] = Signature(stored.SubgraphIndex(), *names)
        return Model(subgraphs, signatures)

    def _code(self, index: int) -> str:
        entry = self._root.OperatorCodes(index)
        code = max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom {_text(entry.CustomCode())!r}"
        return _OPERATORS.get(code, f"operator number {code}")

    def _subgraph(self, stored: tflite.SubGraph) -> Subgraph:
        tensors = [self._tensor(stored.Tensors(index)) for index in self._counted(stored.TensorsLength())]

        def indices(found: np.ndarray | int, least: int = 0) -> tuple[int, ...]:
            self._counted(len(_vector(found)))
            values = tuple(_vector(found).tolist())
            if not all(least <= index < len(tensors) for index in values):
                raise ModelError(f"it is corrupt: it refers to a tensor outside its {len(tensors)}")
            return values

        operators = [
            Operator(
                self._codes[operator.OpcodeIndex()],
                indices(operator.InputsAsNumpy(), ABSENT),
                indices(operator.OutputsAsNumpy()),
                _options(operator),
            )
            for operator in map(stored.Operators, self._counted(stored.OperatorsLength()))
        ]
        return Subgraph(tensors, indices(stored.InputsAsNumpy()), indices(stored.OutputsAsNumpy()), operators)

    def _tensor(self, stored: tflite.Tensor) -> Tensor:
        name, kind = _text(stored.Name()), _TYPES.get(stored.Type(), f"number {stored.Type()}")
        limits.require(
            "a tensor's rank", max(stored.ShapeLength(), stored.ShapeSignatureLength()), limits.RANK
        )
        shape = tuple(_vector(stored.ShapeAsNumpy()).tolist())
        open_axes = tuple(np.flatnonzero(_vector(stored.ShapeSignatureAsNumpy()) == -1).tolist())
        if stored.Sparsity():
            raise ModelError(
                f"the tensor {name!r} is sparse; convert the model without EXPERIMENTAL_SPARSITY"
            )
        raw = self._buffer(stored.Buffer())
        data = _decoded(raw, name, kind, shape) if len(raw) else None
        quantisation = _quantisation(stored.Quantization(), name, shape) if "INT" in kind else None
        if quantisation and not quantisation.scale.any():
            # The converter gives a scale of zero to quantised zeros. On anything else it means no scale.
            is_zeros = data is not None and data.itemsize <= 2 and not data.any()
            quantisation = replace(quantisation, scale=quantisation.scale + 1) if is_zeros else None
        return Tensor(name, kind, shape, open_axes, data, quantisation, stored.IsVariable())

    def _buffer(self, index: int) -> np.ndarray:
        if index >= self._root.BuffersLength():
            raise IndexError(f"there is no buffer {index}")
        buffer = self._root.Buffers(index)
        if buffer.Offset() > 1:  # the data follows the flatbuffer
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer.DataAsNumpy())


def _decoded(raw: np.ndarray, name: str, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    if kind not in _DTYPES:
        raise ModelError(f"the constant {name!r} is of type {kind}, which is not supported")
    if kind == "INT4":  # two to a byte, the low half first
        halves = np.stack([raw << 4, raw], 1).view(np.int8) >> 4
        return halves.ravel()[: math.prod(shape)].reshape(shape)
    return (raw != 0 if kind == "BOOL" else raw.view(_DTYPES[kind])).reshape(shape)


def _quantisation(
    stored: tflite.QuantizationParameters | None, name: str, shape: tuple[int, ...]
) -> Quantisation | None:
    if stored is None:
        return None
    if stored.DetailsType():
        raise ModelError(
            f"the tensor {name!r} is quantised by blocks or a custom rule, which is not supported"
        )
    scale, zero = _vector(stored.ScaleAsNumpy()), _vector(stored.ZeroPointAsNumpy())
    if not len(scale):
        return None
    # Converters have given a bias the axis of its weights.
    axis = stored.QuantizedDimension() if len(shape) > 1 and len(scale) > 1 else 0
    fits = len(scale) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scale))
    if not (fits and len(zero) in (0, 1, len(scale)) and np.isfinite(scale).all() and scale.min() >= 0):
        raise ModelError(f"the scales and zero points of {name!r} do not fit it")
    return Quantisation(scale, np.broadcast_to(zero if len(zero) else 0, scale.shape), axis)


def _options(operator: tflite.Operator) -> dict[str, Option]:
    """Every field of the operator's table of options, which is of one of two families."""
    if operator.BuiltinOptionsType():
        name, table = _OPTIONS.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
    else:
        name, table = _LATER_OPTIONS.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2()
    kind = getattr(tflite, name or "", None)
    if kind is None or table is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    getters = {key: value for key, value in vars(kind).items() if hasattr(value, "__code__")}
    fields = {key: get(options) for key, get in getters.items() if get.__code__.co_argcount == 1}
    return {key.removesuffix("AsNumpy"): value for key, value in fields.items() if value is not None}
