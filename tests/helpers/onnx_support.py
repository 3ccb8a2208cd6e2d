"""Small ONNX models written in the onnx package's text syntax."""

import numpy as np
import onnx

from helpers.support import assert_law, onnx_session
from pulsejit.formats.onnx import read
from pulsejit.graph import dims


def model_of(body, inputs="float[1,2,T] x", outputs="y", opset=18, functions="", **weights):
    """A model of the nodes in `body`, with keywords as its initializers. Outputs declare no type."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model ({inputs}) => ({outputs}) {{ {body} }} {functions}")
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 2


def signals(graph, length):
    return {
        name: normal(*(dims.substitute(extent, {"T": length}) for extent in wire.shape)) + index / 8
        for index, (name, wire) in enumerate(graph.inputs.items())
    }


def assert_imports(model, lengths=(12, 13, 14, 23)):
    """The imported graph equals onnxruntime at each length of T. Returns the graph."""
    graph, session = read(model), onnx_session(model)
    graph.check()
    for length in lengths:
        feeds = signals(graph, length)
        assert_law(graph.run(feeds), session.run(None, feeds))
    return graph


def op_names(graph):
    return {type(node.op).__name__ for node in graph.nodes}
