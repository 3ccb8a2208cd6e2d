"""Gathers along time by a delay that moves."""

import numpy as np
import pytest
from helpers.support import assert_law, streamed

import pulsejit


def line(delay_of, front, clamp):
    graph = pulsejit.Graph()
    x = graph.input("x", (2, "T"))
    delay = graph.cast(graph.map("floor", delay_of(graph, graph.slice(x, 0, 0, 1))), np.int64)
    index = graph.unsqueeze(graph.range(front, x.shape[1]), 0) - delay
    if clamp:
        index = graph.clip(index, 0, graph.dim_value(x.shape[1] + front - 1))
    with graph.named("tap"):
        graph.output("y", graph.take(graph.pad(x, 1, front, 0), index, 1))
    return graph


def swinging(centre):
    return lambda graph, x: centre + 7 * graph.map("tanh", x)


@pytest.mark.parametrize("pulse", [1, 16])
@pytest.mark.parametrize(
    ("centre", "front", "clamp"), [(7, 14, False), (9, 30, False), (7, 0, True), (2, 0, True)]
)
def test_a_bounded_delay_streams(centre, front, clamp, pulse):
    program = pulsejit.compile(line(swinging(centre), front, clamp), pulse)
    assert program.outputs[0].delay == max(7 - centre, 0)
    for length in (1, 5, 83):
        x = np.random.default_rng(length).normal(size=(2, length)).astype(np.float32)
        index = np.arange(length) + front - np.floor(centre + 7 * np.tanh(x[0])).astype(int)
        expected = np.pad(x, [(0, 0), (front, 0)])[:, index.clip(0, length + front - 1)]
        assert_law(streamed(program, [x]), [expected])


@pytest.mark.parametrize(
    ("delay_of", "front"), [(lambda graph, x: graph.map("abs", x), 100), (swinging(7), 13), (swinging(6), 14)]
)
def test_a_delay_that_is_unbounded_or_may_leave_the_signal_is_refused(delay_of, front):
    with pytest.raises(pulsejit.StreamError, match=r"'tap'.*clamp"):
        pulsejit.compile(line(delay_of, front, clamp=False))


def test_positions_that_are_rounded_are_not_taken_for_their_formula():
    graph = pulsejit.Graph()
    x = graph.input("x", ("T",))
    position = graph.cast(graph.cast(graph.range(0, x.shape[0]), np.float32) / 49 * 49, np.int64)
    delay = graph.cast(graph.clip(x, 0, 4), np.int64)
    graph.output("y", graph.take(graph.pad(x, 0, 4, 0), position + 4 - delay, 0))
    with pytest.raises(pulsejit.StreamError, match="integer positions"):
        pulsejit.compile(graph)
