"""Signals that are joined end to end in time."""

import numpy as np
import pytest
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit.graph import dims
from pulsejit.passes.streamable.segments import layout_of

T = dims.symbol("T")
SEGMENTS = dims.ceildiv(T, 4)


def test_pieces_are_ordered_so_that_the_last_segment_stops_early():
    layout = layout_of((dims.dim(SEGMENTS - 1), T, dims.dim(2 * SEGMENTS)))
    assert [(slot.first, slot.width) for slot in layout.slots] == [(6, 1), (2, 4), (0, 2)]


def test_pieces_that_drift_apart_by_more_than_a_segment_have_no_layout():
    assert layout_of((T, dims.dim(T - 9))) is None


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_signal_with_frames_but_no_segment_is_refused(length):
    graph = pulsejit.Graph()
    x = graph.input("x", ("T", 1))
    pieces = [graph.slice(x, 0, 0, T - 3), graph.slice(3 * x, 0, 0, dims.maximum(T - 3, 1))]
    with graph.named("join"):
        graph.output("y", graph.reduce("sum", graph.concat(pieces, 0), [0]))
    with pytest.raises(pulsejit.UsageError, match="'join'"):
        streamed(pulsejit.compile(graph), [np.ones((length, 1), np.float32)])


def joined(finish):
    graph = pulsejit.Graph()
    x = graph.input("x", ("T", 2))
    thirds = graph.slice(x, 0, 0, dims.ceildiv(T, 3), 3)
    with graph.named("join"):
        both = graph.concat([2 * thirds, x], 0)
    finish(graph, both, thirds.shape[0])
    return graph


@pytest.mark.parametrize("length", [1, 2, 3, 17])
def test_pieces_come_out_again_with_their_own_positions(length):
    def finish(graph, both, count):
        is_late = graph.range(0, both.shape[0]) >= graph.dim_value(count + 5)
        y = graph.matmul(both, np.ones((2, 1))) * graph.unsqueeze(graph.cast(is_late, np.float32) + 1, 1)
        graph.output("first", graph.slice(y, 0, 0, count))
        graph.output("second", graph.slice(y, 0, count, T))
        graph.output("peak", graph.reduce("max", both, [0]))

    x = np.random.default_rng(length).normal(size=(length, 2)).astype(np.float32)
    sums, gains = x.sum(1, keepdims=True), 1 + (np.arange(length) >= 5)[:, None]
    expected = [2 * sums[::3], gains * sums, np.vstack([2 * x[::3], x]).max(0, keepdims=True)]
    assert_law(streamed(pulsejit.compile(joined(finish)), [x]), expected)


@pytest.mark.parametrize(
    "read",
    [
        lambda graph, both, count: both,
        lambda graph, both, count: graph.slice(graph.cumsum(both, 0), 0, count, T),
        lambda graph, both, count: graph.slice(both, 0, count - 1, T),
    ],
)
def test_a_reader_that_sees_the_order_is_refused_at_the_join(read):
    with pytest.raises(pulsejit.StreamError, match=r"'join'.*end to end"):
        pulsejit.compile(joined(lambda graph, *pieces: graph.output("y", read(graph, *pieces))))
