"""What an op takes: in a given opset according to the onnx package, or as onnxruntime defines its own ops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema, SchemaError, get_schema

from pulsejit.errors import ModelError

STANDARD_DOMAINS = ("", "ai.onnx")
NEWEST_OPSET = 29  # the rules honour or refuse each attribute and input that ops have up to it
_OLDEST_OPSET = 7  # broadcasting meant something else before it
_AHEAD_OF_ITS_OPSET = {"LayerNormalization": 17}  # onnxruntime's optimiser writes it into older models too
_ANY_NUMBER = 1 << 31

# An attribute of one of onnxruntime's ops: its default, or its type if it has none.
Declaration = int | float | str | type
_TYPES: dict[object, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
}


@dataclass(frozen=True)
class Signature:
    op: str
    where: str  # it is defined so, for messages
    inputs: Sequence[str]
    input_counts: range
    types: Mapping[str, int]  # of the attributes
    defaults: Mapping[str, AttributeProto]
    required: Sequence[str] = ()

    def check(self, input_count: int, given: Mapping[str, AttributeProto]) -> None:
        if input_count not in self.input_counts:
            raise ModelError(f"{self.op} cannot take {input_count} inputs in {self.where}")
        for name, attribute in given.items():
            if self.types.get(name) != attribute.type:
                raise ModelError(f"{self.op} has no attribute {name!r} of that type in {self.where}")
        for name in self.required:
            if name not in given:
                raise ModelError(f"{self.op} lacks its attribute {name!r}")


def runtime_signature(op: str, inputs: str, attributes: Mapping[str, Declaration]) -> Signature:
    """`inputs` are names between spaces. "B?" is optional, and "rest*" stands for any number."""
    words = inputs.split()
    least = max(index + 1 for index, word in enumerate(words) if word[-1] not in "?*")
    counts = range(least, _ANY_NUMBER if inputs.endswith("*") else len(words) + 1)
    values = {name: value for name, value in attributes.items() if isinstance(value, int | float | str)}
    types = {name: _TYPES[type(value) if name in values else value] for name, value in attributes.items()}
    defaults = {name: onnx.helper.make_attribute(name, value) for name, value in values.items()}
    return Signature(op, "onnxruntime", [word.rstrip("?*") for word in words], counts, types, defaults)


def opset_of(imports: Sequence[onnx.OperatorSetIdProto]) -> int:
    """The version of the standard ops; 0 if they are not imported."""
    version = max([0, *(entry.version for entry in imports if entry.domain in STANDARD_DOMAINS)])
    if version > max(NEWEST_OPSET, onnx.defs.onnx_opset_version()):
        raise ModelError(
            f"opset {version} is newer than onnx {onnx.__version__}: "
            f"upgrade that package, or export with opset {NEWEST_OPSET} or earlier"
        )
    return version


@lru_cache(maxsize=1024)
def signature_of(op: str, opset: int) -> Signature:
    opset = max(opset, _AHEAD_OF_ITS_OPSET.get(op, 0))
    try:
        schema, known = get_schema(op, opset), get_schema(op, max(_OLDEST_OPSET, min(opset, NEWEST_OPSET)))
    except SchemaError as error:
        raise ModelError(f"onnx {onnx.__version__} has no op {op} in opset {opset}") from error
    if schema.since_version < known.since_version:
        raise ModelError(f"{op} of opset {opset} is too old: export with opset 11 or later")
    if _operands(schema) != _operands(known):
        raise ModelError(
            f"{op} has other inputs or attributes in opset {opset}: export with opset {NEWEST_OPSET} or earlier"
        )
    inputs, defaults = _operands(schema)
    return Signature(
        op,
        f"opset {opset}",
        inputs,
        range(schema.min_input, schema.max_input + 1),
        {name: int(formal.type) for name, formal in schema.attributes.items()},  # type: ignore[call-overload]
        {name: default for name, default in defaults.items() if default.type},
        [name for name, formal in schema.attributes.items() if formal.required],
    )


def _operands(schema: OpSchema) -> tuple[list[str], dict[str, AttributeProto]]:
    """The names of the inputs, and each attribute's default, which has no type if there is none."""
    attributes = {name: formal.default_value for name, formal in schema.attributes.items()}
    return [formal.name for formal in schema.inputs], attributes
