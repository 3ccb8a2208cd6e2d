"""Ops along an axis of symbolic length: they equal onnxruntime, and take a form that streams."""

import itertools

import numpy as np
import pytest
from helpers.onnx_cases import END, STREAMING, WHOLE, resize, timed
from helpers.onnx_support import assert_imports, model_of, normal, op_names, signals
from helpers.support import assert_law, onnx_session, streamed

import pulsejit
from pulsejit.formats.onnx import read
from pulsejit.graph import dims
from pulsejit.graph.scan import Scan


@pytest.mark.parametrize("name", [*STREAMING, *WHOLE])
def test_equals_onnxruntime(name):
    assert_imports({**STREAMING, **WHOLE}[name])


@pytest.mark.parametrize("name", STREAMING)
def test_streams(name):
    model = STREAMING[name]
    feeds = signals(read(model), 23)
    assert_law(streamed(pulsejit.compile(model), feeds), onnx_session(model).run(None, feeds))


@pytest.mark.parametrize("name", ["extra padding through floats", "expand as exported", "unfold", "im2col"])
def test_shape_arithmetic_never_reaches_the_graph(name):
    assert not op_names(pulsejit.load(STREAMING[name]).declutter()) & {"DimValue", "Range", "Take", "Cast"}


@pytest.mark.parametrize(
    ("start", "stop", "step", "count"),
    [
        (3, END, 1, "T - 3"), (0, -1, 1, "T - 1"), (-1, END, 1, "1"), (0, 1, 1, "1"),
        (1, 2**31 - 1, 2, "T//2"), (-1, -END, -1, "T"), (-2, 3, -2, "(T - 4)//2"),
        (-3, 2, 1, "0"), (END, 0, -1, "T - 1"),
    ],
)  # fmt: skip
def test_slices_are_decided_for_long_signals(start, stop, step, count):
    model = model_of(
        "y = Slice(x, start, stop, axis, step)", start=[start], stop=[stop], axis=[2], step=[step]
    )
    assert assert_imports(model).outputs["y"].shape[2] == dims.dim(count)


@pytest.mark.parametrize("scale", [2.0, 3.0, 1.5, 0.5, 0.75, 0.25])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "pytorch_half_pixel"])
def test_resize_is_a_window(transform, scale):
    roundings = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    for mode, rounding in [("linear", "floor"), *(("nearest", rounding) for rounding in roundings)]:
        graph = assert_imports(resize(mode, transform, scale, rounding))
        assert "Range" not in op_names(graph)


@pytest.mark.parametrize("pulse", [2, 6])
def test_max_indices_count_from_the_start_of_the_signal(pulse):
    model = model_of(
        "late = Conv<pads=[0,2]>(x, w) m, y = MaxPool<kernel_shape=[3], strides=[2]>(late)",
        "float[1,1,T] x",
        w=normal(1, 1, 3),
    )
    feeds = {"x": normal(1, 1, 41)}
    (indices,) = streamed(pulsejit.compile(model, pulse), feeds)
    np.testing.assert_array_equal(indices, onnx_session(model).run(None, feeds)[0])


def test_misleading_declared_shapes_do_not_stop_a_stream():
    def declaring(outputs):
        body = """h = LSTM<hidden_size=4>(x, w, r) directions = Shape<start=1, end=2>(h)
            single = Equal(directions, one)
            y = If<then_branch=a () => (p) { p = Squeeze(h, one) }, else_branch=b () => (q) { q = Neg(h)
            }>(single)"""
        return model_of(body, "float[T,1,3] x", outputs, w=normal(1, 16, 3), r=normal(1, 16, 4), one=[1])

    feeds = {"x": normal(9, 1, 3)}
    program = pulsejit.compile(declaring("float[50,1,1,4] y"))
    assert_law(streamed(program, feeds), onnx_session(declaring("y")).run(None, feeds))


def test_linear_upsampling_waits_only_for_the_next_frame():
    assert pulsejit.compile(STREAMING["linear up"]).outputs[0].delay == 2


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_ceil_mode_drops_windows_that_start_in_the_padding(op):
    for kernel, stride, before, after in itertools.product((2, 3), (2, 3), (0, 1), (0, 1)):
        options = f"kernel_shape=[{kernel}], strides=[{stride}], pads=[{before},{after}], ceil_mode=1"
        assert_imports(model_of(f"y = {op}<{options}>(x)", opset=22))


RECURRENT = [
    ("RNN", 1, 'activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3]'),
    ("GRU", 3, "linear_before_reset=0"),
    ("GRU", 3, "linear_before_reset=1, clip=0.4"),
    ("LSTM", 4, "clip=0.4"),
    ("LSTM", 4, "input_forget=1"),
    ("LSTM", 4, 'activations=["HardSigmoid", "Tanh", "Relu", "Sigmoid", "ScaledTanh", "Softsign"], '
        "activation_alpha=[0.3, 0.7], activation_beta=[0.4, 1.2]"),
]  # fmt: skip


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize(("op", "gates", "options"), RECURRENT)
def test_recurrent_attributes(op, gates, options, lengths):
    outputs, more = ("y, h, c", ", c0, p") if op == "LSTM" else ("y, h", "")
    model = model_of(
        f"""{outputs} = {op}<hidden_size=4, direction="bidirectional", {options}>
            (x, w, r, b, {lengths}, h0{more})""",
        "float[T,2,3] x", outputs, w=normal(2, 4 * gates, 3), r=normal(2, 4 * gates, 4),
        b=normal(2, 8 * gates), h0=normal(2, 2, 4), c0=-normal(2, 2, 4), p=normal(2, 12),
        lengths=np.int32([5, 12]),
    )  # fmt: skip
    for node in assert_imports(model, (12, 13)).nodes:
        if isinstance(node.op, Scan):
            products = [inner for inner in node.op.body.nodes if type(inner.op).__name__ == "Einsum"]
            assert len(products) == 1 + (options == "linear_before_reset=0")


def test_lengths_that_equal_the_signal_need_no_mask():
    model = model_of(
        """shape = Shape<end=1>(x) narrow = Cast<to=6>(shape) lengths = Expand(narrow, batch)
        y = GRU<hidden_size=4>(x, w, r, "", lengths)""",
        "float[T,2,3] x", w=normal(1, 12, 3), r=normal(1, 12, 4), batch=[2],
    )  # fmt: skip
    assert not op_names(assert_imports(model)) & {"Range", "DimValue"}


def test_causal_attention_keeps_its_softmax_and_a_mask_of_ranges():
    model = model_of(
        "y = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, k)",
        "float[1,T,8] q, float[1,T,4] k",
        opset=23,
    )
    assert {"Softmax", "Range"} <= op_names(assert_imports(model))


def test_a_moving_slice_may_not_straddle_the_start():
    model = timed(
        """y = Loop<body=step (int64 i, bool go) => (on, total) { on = Identity(go) stop = Unsqueeze(i, first)
            begin = Sub(stop, two) past = Slice(x, begin, stop, last) total = ReduceSum(past) }>(length, "")"""
    )
    with pytest.raises(pulsejit.ModelError, match="length of a slice changes"):
        read(model)


def test_a_loop_may_compare_its_counter_as_a_float():
    """tf2onnx writes a Keras recurrence so."""
    model = model_of(
        """shape = Shape(x) size = Gather(shape, zero) stop = Cast<to = 1>(size) go = Less(nought, stop)
        count, last, y = Loop<body=step (int64 i, bool c, n, h) => (on, m, new, shown) {
            frame = Gather(x, n) m = Add(n, one) sum = Add(frame, h) new = Tanh(sum) shown = Neg(new)
            reached = Cast<to = 1>(m) on = Less(reached, stop) }>("", go, zero, start)""",
        "float[T,3] x", zero=0, one=1, nought=0.0, start=normal(3),
    )  # fmt: skip
    x = normal(19, 3)
    assert_law(streamed(pulsejit.compile(model), [x]), onnx_session(model).run(None, {"x": x}))
