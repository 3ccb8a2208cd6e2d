"""Quantised files, as onnxruntime's quantisers write them, against onnxruntime and their float originals."""

import numpy as np
import onnx
import pytest
from helpers.onnx_support import model_of, normal
from helpers.support import SHARED, assert_close, needs_shared, onnx_session, streamed
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import pulsejit
from pulsejit.compiler.pipeline import optimize
from pulsejit.graph.compute import Einsum
from pulsejit.graph.scan import Scan

SIGNAL = normal(1, 8, 64)


def convolutional():
    body = """a = Conv<pads = [2, 1]>(x, first, bias) b = LeakyRelu(a)
              c = Conv<pads = [2, 0], group = 16>(b, depthwise) d = Sigmoid(c) e = Mul(d, b) f = Add(e, a)
              g = Concat<axis = 1>(f, x) h = AveragePool<kernel_shape = [2], strides = [2]>(g)
              i = Transpose<perm = [0, 2, 1]>(h) j = MatMul(i, mixing) k = Reshape(j, rows)
              l = Gemm<transB = 1>(k, last, bias) y = Softmax(l)"""
    shapes = {
        "first": (16, 8, 4),
        "bias": (16,),
        "depthwise": (16, 1, 3),
        "mixing": (24, 20),
        "last": (16, 20),
    }
    weights = {name: normal(*shape) / 2 for name, shape in shapes.items()}
    return model_of(body, "float[1,8,T] x", "float[?,16] y", rows=[-1, 20], **weights)


def recurrent():
    body = """a = Conv<pads = [2, 0]>(x, first, bias) b = Transpose<perm = [2, 0, 1]>(a)
              c = LSTM<hidden_size = 12>(b, ahead, back) d = MatMul(c, mixing) y = Add(d, bias)"""
    shapes = {
        "first": (16, 8, 3),
        "bias": (16,),
        "ahead": (1, 48, 16),
        "back": (1, 48, 12),
        "mixing": (12, 16),
    }
    weights = {name: normal(*shape) / 2 for name, shape in shapes.items()}
    return model_of(body, "float[1,8,T] x", "float[T,1,1,16] y", **weights)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": SIGNAL}])

    def get_next(self):
        return next(self.feeds, None)


def snr(actual, expected):
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / np.sum((actual - expected.astype(float)) ** 2))


def assert_as_near_as_onnxruntime(actual, quantised, original, feeds):
    theirs, wanted = (onnx_session(model).run(None, feeds)[0] for model in (quantised, original))
    assert actual.shape == wanted.shape
    assert snr(actual, wanted) > snr(theirs, wanted) - 2


def weights_of_products(graph):
    for node in graph.nodes:
        if isinstance(node.op, Scan):
            yield from weights_of_products(node.op.body)
        elif isinstance(node.op, Einsum):
            yield node.inputs[1].value


def assert_weights_are_whole(graph):
    weights = list(weights_of_products(optimize(graph)))
    assert weights and all((w == np.round(w)).all() and abs(w).max() > 1 for w in weights)


STATIC = {
    "pairs": {},
    "pairs per channel": {"per_channel": True, "activation_type": QuantType.QUInt8},
    "pairs of int16": {"activation_type": QuantType.QInt16, "weight_type": QuantType.QInt16},
    "operators": {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
        "per_channel": True,
    },
    "operators of uint8": {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
        "weight_type": QuantType.QUInt8,
    },
}


@pytest.mark.parametrize("name", STATIC)
def test_static_scales(name, tmp_path):
    path = tmp_path / "model.onnx"
    quantization.quantize_static(convolutional(), path, Calibration(), reduce_range=True, **STATIC[name])
    graph = pulsejit.load(path)
    assert_weights_are_whole(graph)
    program = pulsejit.compile(graph, 6)
    for x in (SIGNAL, SIGNAL * 3):  # the louder one is clipped
        (y,), (theirs,) = streamed(program, [x]), onnx_session(path, optimise=False).run(None, {"x": x})
        assert_as_near_as_onnxruntime(y, path, convolutional(), {"x": x})
        assert abs(y - theirs).mean() < 5e-4  # a unit of the output's grid is 4e-3
        if "int16" in name:  # whose sums are too long to be exact
            assert abs(y - graph.run(x)[0]).max() < 3e-4
        else:
            np.testing.assert_array_equal(y, graph.run(x)[0])


@pytest.mark.parametrize(
    ("options", "fused"),
    [({"weight_type": QuantType.QUInt8}, False), ({"per_channel": True, "reduce_range": True}, True)],
)
def test_dynamic_scales(options, fused, tmp_path):
    path = tmp_path / "model.onnx"
    kinds = ["MatMul", "LSTM"] if fused else ["MatMul", "LSTM", "Conv"]
    quantization.quantize_dynamic(recurrent(), path, kinds, **options)
    if fused:
        onnx_session(path, save_optimised_as=tmp_path / "fused.onnx")
        path = tmp_path / "fused.onnx"
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert ops >= {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul" if fused else "ConvInteger"}
    graph = pulsejit.load(path)
    if not fused:
        assert_weights_are_whole(graph)
    x = SIGNAL * np.geomspace(0.01, 4, 64, dtype="f")
    (y,) = streamed(pulsejit.compile(graph, 5), [x])
    assert_as_near_as_onnxruntime(y, path, recurrent(), {"x": x})
    assert_close([y, y[:9]], [*graph.run(x), *graph.run(x[:, :, :9])])


def test_integers_that_the_model_reads_have_a_scale_per_frame():
    body = "q, scale, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero)"
    model = model_of(body, "float[T,8] x", "q, scale, zero, y", w=(normal(8, 3) * 50).astype("int8") // 2)
    x = SIGNAL[0].T[:6] * np.float32([[1], [100], [0], [0.01], [-1], [1]])
    frames = [onnx_session(model).run(None, {"x": frame[None]}) for frame in x]
    for actual, expected in zip(streamed(pulsejit.compile(model, 4), [x]), zip(*frames), strict=True):
        np.testing.assert_allclose(actual, np.reshape(expected, (6, -1)), 1e-6)


def test_integer_sums_across_frames_of_different_scales_are_refused():
    body = "q, scale, zero = DynamicQuantizeLinear(x) y = ConvInteger(q, w, zero)"
    with pytest.raises(pulsejit.ModelError, match="cannot stream: ConvInteger"):
        pulsejit.load(model_of(body, w=np.ones((1, 2, 3), "uint8")))


def test_integers_that_are_not_scaled_back_stay_integers():
    body = "q, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero) y = Cast<to = 1>(p)"
    model, x = model_of(body, "float[1,8] x", w=np.ones((8, 3), "uint8")), normal(1, 8)
    np.testing.assert_array_equal(pulsejit.load(model).run(x), onnx_session(model).run(None, {"x": x}))


@pytest.mark.parametrize("zero", ["z", "copy"])
def test_int4_signals_are_clipped_to_their_own_range(zero):
    body = f"copy = Identity(z) q = QuantizeLinear(x, s, {zero}) y = DequantizeLinear(q, s, z)"
    model = model_of(body, "float[T] x", opset=21, s=0.5)
    model.graph.initializer.append(onnx.helper.make_tensor("z", onnx.TensorProto.INT4, [], [1]))
    assert pulsejit.load(model).run([-100, 0.25, 0.75, 100])[0].tolist() == [-4.5, 0, 1, 3]


@pytest.mark.parametrize("blocks", [False, True])
def test_large_weights_are_not_dequantised_into_the_state(blocks):
    weights = np.random.default_rng(0).integers(-127, 128, (1100, 1000), np.int8)
    scale = abs(normal(22, 1000) if blocks else normal(1000)) / 1000
    body = f"w = DequantizeLinear<{'axis = 0, block_size = 50' if blocks else 'axis = 1'}>(q, s) y = MatMul(x, w)"
    program = pulsejit.compile(model_of(body, "float[T,1100] x", opset=21, q=weights, s=scale))
    assert program.artifact.state_bytes < 50_000
    x = normal(2, 1100)
    assert_close(streamed(program, [x]), [x @ (weights * (np.repeat(scale, 50, 0) if blocks else scale))])


@needs_shared
def test_a_published_voice_detector_in_int8():
    folder = SHARED / "models" / "published"
    caches = {f"in_cache{index}": np.zeros((1, 128, 19, 1), "f") for index in range(4)}
    x = normal(1, 100, 400)
    program = pulsejit.compile(folder / "fsmn_vad.int8.onnx")
    (y,) = streamed(program, [x])
    assert_as_near_as_onnxruntime(
        y, folder / "fsmn_vad.int8.onnx", folder / "fsmn_vad.onnx", caches | {"speech": x}
    )
