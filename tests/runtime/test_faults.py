"""An index outside its table stops the stream, however the stream is driven, and no other."""

import pickle

import numba
import numpy as np
import pytest
from helpers.embedded_models import looked_up

import pulsejit
from pulsejit import Error, Graph
from pulsejit.embedding import borrow, step
from pulsejit.serving import Front

GOOD, BAD = np.float32([1, 3]), np.float32([1, 4])
CAUSE = "table of 3 entries"


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(looked_up(), 2, lanes=4)


def in_place(stream):
    stream.inputs[0][...] = BAD
    stream.step()


@pytest.mark.parametrize(
    "drive",
    [
        lambda stream: stream.step(BAD),
        lambda stream: stream.step(BAD.tolist()),
        in_place,
        lambda stream: stream.push(BAD),
        lambda stream: stream.push(BAD.tolist()),
        lambda stream: stream.push(np.r_[BAD, GOOD, 1]),
        lambda stream: (stream.push([9]), stream.flush()),
    ],
)
def test_a_stream_raises_until_it_is_reset(program, drive):
    stream = program.stream()
    assert stream.fault is None
    with pytest.raises(Error, match=CAUSE):
        drive(stream)
    steps = stream.snapshot().steps
    for call in (lambda: stream.step(GOOD), lambda: stream.push(GOOD), stream.flush):
        with pytest.raises(Error, match=CAUSE):
            call()
    assert CAUSE in stream.fault and stream.snapshot().steps == steps <= 2
    stream.reset()
    assert np.r_[stream.push([1, 2, 3])[0], stream.flush()[0]].tolist() == [10, 20, 30]


def test_an_adapter_raises(program):
    with pytest.raises(Error, match=CAUSE):
        program.adapter().process(BAD)


def test_a_snapshot_carries_the_fault(program):
    stream = program.stream()
    before = stream.snapshot()
    with pytest.raises(Error):
        stream.step(BAD)
    with pytest.raises(Error, match=CAUSE):
        pickle.loads(pickle.dumps(stream)).step(GOOD)
    stream.restore(before)
    assert stream.step(GOOD)[0].tolist() == [10, 30]
    before.status, before.cause = 1, 5
    with pytest.raises(Error, match="damaged"):
        stream.restore(before)


def test_the_other_lanes_of_a_pool_carry_on(program):
    pool = program.pool()
    lanes = [pool.open() for _ in range(3)]
    for lane, pulse in zip(lanes, (GOOD, BAD, GOOD)):
        lane.inputs[0][...] = pulse
    with pytest.raises(Error, match=f"lane 1: .*{CAUSE}"):
        pool.step()
    pool.step()
    assert [lane.snapshot().steps for lane in lanes] == [2, 1, 2]
    assert lanes[2].outputs[0].tolist() == [10, 30]
    lanes[1].reset()
    pool.step()
    assert [lane.snapshot().steps for lane in lanes] == [3, 1, 3]


def test_a_front_tells_the_lane_that_met_the_fault(program):
    front = Front(program.pool())
    good, bad = front.open(), front.open()
    with pytest.raises(Error, match=CAUSE):
        front.step(bad, BAD)
    assert front.step(good, GOOD)[0].tolist() == [10, 30]
    assert bad.snapshot().steps == 1


def test_compiled_code_raises(program):
    stream = program.stream()
    with pytest.raises(Error, match="outside its table"), borrow(stream) as lent:
        lent.inputs[0][...] = BAD
        numba.njit(lambda lent: step(lent))(lent)
    with pytest.raises(Error, match=CAUSE):
        stream.step(GOOD)


def test_a_model_with_no_time_axis_raises():
    g = Graph()
    g.output("y", g.gather(np.float32([10, 20, 30]), g.input("index", (), "int64") * 2, 0))
    stream = pulsejit.compile(g, state={}).stream()
    assert stream.step(1)[0] == 30
    with pytest.raises(Error, match=CAUSE):
        stream.step(2)
