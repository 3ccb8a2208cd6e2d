"""Corners of the operator docs and of the IR that the onnx package's node tests leave out."""

import numpy as np
import onnx
import pytest
from helpers.onnx_support import assert_imports, model_of, normal
from helpers.support import assert_law, onnx_session, streamed
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import pulsejit
from pulsejit.formats.onnx import read, schemas

INTEGERS = np.int32([[-7, -2, -1], [1, 2, 9]])
LOCAL = '<domain: "local", opset_import: ["": 18]>'
STATISTICS = {"scale": [2.0], "bias": [0.5], "mean": [-1.0], "variance": [3.0]}

ACCEPTED = {
    "shrunk integers": model_of("y = Shrink<bias=1.5, lambd=1.5>(n)", n=INTEGERS),
    "norm of integers": model_of("y = ReduceL2(n, axes)", n=INTEGERS, axes=[1]),
    "batch norm of a vector": model_of(
        "y = BatchNormalization(x, scale, bias, mean, variance)", "float[T] x", **STATISTICS
    ),
    "statistics of doubles": model_of(
        "d = Cast<to=11>(x) s = Cast<to=11>(scale) y, m, r = LayerNormalization(d, s)",
        "float[T,3] x", "y, m, r", scale=normal(3),
    ),
    "empty axis reversed": model_of(
        "y = Slice(x, start, stop, axis, step)", "float[0,T] x", start=[-9], stop=[-3], axis=[0], step=[-1]
    ),
    "shrinking in opset 10": model_of("y = Resize(x, scales)", opset=10, scales=[1.0, 1.0, 0.75]),
    "a tool's note": model_of("y = Relu<__note=1>(x)"),
    "a function called Add in a loop": model_of(
        """y = Loop<body=step (int64 i, bool go, n) => (on, next) { on = Identity(go) next = local.Add(n, two)
            }>(three, "", two)""",
        functions=f"{LOCAL} Add (a, b) => (c) {{ c = Mul(a, b) }}", two=2, three=3,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", ACCEPTED)
def test_values_and_types_equal_onnxruntime(name):
    graph = assert_imports(ACCEPTED[name])
    types = [port.type for port in onnx_session(ACCEPTED[name]).get_outputs()]
    names = {"float32": "float", "float64": "double"}
    assert [f"tensor({names.get(w.dtype.name, w.dtype.name)})" for w in graph.outputs.values()] == types


REFUSED = {
    "training mode": model_of(
        "y, a, b, c, d = BatchNormalization(x, scale, bias, mean, variance)", "float[1,1,T] x", opset=11,
        **STATISTICS,
    ),
    "tf_crop_and_resize": model_of(
        'y = Resize<coordinate_transformation_mode="tf_crop_and_resize", axes=[1]>(x, roi, "", sizes)',
        roi=[0.0, 0.5], sizes=[2],
    ),
    "cast it to floats": model_of('y = Resize<mode="linear">(n, "", scales)', n=INTEGERS, scales=[1.0, 2.0]),
    "top 3": model_of("y, i = TopK<axis=1>(x, k)", k=[3]),
    "kernel_shape": model_of("y = Conv<kernel_shape=[2]>(x, w)", w=normal(1, 2, 3)),
    "5 units": model_of("y = RNN<hidden_size=5>(x, w, w)", "float[T,1,2] x", w=normal(1, 2, 2)),
    "2 outputs": model_of("y, z = Split<axis=1, num_outputs=1>(x)"),
    "do not fit an axis": model_of("y = GatherND(n, at)", n=INTEGERS, at=[[0, 3]]),
    "position 2": model_of(
        "s = SequenceConstruct(x) t = SequenceInsert(s, x, two) y = ConcatFromSequence<axis=0>(t)", two=2
    ),
    "must append": model_of(
        """e = SequenceEmpty()
        s, t = Loop<body=step (int64 i, bool go, a, b) => (on, d, c) { on = Identity(go) m = Neg(x)
            c = SequenceInsert(a, x) d = SequenceInsert(b, m) }>(two, "", e, e)
        y = ConcatFromSequence<axis=0>(s)""",
        two=2,
    ),
    "takes 1 inputs": model_of("y = local.F(x, x)", functions=f"{LOCAL} F (a) => (b) {{ b = Neg(a) }}"),
    "opset 999 is newer": model_of("y = Relu(x)", opset=999),
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_honoured_is_refused(message):
    with pytest.raises(pulsejit.ModelError, match=message):
        read(REFUSED[message])


def test_an_op_whose_operands_change_in_a_later_opset_is_refused(monkeypatch):
    monkeypatch.setattr(schemas, "NEWEST_OPSET", 13)
    monkeypatch.setattr("pulsejit.formats.onnx.interpreter.signature_of", schemas.signature_of.__wrapped__)
    assert_imports(model_of("y = Relu(x)", opset=14))
    with pytest.raises(pulsejit.ModelError, match=r"Reshape has other .* opset 13 or earlier"):
        read(model_of("y = Reshape(x, shape)", opset=14, shape=[-1]))


@pytest.mark.parametrize("fill", ["lowest", "tiny", "level"])
def test_computed_padding_takes_any_fill(fill):
    model = model_of(
        f"""length = Shape<start=2>(x) rest = Mod(length, three) pads = Concat<axis=0>(one, rest)
        y = Pad(x, pads, {fill}, last)""",
        "float[1,2,T] x, float[1] level", three=3, one=[1], last=[2], lowest=-np.inf, tiny=1e-10,
    )  # fmt: skip
    assert_imports(model)
    feeds = {"x": normal(1, 2, 11), "level": np.float32([0.5])}
    assert_law(streamed(pulsejit.compile(model), feeds), onnx_session(model).run(None, feeds))


def test_integer_gemm_scales_before_it_truncates():
    model = model_of("y = Gemm<alpha=0.5, beta=1.5, transB=1>(n, n, c)", "", n=INTEGERS, c=np.int32([3, -1]))
    np.testing.assert_array_equal(read(model).run(), ReferenceEvaluator(model).run(None, {}))


@pytest.mark.parametrize("mask", [np.array([[True], [False], [True]]), normal(3, 1)])
def test_a_mask_of_one_column_broadcasts_in_opset_23(mask):
    def attention(mask):
        return model_of("y = Attention(x, x, x, mask)", "float[1,2,3,4] x", opset=23, mask=mask)

    feeds = {"x": normal(1, 2, 3, 4)}
    assert_law(read(attention(mask)).run(feeds), onnx_session(attention(mask.repeat(3, 1))).run(None, feeds))


OFFSETS = """n = Shape<start=2, end=3>(k) t = Squeeze(n) j = Range(zero, t, one) i = Unsqueeze(j, axes)
    d = Sub(i, j) """


@pytest.mark.parametrize("mask", ["band", "bias"])
@pytest.mark.parametrize(("low", "high"), [(0, 3), (-3, 0)], ids=["past", "future"])
def test_attention_gives_zeros_for_a_row_with_no_key_and_keeps_other_nans(mask, low, high):
    model = model_of(
        f"""{OFFSETS} a = Greater(d, low) b = Less(d, high) band = And(a, b) bias = Where(band, shown, hidden)
            y = Attention(q, k, k, {mask})""",
        "float[1,2,T,4] q, float[1,2,T,4] k", opset=23,
        zero=0, one=1, axes=[1], low=low, high=high, shown=0.0, hidden=-np.inf,
    )  # fmt: skip
    feeds = {"q": normal(1, 2, 9, 4) + 1, "k": normal(1, 2, 9, 4)}
    feeds["q"][0, 0, 4, 0] = np.nan
    with np.errstate(invalid="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert np.isnan(expected[0, 0, 4]).all() and not expected[0, :, -1 if low else 0].any()
    assert_law(read(model).run(feeds), [expected])
    assert_law(streamed(pulsejit.compile(model, 2), feeds), [expected])


@pytest.mark.parametrize("operands", ["x", "x, one", "x, , one"])
def test_clip_without_a_bound_stops_at_the_finite_numbers(operands):
    model = model_of(f"y = Clip({operands})", "float[T] x", one=1.0)
    feeds = {"x": np.float32([-np.inf, -2, np.nan, 2, np.inf])}
    np.testing.assert_array_equal(read(model).run(feeds), onnx_session(model).run(None, feeds))


def test_a_mask_of_clipped_positions_streams():
    model = model_of(
        f"{OFFSETS} e = Cast<to=1>(d) c = Clip(e, low) m = Less(c, high) y = Attention<is_causal=1>(k, k, k, m)",
        "float[1,2,T,4] k", opset=23, zero=0, one=1, axes=[1], low=0.0, high=3.0,
    )  # fmt: skip
    feeds = {"k": normal(1, 2, 9, 4)}
    assert_law(streamed(pulsejit.compile(model, 2), feeds), onnx_session(model).run(None, feeds))


def test_the_index_of_a_maximum_that_is_nan_points_at_it():
    graph = read(model_of("m, y = MaxPool<kernel_shape=[2], strides=[2]>(x)", "float[1,1,T] x"))
    assert graph.run([[[1, np.nan, 3, 2]]])[0].tolist() == [[[1, 2]]]


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices, as_node):
    model = model_of("y = Add(x, w)", "float[2,3] x")
    values = numpy_helper.from_array(np.float32([4, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    assert_imports(model, [1])
    sparse = model.graph.node[0].attribute[0].sparse_tensor if as_node else model.graph.sparse_initializer[0]
    sparse.dims[0] = 1
    with pytest.raises(pulsejit.ModelError, match="tensor 'w'"):
        read(model)


def test_an_initializer_is_the_default_of_its_input():
    model, x = model_of("y = Mul(x, gain)", "float[T] x, float[1] gain", gain=[2.0]), normal(4)
    assert_law(read(model).run(x), [2 * x])
    assert_law(read(model, constants={"gain": 3}).run(x), [3 * x])
    assert_law(read(model, inputs=["x", "gain"]).run(x, [4]), [4 * x])


def test_functions_are_told_apart_by_their_overload():
    functions = f"{LOCAL} F (a) => (b) {{ b = Neg(a) }} {LOCAL} F (a) => (b) {{ b = Relu(a) }}"
    model = model_of("u = local.F(x) y = local.F(u)", functions=functions)
    model.functions[1].overload = model.graph.node[1].overload = "other"
    assert_imports(model)


def test_the_highest_import_of_the_standard_ops_holds():
    model, x = model_of("y = Softmax<axis=1>(x)", opset=11), normal(1, 2, 3)
    model.opset_import.append(onnx.OperatorSetIdProto(domain="ai.onnx", version=13))
    assert_law(read(model).run(x), [np.exp(x) / np.exp(x).sum(1)])
