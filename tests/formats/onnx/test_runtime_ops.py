"""Each of onnxruntime's own ops, which the onnx package has no cases for, against onnxruntime."""

import numpy as np
import onnx
import pytest
from helpers.onnx_support import model_of, normal
from helpers.support import assert_close, onnx_session

import pulsejit
from pulsejit.formats.onnx.call import RUNTIME_SIGNATURES


def integers(*shape, dtype="uint8"):
    """Small enough that onnxruntime's 16-bit partial sums cannot saturate."""
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


OPERANDS = {
    **{"x": normal(2, 4, 6), "other": normal(2, 4, 6)[::-1], "matrix": normal(5, 6), "rows": normal(3, 6)},
    **{
        "kernel": normal(4, 4, 3),
        "four": normal(4),
        "five": normal(5),
        "six": normal(6),
        "gain": normal(6) + 1,
    },
    **{"q": integers(2, 4, 6), "r": integers(2, 4, 6)[::-1] * 2, "mask": normal(2, 4, 6) > 0},
    **{"s": 0.02, "t": 0.031, "fine": 1 / 256, "z": np.uint8(50), "w": np.uint8(101), "nil": np.uint8(0)},
    **{"wide": np.int16(-3), "q16": integers(2, 4, dtype="int16"), "scales": abs(normal(5)) / 50},
    **{"qrows": integers(3, 6), "qmatrix": integers(6, 5), "qbias": integers(5, dtype="int32") * 9},
    **{"zeros": integers(5), "qkernel": integers(5, 6, 3), "coarse": 0.1},
    **{"long": normal(3, 40), "packed": integers(5, 3, 8), "bytes": integers(5, 3, 16)},
    **{"block_scales": normal(15), "block_zeros": integers(10)},
    **{
        "eighteen": normal(18),
        "merged": normal(6, 18),
        "uneven": normal(6, 14),
        "scores": normal(1, 3, 4, 4),
    },
    **{
        "lengths": np.int32([4, 2]),
        "visible": np.int32([[1, 1, 0, 1], [1, 0, 0, 1]]),
        "band": np.tri(4, dtype="i4")[None].repeat(2, 0),
    },
    **{
        "past": normal(2, 2, 3, 5, 2),
        "past_keys": normal(2, 3, 5, 2),
        "past_values": normal(2, 3, 5, 2)[::-1],
    },
    **{"cos": normal(9, 1), "sin": normal(9, 1)[::-1], "cos2": normal(9, 2), "sin2": normal(9, 2)[::-1]},
    **{"first": np.int64([3]), "positions": np.int64([[0, 1, 2, 3], [8, 2, 5, 5]]), "fourteen": normal(14)},
    # The integers of a dynamic scale are exact for this, so that onnxruntime does not round it either.
    "whole": np.float32([[0, 255, 3, 70, 19, 101], [5, 0, 200, 41, 9, 33]]),
}
CASES = [
    'FusedConv<activation = "Relu", pads = [2, 0]>(x, kernel, four)',
    'FusedConv<activation = "Clip", activation_params = [-0.1, 0.3], pads = [1, 1]>(x, kernel, four, other)',
    'FusedConv<activation = "HardSigmoid", activation_params = [0.4, 0.3], strides = [2]>(x, kernel)',
    'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, alpha = 0.5, transB = 1>(rows, matrix, five)',
    'FusedGemm<activation = "Tanh", beta = 2.0, transB = 1>(rows, matrix, five)',
    "FusedMatMul<alpha = 0.3, transB = 1>(x, matrix)",
    "FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, other)",
    "TransposeMatMul<transA = 1>(x, other)",
    "Gelu(x)",
    "BiasGelu(x, six)",
    "FastGelu(x, six)",
    "QuickGelu(x)",
    "SimplifiedLayerNormalization<epsilon = 0.1>(x, gain)",
    "SkipLayerNormalization(x, other, gain, six, six)",
    "SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, other, gain, six)",
    "MultiHeadAttention<num_heads = 3>(x, other, x, eighteen, visible, scores)",
    "MultiHeadAttention<num_heads = 2, scale = 2.0>(x, other, x, , band)",
    "MultiHeadAttention<num_heads = 3>(x, past_keys, past_values)",
    "MultiHeadAttention<num_heads = 3, unidirectional = 1>(x, other, x, , , , past_keys, past_values)",
    "Attention<num_heads = 3>(x, merged, eighteen, lengths, , scores)",
    "Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6], mask_filter_value = -1.0>(x, uneven, fourteen, visible)",
    "Attention<num_heads = 3, unidirectional = 1>(x, merged, eighteen, , past)",
    "RotaryEmbedding(x, first, cos, sin)",
    "RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 4, interleaved = 1>(x, positions, cos2, sin2)",
    "QuantizeLinear(x, s, wide)",
    "DequantizeLinear(q16, s, wide)",
    "QLinearAdd(q, s, z, r, t, w, t, w)",
    "QLinearMul(q, s, z, r, t, w, t, w)",
    "QLinearLeakyRelu<alpha = 0.3>(q, s, z, t, w)",
    "QLinearSigmoid(q, s, z, fine, nil)",
    "QLinearSoftmax<axis = 1, opset = 13>(q, s, z, fine, nil)",
    "QLinearSoftmax<axis = 1, opset = 11>(q, s, z, fine, nil)",
    "QLinearGlobalAveragePool<channels_last = 1>(q, s, z, fine, w)",
    "QLinearAveragePool<kernel_shape = [3], pads = [1, 1]>(q, s, z, t, w)",
    "QLinearConcat<axis = -1>(t, w, q, s, z, r, t, w)",
    "QLinearWhere(mask, q, s, z, r, t, w, t, w)",
    "QLinearConv<channels_last = 1>(q, s, z, qkernel, scales, z, coarse, w, qbias)",
    "QGemm<alpha = 0.5>(qrows, s, z, qmatrix, scales, zeros, qbias)",
    "QGemm(qrows, s, z, qmatrix, t, z, qbias, coarse, w)",
    "MatMulIntegerToFloat(q, qmatrix, s, scales, z, zeros, five)",
    "DynamicQuantizeMatMul(whole, qmatrix, scales, zeros, five)",
    "MatMulNBits<K = 40, N = 5, bits = 4, block_size = 16>(long, packed, block_scales, block_zeros, , five)",
    "MatMulNBits<K = 40, N = 5, bits = 8, block_size = 16>(long, bytes, block_scales)",
]


def model_with(node, outputs="y"):
    domain = "" if node.startswith("Simplified") else "com.microsoft."
    names = {name.strip() for name in node[node.index("(") + 1 : -1].split(",")} - {""}
    model = model_of(
        f"{outputs} = {domain}{node}", "", outputs.replace(" ,", ""), **{n: OPERANDS[n] for n in names}
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("node", CASES)
def test_op_equals_onnxruntime(node):
    outputs = {", past)": "y, present", ", , past_keys, past_values)": "y, keys, values"}
    others = next((names for end, names in outputs.items() if node.endswith(end)), "y")
    model = model_with(node, "y, , , total" if node.startswith("Skip") else others)
    for actual, expected in zip(pulsejit.load(model).run(), onnx_session(model).run(None, {}), strict=True):
        assert actual.dtype == expected.dtype
        if expected.dtype.kind == "f":
            assert_close([actual], [expected])
        else:  # a value that is all but halfway may round either way
            difference = abs(actual.astype(int) - expected)
            assert difference.max() <= 1 and difference.mean() < 0.1 and np.ptp(expected) > 10


def test_every_op_has_a_case():
    tested = {node.split("<")[0].split("(")[0] for node in CASES} | {
        "DynamicQuantizeLSTM"
    }  # in test_quantised
    assert tested == {signature.op for signature in RUNTIME_SIGNATURES.values()}


def test_what_is_not_understood_is_refused():
    with pytest.raises(pulsejit.ModelError, match="no attribute 'novel'"):
        pulsejit.load(model_with("Gelu<novel = 1>(x)"))
    with pytest.raises(pulsejit.ModelError, match="activation='Novel'"):
        pulsejit.load(model_with('FusedConv<activation = "Novel">(x, kernel)'))
    with pytest.raises(pulsejit.ModelError, match="ORT_ENABLE_EXTENDED"):
        pulsejit.load(model_with("nchwc.Conv(x, kernel)"))


def test_a_layer_norm_fused_into_an_old_opset():
    model = model_of(
        "y = LayerNormalization(x, gain, six)",
        "",
        opset=13,
        x=normal(2, 6),
        gain=normal(6) + 1,
        six=normal(6),
    )
    assert_close(pulsejit.load(model).run(), onnx_session(model).run(None, {}))
