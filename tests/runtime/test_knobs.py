"""Knobs start where they are told to, and stay where they are put."""

import numpy as np
import pytest
from helpers.embedded_models import with_knobs

import pulsejit
from pulsejit import Graph, UsageError

ONES = np.ones(4, np.float32)


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(with_knobs(), 4, lanes=2)


def test_every_kind_of_stream_starts_at_the_starting_value(program):
    assert program.stream().step(ONES, 0)[0].tolist() == [0.5] * 4
    assert program.stream().push({"x": ONES, "offset": 1})[0].tolist() == [1.5] * 4
    assert program.adapter(4).process(ONES, 2)[0].tolist() == [2.5] * 4
    pool = program.pool()
    lane = pool.open()
    lane.inputs[0][...] = 1
    pool.step()
    assert lane.outputs[0].tolist() == [0.5] * 4


@pytest.mark.parametrize("offset", [0, np.zeros((), np.float32)], ids=["converted", "as it is"])
def test_a_knob_that_is_left_out_keeps_its_last_value(program, offset):
    stream = program.stream()
    assert stream.step(ONES, 3, offset)[0].tolist() == stream.step(ONES, offset)[0].tolist() == [3] * 4
    stream.knobs["gain"][...] = 2
    assert stream.push(ONES, offset)[0].tolist() == [2] * 4
    assert stream.snapshot().steps == 3


def test_a_knob_with_no_starting_value_must_be_given(program):
    for arguments in ([ONES], [{"x": ONES, "gain": 1}], [{"x": ONES, "offset": 0, "gian": 1}]):
        with pytest.raises(UsageError, match="'offset'"):
            program.stream().push(*arguments)


def test_a_plain_number_is_not_spread_over_a_longer_knob():
    g = Graph()
    g.output("y", g.input("x", ("T", 2)) * g.input("gains", (2,)))
    with pytest.raises(UsageError, match=r"takes shape \(2\)"):
        pulsejit.compile(g).stream().push(np.ones((3, 2)), 2)


def test_a_reset_leaves_the_knobs_alone(program):
    for holder in (program.stream(), program.adapter(), program.pool().open()):
        holder.knobs["gain"][...], holder.knobs["offset"][...] = 2, 7
        holder.reset()
        assert {name: knob.item() for name, knob in holder.knobs.items()} == {"gain": 2, "offset": 7}


def test_the_settling_silence_hears_the_starting_value():
    g = Graph()
    g.output("y", g.cumsum(g.input("x", ("T",)) + g.input("bias", (), initial=0.25), 0))
    stream = pulsejit.compile(g, 2, settle=8).stream()
    assert stream.push(np.zeros(2))[0].tolist() == [2.25, 2.5]
