"""Writing small .tflite files, and running them in LiteRT."""

import flatbuffers
import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated", reason="needs LiteRT")
litert = pytest.importorskip("ai_edge_litert.interpreter", reason="needs LiteRT")


class File:
    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.subgraphs, self.model.operatorCodes = [], []
        self.main = Part(self.model)

    def part(self):
        return Part(self.model)

    def sign(self, key, part):
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, part.index
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


class Tensor(int):
    """A tensor's number in its subgraph."""


class Part:
    """One subgraph."""

    def __init__(self, model):
        self.model, self.index, self.stored = model, len(model.subgraphs), schema.SubGraphT()
        self.stored.tensors, self.stored.operators, self.stored.inputs, self.stored.outputs = [], [], [], []
        model.subgraphs.append(self.stored)

    def tensor(self, shape=(), dtype="float32", grid=None, data=None, variable=False):
        """An extent of -1 is open. `grid` is (scale, zero) or (scales, zeros, axis)."""
        tensor = schema.TensorT()
        tensor.name, tensor.isVariable = f"t{len(self.stored.tensors)}", variable
        tensor.shape, tensor.shapeSignature = [abs(extent) for extent in shape], list(shape)
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        if grid:
            stored = tensor.quantization = schema.QuantizationParametersT()
            stored.scale, stored.zeroPoint = (np.ravel(part).tolist() for part in grid[:2])
            stored.quantizedDimension = sum(grid[2:])
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        self.stored.tensors.append(tensor)
        return Tensor(len(self.stored.tensors) - 1)

    def input(self, *args, **options):
        self.stored.inputs.append(self.tensor(*args, **options))
        return self.stored.inputs[-1]

    def const(self, value, grid=None):
        array = np.asarray(value)
        array = array.astype({"float64": "f4", "int64": "i4"}.get(array.dtype.name, array.dtype))
        return self.tensor(array.shape, array.dtype, grid, array)

    def output(self, *tensors):
        self.stored.outputs += tensors

    def op(self, name, *inputs, gives=None, kind=None, **options):
        """`kind` names the table of options. `gives` lists the outputs, and is by default one of floats."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), name
        code.version = 2 if name == "BROADCAST_TO" else 1  # it has no first version
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs = [-1 if x is None else x if isinstance(x, Tensor) else self.const(x) for x in inputs]
        operator.outputs = [self.tensor()] if gives is None else gives
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")()
            assert options.keys() <= vars(operator.builtinOptions).keys()
            vars(operator.builtinOptions).update(options)
        self.stored.operators.append(operator)
        return operator.outputs[0] if len(operator.outputs) == 1 else operator.outputs


def litert_calls(path, calls):
    """The outputs of each call, which is a list of inputs, from a fresh interpreter with LiteRT's own kernels."""
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=kernels)
    ports = [port["index"] for port in interpreter.get_input_details()]
    for port, array in zip(ports, calls[0], strict=True):
        interpreter.resize_tensor_input(port, array.shape)
    interpreter.allocate_tensors()
    results = []
    for arrays in calls:
        for port, array in zip(ports, arrays):
            interpreter.set_tensor(port, array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()])
    return results
