"""One ONNX node as a rule sees it, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from onnx import AttributeProto, GraphProto, helper

from pulsejit.errors import ModelError
from pulsejit.formats.onnx import symbolic
from pulsejit.formats.onnx.schemas import Declaration, Signature, runtime_signature, signature_of
from pulsejit.formats.onnx.storage import text
from pulsejit.formats.onnx.target import Target, Value
from pulsejit.formats.onnx.topology import Readers
from pulsejit.graph import Graph, Wire
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim

_LONGEST_LIST = 1 << 16
_DELEGATED_OPSET = 17
_RUNTIME_OPS_WITHOUT_DOMAIN = ("SimplifiedLayerNormalization",)


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, closed over the names around it."""

    proto: GraphProto
    run: Callable[[Target, Sequence[Value]], list[Value]]
    constant: Callable[[str], np.ndarray | None]  # of a name inside it, if that is a literal


@dataclass(frozen=True)
class Call:
    """Operands are found by position or by the schema's name, so it does not matter whether an opset
    has them as inputs or as attributes. Attributes include the schema's defaults."""

    op: str
    opset: int
    target: Target
    inputs: Sequence[Value | None]
    input_names: Sequence[str]
    attributes: dict[str, Any]  # numbers, text, lists of those, arrays or subgraphs, as each op defines
    output_names: Sequence[str]  # empty for one that is left out
    stored_types: Sequence[
        int
    ]  # the file's own type of each constant input, which may be narrower than its wire's
    readers: Readers  # within the node's own graph

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must be one of `allowed`, the first of which is its default."""
        value = self.get(name, allowed[0])
        if value not in allowed:
            raise ModelError(f"{self.op} with {name}={value!r} is not supported")
        return value

    def value(self, key: int | str) -> Value | None:
        if isinstance(key, str):
            key = self.input_names.index(key) if key in self.input_names else len(self.inputs)
        return self.inputs[key] if key < len(self.inputs) else None

    def has(self, key: int | str) -> bool:
        return key in self.attributes or self.value(key) is not None

    def wants_more_outputs(self) -> bool:
        """Whether the node names any output but its first."""
        return any(self.output_names[1:])

    def wire(self, key: int | str = 0) -> Wire:
        if not self.has(key):
            raise ModelError(f"{self.op} lacks its {self._name(key)}")
        value = self.value(key)
        return self.target.graph.const(self[str(key)]) if value is None else self.target.wire(value)

    def optional(self, key: int | str) -> Wire | None:
        return self.wire(key) if self.has(key) else None

    def wires(self) -> list[Wire]:
        return [self.wire(index) for index in range(len(self.inputs))]

    def plus(self, key: int | str, x: Wire) -> Wire:
        """`x` plus an operand that may be left out."""
        return x + self.wire(key) if self.has(key) else x

    def shape(self, key: int | str = 0) -> tuple[Dim, ...]:
        value = self.value(key)
        return (value if isinstance(value, symbolic.Symbolic) else self.wire(key)).shape

    def constant(self, key: int | str) -> np.ndarray:
        array = self.target.constant(self.wire(key))
        if array is None:
            raise self._not_constant(key)
        return array

    def dims(self, key: int | str, default: Sequence[Dim] = ()) -> list[Dim]:
        """The items of an operand that may depend on shapes but not on data."""
        if not self.has(key):
            return list(default)
        if key in self.attributes:
            return np.ravel(self[str(key)]).tolist()
        items = self.target.items(self.value(key), _LONGEST_LIST)
        if items is None:
            raise self._not_constant(key)
        return list(items.flat)

    def extents(self, key: int | str) -> list[Dim]:
        value = self.value(key)
        return self.target.extents(value) if isinstance(value, symbolic.Symbolic) else self.dims(key)

    def ints(self, key: int | str, default: Sequence[int] = ()) -> list[int]:
        items = self.dims(key, default)
        if not all(isinstance(item, int) for item in items):
            raise ModelError(f"the {self._name(key)} of {self.op} must be fixed integers, not {items}")
        return items

    def integer(self, key: int | str, default: int | None = None) -> int:
        items = self.ints(key, () if default is None else [default])
        if len(items) != 1:
            raise ModelError(f"the {self._name(key)} of {self.op} must be one integer, not {items}")
        return items[0]

    def axis(self, rank: int, default: int = 0) -> int:
        return axis_of(self.integer("axis", default), rank)

    def axes(self, rank: int, default: Sequence[int] = ()) -> list[int]:
        axes = [axis_of(axis, rank) for axis in self.ints("axes", default)]
        if len(set(axes)) != len(axes):
            raise ModelError(f"the axes {axes} repeat")
        return axes

    def delegate(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, object] | None = None,
        opset: int = _DELEGATED_OPSET,
    ) -> Any:
        """What the rule of a standard op gives. It takes `attributes`, or else those of this node that it knows."""
        signature = signature_of(op, opset)
        if attributes is None:
            attributes = {name: value for name, value in self.attributes.items() if name in signature.types}
        defaults = {name: plain_value(default) for name, default in signature.defaults.items()}
        call = replace(self, op=op, opset=opset, inputs=inputs, input_names=signature.inputs)
        return RULES[op](self.target.graph, replace(call, attributes={**defaults, **attributes}))

    def _name(self, key: int | str) -> str:
        return key if isinstance(key, str) else self.input_names[min(key, len(self.input_names) - 1)]

    def _not_constant(self, key: int | str) -> ModelError:
        return ModelError(
            f"the {self._name(key)} of {self.op} must not depend on data; "
            "if it comes from an input, pin that with constants="
        )


def plain_value(attribute: AttributeProto) -> object:
    """An attribute that holds numbers or text."""
    if attribute.type == AttributeProto.STRINGS:
        return [*map(text, attribute.strings)]
    return (
        text(attribute.s)
        if attribute.type == AttributeProto.STRING
        else helper.get_attribute_value(attribute)
    )


# A rule returns its output, or a tuple of them. An op of another domain is called "domain.Op".
Rule = Callable[[Graph, Call], Any]
RULES: dict[str, Rule] = {}
RUNTIME_SIGNATURES: dict[str, Signature] = {}
_R = TypeVar("_R", bound=Rule)


def rule(*ops: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def runtime_rule(op: str, inputs: str, /, **attributes: Declaration) -> Callable[[_R], _R]:
    """A rule for one of onnxruntime's own ops. The onnx package has no schema for those, so it is given here."""
    name = op if op in _RUNTIME_OPS_WITHOUT_DOMAIN else f"com.microsoft.{op}"
    RUNTIME_SIGNATURES[name] = runtime_signature(op, inputs, attributes)
    return rule(name)
