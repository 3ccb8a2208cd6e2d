"""Models of fixed windows, against onnxruntime called on each window."""

import numpy as np
import pytest
from helpers.called_models import assumed, called, parsed, windows
from helpers.models import noise
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit.graph.scan import Scan

WEIGHTS = {
    "w": (3, 2, 3),
    "v": (3, 3, 2),
    "table": (1, 3, 10),
    "mix": (2, 5),
    "one": [1],
    "two": [2],
    "eleven": [11],
}
BODIES = {
    "shift-invariant": "a = Conv(x, w) b = Tanh(a) c = MaxPool<kernel_shape = [2], strides = [2]>(b) y = Conv(c, v)",
    "unused tail": "a = Conv<strides = [2]>(x, w) y = AveragePool<kernel_shape = [2], strides = [2]>(a)",
    "cropped skip": "a = Conv(x, w) s = Slice(x, one, eleven, two) m = ReduceMean<axes = [1]>(s) y = Add(a, m)",
    "padded": "a = Conv(x, w) y = Conv<pads = [1, 0]>(a, v)",
    "positions": "a = Conv(x, w) b = Add(a, table) y = Conv(b, v)",
    "normalised": "a = Conv(x, w) m = ReduceMean<axes = [2]>(a) y = Sub(a, m)",
    "pooled": "a = Conv(x, w) y = GlobalMaxPool(a)",
}


def model_of(body):
    return parsed(f"(float[1,2,12] x) => (float[?,?,?] y) {{ {body} }}", **WEIGHTS)


def by_onnxruntime(model, signal, advance, axis=2):
    feeds = [{"x": window} for window in windows(signal, 2, 12, advance)]
    return [np.concatenate(called(model, feeds, {}, {})["y"], axis)]


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("advance", [1, 4, 6, 12, 15])
def test_call_k_sees_the_frames_from_k_advances_on(name, advance):
    model = model_of(BODIES[name])
    graph = pulsejit.load(model, axes={"x": 2}, advance={"x": advance})
    for length in (12, 23, 42):
        signal = noise(1, 2, length)
        assert_law(graph.run(signal), by_onnxruntime(model, signal, advance))


@pytest.mark.parametrize("name", ["shift-invariant", "unused tail", "cropped skip", "positions"])
def test_overlapping_windows_stream(name):
    model = model_of(BODIES[name])
    program = pulsejit.compile(model, 8, axes={"x": 2}, advance={"x": 4})
    for length in (12, 15, 42):
        signal = noise(1, 2, length)
        assert_law(streamed(program, [signal]), by_onnxruntime(model, signal, 4))
    for length in (0, 1, 3, 11):
        assert streamed(program, [noise(1, 2, length)])[0].shape == (1, 3, 0)


def test_a_shift_invariant_model_is_not_called_window_by_window():
    graph = pulsejit.load(model_of(BODIES["shift-invariant"]), axes={"x": 2}, advance={"x": 4})
    assert not any(isinstance(node.op, Scan) for node in graph.live_nodes())


@pytest.mark.parametrize("context", [0, 5])
def test_context_pads_both_ends(context):
    model, signal = model_of(BODIES["padded"]), noise(1, 2, 22)
    graph = pulsejit.load(model, axes={"x": 2}, advance={"x": 4}, context={"x": context})
    padded = np.pad(signal, [(0, 0), (0, 0), (context, 10 - context)])  # six calls begin within the signal
    assert_law(graph.run(signal), by_onnxruntime(model, padded, 4))


@pytest.mark.parametrize(
    ("body", "axis"),
    [
        ("a = Conv<strides = [2]>(x, w) y = Transpose<perm = [0, 2, 1]>(a)", 1),
        ("a = Conv(x, w) t = Transpose<perm = [2, 0, 1]>(a) y = Softmax<axis = 0>(t)", 0),
        (
            "t = Transpose<perm = [0, 2, 1]>(x) k = MatMul(t, x) s = Softmax(k) a = MatMul(s, t) y = MatMul(a, mix)",
            1,
        ),
        (
            "t = Transpose<perm = [0, 2, 1]>(x) s = Constant<value = int64[3] {1, 4, 6}>() y = Reshape(t, s)",
            1,
        ),
    ],
)
def test_an_outputs_time_axis_is_found_by_following_the_inputs(body, axis):
    assert assumed(model_of(body), axes={"x": 2}, advance={"x": 4})["axes"] == {"x": 2, "y": axis}


def test_an_output_that_time_does_not_reach_is_not_stacked_on_the_batch():
    model = parsed("(float[1,2,12] x) => (float[1,5] y) { f = Flatten(x) y = MatMul(f, w) }", w=(24, 5))
    with pytest.raises(pulsejit.UsageError, match=r"(?s)--axes x=2,y=0.*--axes x=2,y=1"):
        pulsejit.compile(model, axes={"x": 2}, advance={"x": 4})
    signal, graph = noise(1, 2, 30), pulsejit.load(model, axes={"x": 2, "y": 0}, advance={"x": 4})
    assert_law(graph.run(signal), by_onnxruntime(model, signal, 4, axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"advance": {"x": 4}}, "axes= must give"),
        ({"axes": {"x": 2}, "advance": {"y": 4}}, "advance= names 'y'"),
        ({"axes": {"x": 2}, "advance": {"x": 0}}, "1 or more"),
        ({"axes": {"x": 2}, "context": {"x": 12}}, "no new frames"),
        ({"axes": {"x": 2}, "advance": {"x": 4}, "shapes": {"x": (1, 2, "T")}}, "concrete shapes"),
        ({"masks": {"x": 13}}, "do not fit"),
    ],
)
def test_bad_framing_is_refused(options, message):
    with pytest.raises(pulsejit.UsageError, match=message):
        pulsejit.compile(model_of(BODIES["padded"]), **options)


def test_an_output_with_no_elements_is_left_out():
    model = parsed(
        "(float[1,4,2] x) => (float[1,4,2] y, float[3,0,0] cache) { y = Neg(x) cache = Identity(none) }",
        none=(3, 0, 0),
    )
    signal = noise(1, 12, 2)
    assert_law(streamed(pulsejit.compile(model, axes={"x": 1}, advance={"x": 4}), [signal]), [-signal])
