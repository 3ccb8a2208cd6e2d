"""Which ports are paired as state, and when a model is refused because it does not show that."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers.called_models import assumed, called, parsed
from helpers.models import noise
from helpers.support import assert_law, onnx_session, streamed

import pulsejit


def cell(taken, given, width=4, signal="input_1", result="output_1"):
    return parsed(
        f"""(float[1,4] {signal}, float[1,{width}] {taken}) => (float[1,4] {result}, float[1,{width}] {given}) {{
        a = MatMul({signal}, w) b = MatMul({taken}, u) s = Add(a, b) {given} = Tanh(s)
        {result} = MatMul({given}, v) }}""",
        w=(4, width), u=(width, width), v=(width, 4),
    )  # fmt: skip


@pytest.mark.parametrize(
    ("taken", "given"),
    [
        ("h", "hn"),
        ("h0", "hn"),
        ("x", "new_x"),
        ("in_cache0", "out_cache0"),
        ("input_2", "output_2"),
        ("state", "stateN"),
        ("att_cache", "r_att_cache"),
        ("attn_cache", "next_att_cache"),
    ],
)
def test_names_pair_a_state_that_has_the_signals_shape(taken, given):
    assert assumed(cell(taken, given)) == {"state": {taken: given}}


def test_the_one_output_that_fits_steps_as_onnxruntime_does():
    model = cell("p", "q", width=6)
    program = pulsejit.compile(model)
    assert program.assumed == pickle.loads(pickle.dumps(program)).assumed == {"state": {"p": "q"}}
    feeds, stream = [{"input_1": noise(1, 4, seed=seed)} for seed in range(5)], program.stream()
    expected = called(model, feeds, {"p": "q"}, {"p": np.zeros((1, 6), "f")})["output_1"]
    assert_law([stream.step(feed)[0].copy() for feed in feeds], expected)


def test_a_warm_start_knows_what_was_assumed(tmp_path):
    onnx.save(cell("p", "q", width=6), tmp_path / "m.onnx")
    cold = pulsejit.compile(tmp_path / "m.onnx").assumed
    script = "import sys, pulsejit; print(pulsejit.compile('m.onnx').assumed, 'sympy' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == f"{cold} False\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4] a) => (float[1,4] b) { b = Sigmoid(a) }",
        "(float[1,4] a, float[1,4] b) => (float[1,4] c) { c = Mul(a, b) }",
        """(float[1,1] level, float[1,4] spec) => (float[1,1] vad, float[1,4] mask) {
           s = Mul(spec, level) mask = Sigmoid(s) vad = ReduceMean(mask) }""",
        """(float[1,4] a, float[1,1] b) => (float[1,4] c, float[1,2] d) <int64[2] k = {0, 1}> {
           s = Mul(a, b) c = Sigmoid(s) d = Gather<axis = 1>(s, k) }""",
        """(float[1,4] a_in, float[1,4] b_in) => (float[1,4] a_out, float[1,4] b_out) {
           a_out = Tanh(a_in) b_out = Tanh(b_in) }""",
        """(float[1,4] left_in, float[1,4] right_in) => (float[1,4] left_out, float[1,4] right_out) {
           left_out = Add(left_in, right_in) right_out = Sub(left_in, right_in) }""",
    ],
)
def test_ports_that_merely_share_a_shape_are_no_pair(text):
    assert assumed(parsed(text)) == {"state": {}}


def test_a_knob_is_not_paired_with_a_final_value():
    text = "(float[1,T] a, float[1,1] b) => (float[1,T] c, float[1,1] d) { c = Mul(a, b) d = ReduceMean(c) }"
    assert assumed(parsed(text)) == {}


def test_nameless_caches_follow_their_data_whatever_their_order():
    model = parsed(
        """(float[1,2] a, float[1,3] b, float[1,3] c) => (float[1,1] d, float[1,3] e, float[1,3] f) {
        j = Concat<axis = 1>(b, a) f = Slice(j, two, end, one) m = MatMul(j, w)
        k = Concat<axis = 1>(c, m) e = Slice(k, two, end, one) d = ReduceSum(k) }""",
        w=(5, 2), one=[1], two=[2], end=[99],
    )  # fmt: skip
    assert assumed(model) == {"state": {"b": "f", "c": "e"}}


def test_a_nameless_lstm_cell_is_paired_in_order():
    model = parsed(
        """(float[1,2] a, float[1,3] p, float[1,3] q) => (float[1,2] b, float[1,3] s, float[1,3] t) {
        j = Concat<axis = 1>(a, p) m = MatMul(j, w) gate = Sigmoid(m) old = Mul(gate, q) t = Add(old, m)
        squashed = Tanh(t) s = Mul(gate, squashed) b = MatMul(s, v) }""",
        w=(5, 3), v=(3, 2),
    )  # fmt: skip
    assert assumed(model) == {"state": {"p": "s", "q": "t"}}


def test_two_readings_are_refused_with_the_flags_of_each():
    """A biquad: each state feeds the other one's next value, so the nearest output is the wrong one."""
    model = parsed(
        """(float[1,4] x, float[1,4] p, float[1,4] q) => (float[1,4] y, float[1,4] s, float[1,4] t) {
        y = Add(x, p) m = Mul(y, w) s = Add(m, q) t = Sub(x, m) }""",
        w=(4,),
    )
    with pytest.raises(pulsejit.UsageError) as refusal:
        pulsejit.compile(model)
    for flags in ("--state p=s,q=t", "--state none"):
        assert flags in str(refusal.value)
    assert assumed(model, state={"p": "s", "q": "t"}) == {}


def test_a_cache_that_grows_is_refused():
    text = """(float[1,4] x, float[1,2] cache) => (float[1,1] y, float[1,6] new_cache) {
        new_cache = Concat<axis = 1>(cache, x) y = ReduceSum(new_cache) }"""
    with pytest.raises(pulsejit.UsageError, match="must come back"):
        pulsejit.compile(parsed(text))


def test_given_options_win():
    model = cell("h", "hn")
    assert (
        list(pulsejit.load(model, state={}).inputs) == list(pulsejit.load(model).inputs) == ["input_1", "h"]
    )
    assert list(pulsejit.load(model, infer=True).inputs) == ["input_1"]
    with pytest.raises(pulsejit.UsageError, match="time symbol"):
        pulsejit.compile(model, infer=False)


def test_a_graph_is_inferred_too_and_starts_where_it_is_told():
    graph = pulsejit.Graph()
    x, total, count = (
        graph.input("x", ("batch", 2)),
        graph.input("sum_in", ("B", 2)),
        graph.input("count", (), "int64"),
    )
    total = graph.reduce("sum", total, [0]) + x
    graph.output("y", total * graph.input("gain", ()) + graph.cast(count, "float32"))
    graph.output("sum_out", total)
    graph.output("new_count", count + 1)
    program = pulsejit.compile(graph, initial={"sum_in": [[1, 2]], "count": 100, "gain": 10})
    assert program.assumed == {
        "dims": {"batch": 1, "B": 1},
        "state": {"sum_in": "sum_out", "count": "new_count"},
    }
    stream = program.stream()
    for _ in range(2):
        assert [stream.step({"x": np.ones((1, 2), "f")})[0].tolist() for _ in range(2)] == [
            [[120, 130]],
            [[131, 141]],
        ]
        stream.reset()
    with pytest.raises(pulsejit.UsageError, match="initial= names 'sum'"):
        pulsejit.compile(graph, initial={"sum": 1})


def test_a_model_with_caches_and_a_time_axis_streams_along_it():
    model = parsed(
        """(float[n,2,length] x, float[n,2,3] cache) => (float[n,2,length] y, float[n,2,3] new_cache) {
        j = Concat<axis = 2>(cache, x) y = Conv(j, w) new_cache = Slice(j, start, end, two) }""",
        w=(2, 2, 4), start=[-3], end=[1 << 62], two=[2],
    )  # fmt: skip
    x, start = noise(1, 2, 23), noise(1, 2, 3, seed=1)
    program = pulsejit.compile(model, 4, initial={"cache": start})
    assert program.assumed == {"dims": {"n": 1}, "state": {"cache": "new_cache"}}
    assert_law(streamed(program, [x]), onnx_session(model).run(["y"], {"x": x, "cache": start}))


def test_a_model_that_sums_up_each_call_must_be_told_how_long_one_is():
    model = parsed(
        """(float[1,?] x, float[1,1] h) => (float[1,1] y, float[1,1] hn) {
        m = ReduceMean(x) hn = Add(h, m) y = Tanh(hn) }"""
    )
    with pytest.raises(pulsejit.UsageError, match="how long a call is"):
        pulsejit.compile(model)
    assert assumed(model, shapes={"x": (1, 8)}) == {"state": {"h": "hn"}}
