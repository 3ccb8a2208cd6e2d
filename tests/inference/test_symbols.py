"""Telling batches, time and the lengths of caches apart."""

import pytest
from helpers.called_models import assumed, parsed

import pulsejit


def shapes(model, **options):
    graph = pulsejit.load(model, infer=True, **options)
    return [
        tuple(extent if isinstance(extent, int) else "time" for extent in w.shape)
        for w in graph.inputs.values()
    ]


@pytest.mark.parametrize("extents", ["batch,2,frames", "?,2,?", "unk__1,2,unk__2", "N,2,L", "B,2,N"])
def test_the_batch_is_one_whatever_its_name(extents):
    assert shapes(parsed(f"(float[{extents}] x) => (float[?,?,?] y) {{ y = Conv(x, w) }}", w=(2, 2, 3))) == [
        (1, 2, "time")
    ]


def test_time_may_come_first():
    model = parsed(
        "(float[?,?,2] x) => (float[?,?,?,?] y) { y = RNN<hidden_size = 3>(x, w, r) }",
        w=(1, 3, 2),
        r=(1, 3, 3),
    )
    assert shapes(model) == [("time", 1, 2)]


def test_inputs_may_each_have_their_own_names_for_both():
    text = """(float[?,2,?] a, float[?,2,?] b, float[?,2,1] k) => (float[?,?,?] y) {
        c = Conv<pads = [2, 0]>(a, w) d = Add(c, b) y = Mul(d, k) }"""
    assert shapes(parsed(text, w=(2, 2, 3))) == [(1, 2, "time"), (1, 2, "time"), (1, 2, 1)]


def test_two_axes_that_could_be_time_are_refused():
    model = parsed(
        "(float[1,1,p,q] x) => (float[?,?,?,?] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }", w=(1, 1, 3, 3)
    )
    with pytest.raises(pulsejit.UsageError, match=r"(?s)--dims q=1.*--dims p=1"):
        pulsejit.compile(model)
    assert shapes(model, dims={"q": 8}) == [(1, 1, "time", 8)]


@pytest.mark.parametrize(("signal", "state"), [("?", "?"), ("n", "n"), ("unk__1", "unk__2"), ("1", "?")])
@pytest.mark.parametrize(("taken", "given"), [("h", "hn"), ("p", "q")])
def test_the_batch_is_not_time_in_a_model_with_state(signal, state, taken, given):
    model = parsed(
        f"""(float[{signal},4] x, float[{state},3] {taken}) => (float[?,4] y, float[?,3] {given}) {{
        m = MatMul(x, w) {given} = Add(m, {taken}) y = MatMul({given}, v) }}""",
        w=(4, 3), v=(3, 4),
    )  # fmt: skip
    assert shapes(model) == [(1, 4)]
    assert assumed(model)["state"] == {taken: given}


def test_a_lone_batch_is_one_call_a_step_unless_it_is_given_a_pulse():
    model = parsed("(float[batch,4] x) => (float[batch,4] y) { y = Tanh(x) }")
    assert assumed(model) == {"dims": {"batch": 1}, "state": {}}
    assert pulsejit.compile(model, 3).inputs[0].shape == (3, 4)
    assert shapes(model, symbol="batch") == [("time", 4)]


@pytest.mark.parametrize("extent", ["?", "unk__7", "T_CACHE"])
@pytest.mark.parametrize(
    "body",
    [
        "j = Concat<axis = 1>(cache, x) y = ReduceSum(j, one) next = Slice(j, four, end, one)",
        "m = ReduceMean(cache) s = ReduceSum(x, one) y = Add(m, s) next = Add(cache, s)",
    ],
)
@pytest.mark.parametrize("state", [None, {"cache": "next"}])
def test_a_cache_whose_length_is_left_open_is_not_taken_as_one(extent, body, state):
    text = f"(float[1,4] x, float[1,{extent}] cache) => (float[1,1] y, float[1,?] next) {{ {body} }}"
    model = parsed(text, one=[1], four=[4], end=[99])
    with pytest.raises(pulsejit.UsageError, match="length of state 'cache' open"):
        pulsejit.compile(model, state=state)
    assert shapes(model, state=state, shapes={"cache": (1, 6)}) == [(1, 4)]


@pytest.mark.parametrize(("first", "second"), [("batch_audio", "b"), ("x", "hidden_states")])
@pytest.mark.parametrize("extents", ["?,2,?", "1,2,S"])
def test_the_names_of_inputs_do_not_turn_time_into_a_batch(first, second, extents):
    text = f"""(float[{extents}] {first}, float[{extents}] {second}) => (float[?,?,?] y) {{
        c = Concat<axis = 1>({first}, {second}) y = Conv<pads = [2, 0]>(c, w) }}"""
    assert shapes(parsed(text, w=(2, 4, 3))) == [(1, 2, "time")] * 2
