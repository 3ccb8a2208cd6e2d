"""Gathers, scatters and length masks along time: regular ones stream, whoever built the graph."""

import numpy as np
import pytest
from helpers.support import streamed

import pulsejit
from pulsejit.graph import dims
from pulsejit.graph.composite.scatter import Scatter
from pulsejit.graph.compute import OverlapAdd
from pulsejit.graph.movement import Take, Window

T = dims.symbol("T")


def built(model):
    """`model` takes a graph, its input x[T, 2], the positions p and the length n."""
    g = pulsejit.Graph()
    x = g.input("x", ("T", 2))
    with g.named("indexed"):
        g.output("y", model(g, x, g.range(0, T), g.dim_value(T)))
    return g


def signal(length):
    return np.random.default_rng(length).integers(1, 99, (length, 2)).astype(np.float32)


def kinds(graph):
    return [type(node.op) for node in graph.live_nodes()]


def outcome(run, length):
    try:
        return run([signal(length)])[0]
    except pulsejit.Error:
        return None


def assert_same(run, reference, lengths, shortest=1):
    """Equal to the plain Take or Scatter in NumPy, or raising: where that does, or below `shortest`."""
    for length in lengths:
        got, wanted = outcome(run, length), outcome(lambda arrays: reference.run(*arrays), length)
        if wanted is None:
            assert got is None, f"an index that does not fit {length} frames went unnoticed"
        elif got is not None or length >= shortest:
            np.testing.assert_array_equal(got, wanted, f"at {length} frames")


def rows(g, count, hop, taps):
    return g.unsqueeze(g.range(0, count, hop), 1) + np.asarray(taps)


def frames(g, x, count=5):
    """[T, count], each column different."""
    return g.slice(x, 1, 0, 1) * np.arange(1, count + 1)


def overlap_add_by_taps(g, x, p, n):
    total = g.full([2 * T + 2], 0)
    for tap in (2, 1, 3, 0):
        total = g.scatter(total, [2 * p + tap], g.index(x, 1, tap % 2) * (tap + 1), "add")
    return total


def channels_scattered(g, x, p, n):
    index = g.broadcast(g.reshape(rows(g, T, 2, range(3)), (1, -1)), (2, 3 * T))
    updates = g.reshape(g.transpose(g.unsqueeze(x, 2) * [1, 2, 3], (1, 0, 2)), (2, -1))
    return g.scatter(g.full([2, 2 * T + 1], 0), [[[0], [1]], index], updates, "add")


MODELS = {
    "unfold": lambda g, x, p, n: g.gather(x, rows(g, dims.floordiv(T - 2, 2), 2, range(4)), 0),
    "unfold, flattened": lambda g, x, p, n: g.gather(x, g.merge_axes(rows(g, T - 2, 1, range(3)), 0), 0),
    "splice, flattened": lambda g, x, p, n: g.gather(
        x, g.merge_axes(g.clip(rows(g, T, 1, [-3, 0, 1]), 0, n - 1), 0), 0
    ),
    "clamped windows": lambda g, x, p, n: g.gather(x, g.clip(rows(g, T, 1, range(-70, 3)), 0, n - 1), 0),
    "clamped short of the end": lambda g, x, p, n: g.gather(x, g.map("min", p, n - 3), 0),
    "clamped by a choice": lambda g, x, p, n: g.gather(x, g.where(p + 2 < n, p + 2, n - 1), 0),
    "an index that fits every third length": lambda g, x, p, n: g.gather(x, p // 3 * 3 + 2, 0),
    "pairs swapped, unclamped": lambda g, x, p, n: g.gather(x, p + 1 - 2 * (p % 2), 0),
    "along the elements": lambda g, x, p, n: g.take(x, g.broadcast(g.unsqueeze(p // 2 * 2, 1), (T, 2)), 0),
    "from the end": lambda g, x, p, n: g.gather(x, g.range(-T, T), 0),
    "by coordinates": lambda g, x, p, n: g.gather_nd(
        g.unsqueeze(x, 0), g.pad(g.unsqueeze(g.range(1, T - 1), 1), 1, 1, 0)
    ),
    "resized": lambda g, x, p, n: g.resize(x, 0, "4*T", "linear", "half_pixel"),
    "overlap-add": lambda g, x, p, n: g.scatter(
        g.full([3 * T + 2], 1), [rows(g, T, 3, range(5))], frames(g, x), "add"
    ),
    "overlap-add, taps first": lambda g, x, p, n: g.scatter(
        g.full([3 * T + 2], 0),
        [g.reshape(g.transpose(rows(g, T, 3, range(5)), (1, 0)), [-1])],
        g.reshape(g.transpose(frames(g, x), (1, 0)), [-1]),
        "add",
    ),
    "overlap-add by taps": overlap_add_by_taps,
    "overlap-add of channels": channels_scattered,
    "overlap-add that may overhang": lambda g, x, p, n: g.scatter(
        g.full([6 * dims.floordiv(T, 2) + 2], 0), [rows(g, T, 3, range(5))], frames(g, x), "add"
    ),
    "frames end to end": lambda g, x, p, n: g.scatter(
        g.full([5 * T + 1], 7), [rows(g, T, 5, range(1, 6))], frames(g, x)
    ),
    "sums of pairs": lambda g, x, p, n: g.scatter(
        g.full([T], 0), [g.range(0, 2 * T) // 2], g.merge_axes(x, 0), "add"
    ),
    "every other frame": lambda g, x, p, n: g.scatter(g.full([2 * T, 2], 50), [2 * p + 1], x, "max"),
    "a choice in each frame": lambda g, x, p, n: g.scatter(
        g.full([T, 5], 0), [g.unsqueeze(p, 1), g.cast(x, "int64") % 7 - 2], x
    ),
    "a histogram of each frame": lambda g, x, p, n: g.scatter(
        g.full([3, T], 0), [g.cast(x, "int64") % 3, g.unsqueeze(p, 1)], 1, "add"
    ),
    "the first frames": lambda g, x, p, n: g.scatter(x, [[0, 2]], [[1, 2], [3, 4]]),
    "mask short of the length": lambda g, x, p, n: g.where(g.unsqueeze(p < n - 3, 1), x, 0),
    "mask of the last frame": lambda g, x, p, n: g.where(g.unsqueeze(g.map("equal", p, n - 1), 1), x, 0),
    "mask of whole chunks": lambda g, x, p, n: g.where(g.unsqueeze(p // 4 * 4 + 4 <= n, 1), x, 0),
    "mask in floats": lambda g, x, p, n: g.where(
        g.unsqueeze(g.cast(p, "f") + 1.5 > g.cast(n, "f"), 1), x, 0
    ),
    "mask of windows": lambda g, x, p, n: g.where(rows(g, T, 1, range(-2, 3)) < n, frames(g, x), 0),
    "mask at another rate": lambda g, x, p, n: g.where(
        g.unsqueeze(p // 3 < n // 3, 1), x, 0
    ),
}  # fmt: skip
# The shortest signals that need not raise, where that is not one frame.
SHORTEST = {"clamped short of the end": 3, "unfold, flattened": 2}


@pytest.mark.parametrize("name", MODELS)
def test_streams_as_numpy_indexes(name):
    graph = built(MODELS[name])
    program, plain = pulsejit.compile(graph), graph.declutter()
    assert Scatter not in kinds(plain)
    for run in (lambda arrays: streamed(program, arrays), lambda arrays: plain.run(*arrays)):
        assert_same(run, graph, (*range(1, 9), 77, 78), SHORTEST.get(name, 1))


def test_a_scatter_to_frames_that_data_chooses_is_refused_as_unproved():
    graph = built(lambda g, x, p, n: g.scatter(x, [g.cast(g.index(x, 1, 0), "int64")], x))
    with pytest.raises(pulsejit.StreamError, match="'indexed': pulsejit cannot prove"):
        pulsejit.compile(graph)


def test_many_taps_share_one_window_and_one_overlap_add():
    found = kinds(built(MODELS["clamped windows"]).declutter())
    assert (found.count(Window), found.count(Take)) == (1, 0)
    assert kinds(built(overlap_add_by_taps).declutter()).count(OverlapAdd) == 1


@pytest.mark.parametrize(
    "index",
    [
        lambda g, p, n: g.where(g.map("equal", p, 1000), 0, p),
        lambda g, p, n: g.where(g.map("equal", n, 1000), 0, g.map("min", p + 1, n - 1)),
        lambda g, p, n: g.where(g.map("equal", n - p, 500), p, g.map("min", p + 1, n - 1)),
    ],
)
def test_an_index_that_strays_once_is_not_taken_for_a_pattern(index):
    graph = built(lambda g, x, p, n: g.gather(x, index(g, p, n), 0))
    plain = graph.declutter()
    assert_same(lambda arrays: plain.run(*arrays), graph, (999, 1000, 1001))


@pytest.mark.parametrize("name", ["unfold", "overlap-add of channels"])
def test_streams_from_nnef(name, tmp_path):
    graph = built(MODELS[name])
    graph.save(tmp_path / "model")
    program = pulsejit.compile(tmp_path / "model")
    assert_same(lambda arrays: streamed(program, arrays), graph, [12])


def test_a_constant_index_of_flattened_frames_is_an_overlap_add():
    index = (np.arange(4)[:, None] * 2 + np.arange(5)).ravel()
    graph = built(lambda g, x, p, n: g.transpose(g.scatter(
        g.full([11, T], 0), [index], g.unsqueeze(g.index(x, 1, 0), 0) * np.arange(20)[:, None], "add"
    ), (1, 0)))  # fmt: skip
    plain = graph.declutter()
    assert OverlapAdd in kinds(plain)
    assert_same(lambda arrays: plain.run(*arrays), graph, [3])


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_computed_coordinate_outside_its_own_axis_raises(reduction):
    g = pulsejit.Graph()
    table, column = g.const(np.arange(6.0).reshape(2, 3)), g.input("column", (1,), "int64")
    g.output("written", g.scatter(table, [[0], column], 9, reduction))
    stream = pulsejit.compile(g, state={}).stream()
    np.testing.assert_array_equal(stream.step([-1])[0], [[0, 1, 9 + 2 * (reduction == "add")], [3, 4, 5]])
    with pytest.raises(pulsejit.Error):
        stream.step([3])


def test_resizing_to_one_frame_has_a_rule_of_its_own():
    graph = built(lambda g, x, p, n: g.resize(g.merge_axes(x, 0), 0, "T", "linear", "pytorch_half_pixel"))
    np.testing.assert_array_equal(graph.run(signal(2))[0], signal(2).mean(1))
    with pytest.raises(pulsejit.Error, match="just one"):
        graph.run(signal(1))
