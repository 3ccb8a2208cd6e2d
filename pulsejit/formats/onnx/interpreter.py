"""Runs ONNX nodes on wires: names, scopes, local functions and schemas."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import ops, shapes, topology
from pulsejit.formats.onnx.call import Call, Subgraph
from pulsejit.formats.onnx.storage import Storage, text
from pulsejit.formats.onnx.target import Target, Value
from pulsejit.graph import Wire

_OLDEST_OPSET = 7  # broadcasting meant something else before it
_STANDARD = ("", "ai.onnx")
# What Python and NumPy raise when a rule meets operands that the op's definition forbids.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
)


def supported_ops() -> list[str]:
    """The ONNX ops that can be imported, in alphabetical order."""
    return sorted(ops.RULES)


@dataclass(frozen=True)
class Scope:
    target: Target
    opset: int
    values: ChainMap[str, Value]  # an initializer stays a TensorProto until it is read
    prefix: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the enclosing function


class Interpreter:
    def __init__(self, model: onnx.ModelProto, storage: Storage) -> None:
        self.model, self.storage = model, storage
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._unsupported: dict[str, str] = {}  # an op, and the first node that uses it

    def run_model(
        self, target: Target, given: Mapping[str, Value], wanted: Sequence[str]
    ) -> dict[str, Value]:
        """Wire what lies between `given` and `wanted`, and return every tensor by name."""
        graph = self.model.graph
        nodes, used = topology.needed(graph.node, wanted, given)
        self._unsupported = {}
        self._survey(nodes, 0, {})
        # An unsupported op further in may lie on a branch that is never taken.
        if not all(map(self._is_supported, nodes)):
            raise self._unsupported_error()
        values = {**{tensor.name: tensor for tensor in graph.initializer}, **given}
        scope = Scope(target, _opset(self.model.opset_import, 0), ChainMap(values))
        for node in nodes:
            self._run_node(node, scope, used)
        return values | {name: self._look_up(name, scope) for name in wanted}

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def _is_supported(self, node: NodeProto) -> bool:
        return self._function(node) is not None or (node.domain in _STANDARD and node.op_type in ops.RULES)

    def _survey(self, nodes: Sequence[NodeProto], depth: int, sizes: dict[tuple[int, int], int]) -> int:
        """Note the unsupported ops, and count the nodes as if functions were written out."""
        limits.require("the nesting of subgraphs and functions", depth, limits.NESTING)
        total = len(nodes)
        for node in nodes:
            if not self._is_supported(node):
                domain = "" if node.domain in _STANDARD else f"{text(node.domain)}."
                self._unsupported.setdefault(domain + text(node.op_type), topology.label(node))
            if (function := self._function(node)) is not None:
                if (id(function), depth) not in sizes:
                    sizes[id(function), depth] = self._survey(function.node, depth + 1, sizes)
                total += sizes[id(function), depth]
            total += sum(self._survey(graph.node, depth + 1, sizes) for graph in topology.subgraphs(node))
        limits.require("the number of nodes", total, limits.NODES)
        return total

    def _unsupported_error(self) -> ModelError:
        listed = ", ".join(f"{op} (node {name!r})" for op, name in sorted(self._unsupported.items()))
        return ModelError(f"unsupported ops: {listed}; inputs= and outputs= can cut the model around them")

    def _look_up(self, name: str, scope: Scope) -> Value:
        if name not in scope.values:
            raise ModelError(f"nothing defines the tensor {name!r}")
        value = scope.values[name]
        if isinstance(value, TensorProto):
            array = self.storage.array(value)
            scope.values[name] = value = scope.target.graph.const(array, array.dtype)
        return value

    def _run_nodes(self, nodes: Sequence[NodeProto], wanted: Sequence[str], scope: Scope) -> list[Value]:
        nodes, used = topology.needed(nodes, wanted, ())
        for node in nodes:
            self._run_node(node, scope, used)
        return [self._look_up(name, scope) for name in wanted]

    def _run_subgraph(
        self, graph: GraphProto, outer: Scope, target: Target, inputs: Sequence[Value]
    ) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise ModelError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        values = {tensor.name: tensor for tensor in graph.initializer}
        values.update(zip((port.name for port in graph.input), inputs))
        scope = replace(outer, target=target, values=outer.values.new_child(values))
        return self._run_nodes(graph.node, [port.name for port in graph.output], scope)

    def _literal(self, graph: GraphProto, outer: Scope, name: str) -> np.ndarray | None:
        """The value of a name in a subgraph, if it is a Constant, an initializer or an outer constant."""
        if any(port.name == name for port in graph.input):
            return None
        producers = [node for node in graph.node if name in node.output]
        if any(node.op_type != "Constant" for node in producers):
            return None
        scope = replace(outer, values=outer.values.new_child({t.name: t for t in graph.initializer}))
        return outer.target.constant(self._run_nodes(producers, [name], scope)[0])

    def _run_node(self, node: NodeProto, scope: Scope, used: set[str]) -> None:
        if not self._is_supported(node):
            raise self._unsupported_error()
        name = scope.prefix + topology.label(node)
        with scope.target.graph.named(name), _blaming(node.op_type):
            inputs = [self._look_up(source, scope) if source else None for source in node.input]
            attributes = _attributes(node, scope)
            if (function := self._function(node)) is None:
                result = self._apply(node, inputs, attributes, scope)
            else:
                inner = Scope(
                    scope.target,
                    _opset(function.opset_import, scope.opset),
                    ChainMap(dict(zip(function.input, [*inputs, *[None] * len(function.input)]))),
                    f"{name}/",
                    {**{default.name: default for default in function.attribute_proto}, **attributes},
                )
                result = tuple(self._run_nodes(function.node, function.output, inner))
            results = result if isinstance(result, tuple) else (result,)
            for index, output in enumerate(node.output):
                if index >= len(results) and output in used:
                    raise ModelError(f"output {index} of {node.op_type}, {output!r}, is not supported")
                if index < len(results) and output and output not in scope.values.maps[0]:
                    _check_size(results[index])
                    scope.values[output] = results[index]

    def _apply(
        self, node: NodeProto, inputs: list[Value], given: Mapping[str, AttributeProto], scope: Scope
    ) -> Any:
        schema, input_names, defaults = _schema(node.op_type, scope.opset)
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise ModelError(f"{node.op_type} cannot take {len(inputs)} inputs in opset {scope.opset}")
        declared = schema.attributes
        for name, attribute in given.items():
            if name not in declared or int(declared[name].type) != attribute.type:
                raise ModelError(
                    f"{node.op_type} has no attribute {name!r} of that type in opset {scope.opset}"
                )
        if missing := [name for name, formal in declared.items() if formal.required and name not in given]:
            raise ModelError(f"{node.op_type} lacks its attribute {missing[0]!r}")
        attributes = {name: self._decode(value, scope) for name, value in {**defaults, **given}.items()}
        call = Call(
            node.op_type, scope.opset, scope.target, inputs, input_names, attributes, len(node.output)
        )
        result = shapes.evaluate(call)
        return ops.RULES[call.op](scope.target.graph, call) if result is None else result

    def _decode(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.STRING:
                return text(attribute.s)
            case AttributeProto.STRINGS:
                return [*map(text, attribute.strings)]
            case AttributeProto.TENSOR:
                return self.storage.array(attribute.t)
            case AttributeProto.GRAPH:
                inner = attribute.g
                return Subgraph(
                    inner, partial(self._run_subgraph, inner, scope), partial(self._literal, inner, scope)
                )
        return onnx.helper.get_attribute_value(attribute)


def _opset(imports: Sequence[onnx.OperatorSetIdProto], default: int) -> int:
    version = next((entry.version for entry in imports if entry.domain in _STANDARD), default)
    return max(0, min(version, onnx.defs.onnx_opset_version()))


@lru_cache(maxsize=1024)
def _schema(op: str, opset: int) -> tuple[Any, list[str], dict[str, AttributeProto]]:
    """An op's schema, the names of its inputs and the defaults of its attributes."""
    try:
        schema = onnx.defs.get_schema(op, opset)
        if schema.since_version < onnx.defs.get_schema(op, max(opset, _OLDEST_OPSET)).since_version:
            raise ModelError(f"{op} of opset {opset} is too old: export with opset 11 or later")
    except onnx.defs.SchemaError as error:
        raise ModelError(f"onnx {onnx.__version__} has no op {op} in opset {opset}") from error
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    return schema, [formal.name for formal in schema.inputs], defaults


def _attributes(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """A node's attributes, with references to those of the enclosing function resolved."""
    found = {a.name: scope.arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
    return {name: attribute for name, attribute in found.items() if attribute is not None}


def _check_size(value: Value) -> None:
    if isinstance(value, Wire):
        count = math.prod(extent for extent in value.shape if isinstance(extent, int))
        limits.require(
            f"the size in bytes of {value.fact}", count * value.dtype.itemsize, limits.TENSOR_BYTES
        )


@contextmanager
def _blaming(op: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise ModelError(f"{op} cannot take these inputs and attributes ({error!r})") from error
