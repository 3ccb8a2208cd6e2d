"""Runs ONNX nodes on wires: names, scopes, local functions and schemas."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import cast

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.onnx import given_lengths, ops, shapes, topology
from pulsejit.formats.onnx.call import RUNTIME_SIGNATURES, Call, Subgraph, plain_value
from pulsejit.formats.onnx.schemas import STANDARD_DOMAINS, opset_of, signature_of
from pulsejit.formats.onnx.storage import Storage, Tensor, initializers, text
from pulsejit.formats.onnx.target import Target, Value
from pulsejit.graph import Wire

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
_PROCESSOR_SPECIFIC = ("com.microsoft.nchwc.", "com.microsoft.Nhwc", "com.ms.internal.nhwc.")


def supported_ops() -> list[str]:
    """The ONNX ops that can be imported, in alphabetical order."""
    return sorted(ops.RULES)


@dataclass(frozen=True)
class Scope:
    target: Target
    opset: int
    values: ChainMap[str, Value]  # an initializer stays a proto until it is read
    prefix: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the enclosing function


class Interpreter:
    def __init__(self, model: onnx.ModelProto, storage: Storage) -> None:
        self.model, self.storage = model, storage
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._unsupported: dict[str, str] = {}  # an op, and the first node that uses it
        self._stored_types: dict[str, int] = {}  # of the constants read so far

    def run_model(
        self, target: Target, given: Mapping[str, Value], wanted: Sequence[str]
    ) -> dict[str, Value]:
        """Wire what lies between `given` and `wanted`, and return every tensor by name."""
        graph = self.model.graph
        nodes, _ = topology.needed(graph.node, wanted, given)
        self._unsupported = {}
        self._survey(nodes, 0, {})
        # An unsupported op further in may lie on a branch that is never taken.
        if not all(map(self._is_supported, nodes)):
            raise self._unsupported_error()
        values = {**initializers(graph), **given}
        scope = Scope(target, opset_of(self.model.opset_import), ChainMap(values))
        readers = topology.readers(nodes, wanted)
        given_lengths.run_nodes(
            target.graph, nodes, values, lambda node: self._run_node(node, scope, readers)
        )
        return values | {name: self._look_up(name, scope) for name in wanted}

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def _is_supported(self, node: NodeProto) -> bool:
        has_rule = _full_name(node) in ops.RULES and "." not in text(node.op_type)
        return has_rule or self._function(node) is not None

    def _survey(self, nodes: Sequence[NodeProto], depth: int, sizes: dict[tuple[int, int], int]) -> int:
        """Note the unsupported ops, and count the nodes as if functions were written out."""
        limits.require("the nesting of subgraphs and functions", depth, limits.NESTING)
        total = len(nodes)
        for node in nodes:
            if not self._is_supported(node):
                self._unsupported.setdefault(_full_name(node), topology.label(node))
            if (function := self._function(node)) is not None:
                if (id(function), depth) not in sizes:
                    sizes[id(function), depth] = self._survey(function.node, depth + 1, sizes)
                total += sizes[id(function), depth]
            total += sum(self._survey(graph.node, depth + 1, sizes) for graph in topology.subgraphs(node))
        limits.require("the number of nodes", total, limits.NODES)
        return total

    def _unsupported_error(self) -> ModelError:
        listed = ", ".join(f"{op} (node {name!r})" for op, name in sorted(self._unsupported.items()))
        remedy = "inputs= and outputs= can cut the model around them"
        if any(op.startswith(_PROCESSOR_SPECIFIC) for op in self._unsupported):
            remedy = "onnxruntime laid it out for one processor: use the original, or save it at ORT_ENABLE_EXTENDED"
        return ModelError(f"unsupported ops: {listed}; {remedy}")

    def _look_up(self, name: str, scope: Scope) -> Value:
        if name not in scope.values:
            raise ModelError(f"nothing defines the tensor {name!r}")
        value = scope.values[name]
        if isinstance(value, Tensor):
            array = self.storage.array(value)
            self._stored_types[name] = getattr(value, "data_type", 0)
            scope.values[name] = value = scope.target.graph.const(array, array.dtype)
        return value

    def _run_nodes(self, nodes: Sequence[NodeProto], wanted: Sequence[str], scope: Scope) -> list[Value]:
        nodes, _ = topology.needed(nodes, wanted, ())
        readers = topology.readers(nodes, wanted)
        for node in nodes:
            self._run_node(node, scope, readers)
        return [self._look_up(name, scope) for name in wanted]

    def _run_subgraph(
        self, graph: GraphProto, outer: Scope, target: Target, inputs: Sequence[Value]
    ) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise ModelError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        values = initializers(graph) | {port.name: value for port, value in zip(graph.input, inputs)}
        scope = replace(outer, target=target, values=outer.values.new_child(values))
        return self._run_nodes(graph.node, [port.name for port in graph.output], scope)

    def _literal(self, graph: GraphProto, outer: Scope, name: str) -> np.ndarray | None:
        """The value of a name in a subgraph, if it is a Constant, an initializer or an outer constant."""
        if any(port.name == name for port in graph.input):
            return None
        producers = [node for node in graph.node if name in node.output]
        if any(node.op_type != "Constant" for node in producers):
            return None
        scope = replace(outer, values=outer.values.new_child(cast(dict[str, Value], initializers(graph))))
        return outer.target.constant(self._run_nodes(producers, [name], scope)[0])

    def _run_node(self, node: NodeProto, scope: Scope, readers: topology.Readers) -> None:
        if not self._is_supported(node):
            raise self._unsupported_error()
        name = scope.prefix + topology.label(node)
        with scope.target.graph.named(name), _blaming(node.op_type):
            inputs = [self._look_up(source, scope) if source else None for source in node.input]
            attributes = _attributes(node, scope)
            if (function := self._function(node)) is None:
                results = self._apply(node, inputs, attributes, scope, readers)
            else:
                passed = [self._stored_types.get(source, 0) for source in node.input]
                self._stored_types.update(zip(function.input, passed))
                results = self._call(function, inputs, attributes, replace(scope, prefix=f"{name}/"))
            for index, output in enumerate(node.output):
                if index >= len(results) and output in readers:
                    raise ModelError(f"output {index} of {node.op_type}, {output!r}, is not supported")
                if index < len(results) and output and output not in scope.values.maps[0]:
                    _check_size(results[index])
                    scope.values[output] = results[index]

    def _call(
        self,
        function: FunctionProto,
        inputs: list[Value | None],
        given: Mapping[str, AttributeProto],
        scope: Scope,
    ) -> Sequence[Value]:
        if len(inputs) > len(function.input):
            raise ModelError(f"its function takes {len(function.input)} inputs, not {len(inputs)}")
        inner = replace(
            scope,
            opset=opset_of(function.opset_import) or scope.opset,
            values=ChainMap(cast(dict[str, Value], dict(zip_longest(function.input, inputs)))),
            arguments={**{default.name: default for default in function.attribute_proto}, **given},
        )
        return self._run_nodes(function.node, function.output, inner)

    def _apply(
        self,
        node: NodeProto,
        inputs: list[Value | None],
        given: Mapping[str, AttributeProto],
        scope: Scope,
        readers: topology.Readers,
    ) -> Sequence[Value]:
        op = _full_name(node)
        signature = RUNTIME_SIGNATURES.get(op) or signature_of(op, scope.opset)
        signature.check(len(inputs), given)
        attributes = {
            name: self._decode(value, scope) for name, value in {**signature.defaults, **given}.items()
        }
        if op == "Constant" and "value" in given:
            self._stored_types[node.output[0]] = given["value"].t.data_type
        stored_types = [self._stored_types.get(name, 0) for name in node.input]
        if op in topology.MOVES:
            self._stored_types[node.output[0]] = stored_types[0]
        call = Call(
            op=node.op_type,
            opset=scope.opset,
            target=scope.target,
            inputs=inputs,
            input_names=signature.inputs,
            attributes=attributes,
            output_names=node.output,
            stored_types=stored_types,
            readers=readers,
        )
        result = shapes.evaluate(call)
        result = ops.RULES[op](scope.target.graph, call) if result is None else result
        return result if isinstance(result, tuple) else (result,)  # a list is one value, a sequence

    def _decode(self, attribute: AttributeProto, scope: Scope) -> object:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.storage.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.storage.array(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                inner = attribute.g
                return Subgraph(
                    inner, partial(self._run_subgraph, inner, scope), partial(self._literal, inner, scope)
                )
        return plain_value(attribute)


def _full_name(node: NodeProto) -> str:
    return (
        text(node.op_type) if node.domain in STANDARD_DOMAINS else f"{text(node.domain)}.{text(node.op_type)}"
    )


def _attributes(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """A node's attributes, with references to those of the enclosing function resolved."""
    resolved = {}
    for attribute in node.attribute:
        value = scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if value is not None and not text(attribute.name).startswith("__"):  # such names are tools' own notes
            resolved[attribute.name] = value
    return resolved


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
