"""A legalized graph as an ONNX model, node for node."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.export.onnx.layer import Layer
from pulsejit.graph import Graph, Node, Wire
from pulsejit.graph.compute import Cast, Einsum, Map, Reduce
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Take, Transpose
from pulsejit.graph.op import BOOL, INT, Const
from pulsejit.graph.pointwise import BITS, FUNCTIONS
from pulsejit.graph.scan import Scan
from pulsejit.system.memory import require_headroom

OPSET = 18
_PROTOBUF_BYTES = (1 << 31) - (1 << 26)  # with room for the nodes


def _declared(names: Iterable[str], wires: Iterable[Wire]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(wire.dtype), wire.shape)
        for name, wire in zip(names, wires)
    ]


class _Writer:
    """Constants all live in the outermost graph, where bodies see them."""

    def __init__(self, ports: set[str]) -> None:
        self.constants: dict[Const, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self._names = (name for index in itertools.count() if (name := f"t{index}") not in ports)

    def names(self, count: int) -> list[str]:
        return list(itertools.islice(self._names, count))

    def constant(self, value: ArrayLike, dtype: DTypeLike = INT) -> str:
        key = Const(np.asarray(value, dtype))
        if key not in self.constants:
            self.constants[key] = next(self._names)
        return self.constants[key]

    def emit(self, kind: str, *inputs: str, **attributes: int | Sequence[int]) -> str:
        self.nodes.append(helper.make_node(kind, inputs, self.names(1)))
        self.nodes[-1].attribute.extend(itertools.starmap(helper.make_attribute, attributes.items()))
        return self.nodes[-1].output[0]

    def graph(
        self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str], captured: Sequence[str] = ()
    ) -> onnx.GraphProto:
        """The graph's last inputs may be `captured` tensors of the graph around it."""
        outer, self.nodes = self.nodes, []
        names = dict(zip(graph.inputs.values(), [*inputs, *captured], strict=True))
        for node in graph.ancestors(graph.outputs.values(), stop=names):
            operands = [names[wire] for wire in node.inputs]
            if isinstance(node.op, Scan):
                results = self.scan(node.op, operands)
            elif isinstance(node.op, Layer):
                results = self.names(len(node.outputs))
                self.nodes.append(helper.make_node(node.op.kind, operands, results))
                self.nodes[-1].attribute.extend(itertools.starmap(helper.make_attribute, node.op.attributes))
            else:
                results = [self.node(node, operands)]
            names.update(zip(node.outputs, results))
        for name, wire in zip(outputs, graph.outputs.values()):
            self.nodes.append(helper.make_node("Identity", [names[wire]], [name]))
        nodes, self.nodes = self.nodes, outer
        ports = _declared(inputs, graph.inputs.values()), _declared(outputs, graph.outputs.values())
        return helper.make_graph(nodes, "step", *ports)

    def scan(self, op: Scan, operands: Sequence[str]) -> list[str]:
        results = self.names(len(op.body.outputs))
        carries, scanned, full = op.split(operands)
        body = self.graph(op.body, self.names(op.carries + op.scanned), self.names(len(results)), full)
        scan = helper.make_node("Scan", carries + scanned, results, body=body, num_scan_inputs=op.scanned)
        for side, count in (("input", op.scanned), ("output", len(results) - op.carries)):
            if op.reverse and count:
                scan.attribute.append(helper.make_attribute(f"scan_{side}_directions", [1] * count))
        self.nodes.append(scan)
        return results

    def node(self, node: Node, operands: Sequence[str]) -> str:
        op, result = node.op, node.outputs[0]
        match op:
            case _ if not operands:
                return self.constant(op.evaluate(), result.dtype)
            case Map(function) if FUNCTIONS[function].onnx:
                bitwise = FUNCTIONS[function].kinds == BITS and result.dtype != BOOL
                return self.emit(f"{'Bitwise' * bitwise}{FUNCTIONS[function].onnx}", *operands)
            case Cast(dtype):
                return self.emit("Cast", *operands, to=helper.np_dtype_to_tensor_dtype(dtype))
            case Einsum():
                return self.emit("MatMul", *operands)
            case Reduce(kind, over):
                return self.emit(f"Reduce{kind.capitalize()}", *operands, self.constant(over))
            case Transpose(order):
                return self.emit("Transpose", *operands, perm=order)
            case Reshape():
                return self.emit("Reshape", *operands, self.constant(result.shape))
            case Broadcast():
                return self.emit("Expand", *operands, self.constant(result.shape))
            case Concat(axis):
                return self.emit("Concat", *operands, axis=axis)
            case Slice(axis, start, count, step):
                stop = start + count * step
                stop = stop if stop >= 0 else np.iinfo(INT).min  # a small negative end would count back
                return self.emit("Slice", *operands, *(self.constant([n]) for n in (start, stop, axis, step)))
            case Pad(axis, before, after, _, value):
                widths = np.zeros((2, result.rank), INT)
                widths[:, axis] = before, after
                return self.emit(
                    "Pad", *operands, self.constant(widths.ravel()), self.constant(value, result.dtype)
                )
            case Take(axis) if np.prod(node.inputs[1].shape) == result.shape[axis]:
                vector = self.emit("Reshape", operands[1], self.constant([result.shape[axis]]))
                return self.emit("Gather", operands[0], vector, axis=axis)
            case Take(axis):
                return self.emit("GatherElements", *operands, axis=axis)
        raise ModelError(f"node {node.origin!r}: {op} has no form in ONNX")


def model_of(graph: Graph, metadata: Mapping[str, str]) -> onnx.ModelProto:
    writer = _Writer({*graph.inputs, *graph.outputs})
    body = writer.graph(graph, list(graph.inputs), list(graph.outputs))
    size = sum(constant.value.nbytes for constant in writer.constants)
    limits.require("the size in bytes of the ONNX file's weights", size, _PROTOBUF_BYTES)
    require_headroom(3 * size)  # protobuf reports a lack of memory as a malformed message
    model = helper.make_model_gen_version(
        body, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="pulsejit"
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(constant.value, name) for constant, name in writer.constants.items()
    )
    # An initializer with the name of an input is that input's default.
    model.graph.initializer.extend(
        numpy_helper.from_array(graph.initial_value(name), name) for name in graph.initial
    )
    helper.set_model_props(model, dict(metadata))
    return model
