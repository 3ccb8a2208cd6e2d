"""Caches that a model keeps by hand become histories, and the model gives what it gave call by call."""

import numpy as np
import pytest
from helpers.support import assert_close

import pulsejit

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8, 8, 13)).astype(np.float32) / 10


def packed(new_frames, kept_from=None):
    """One flat state holds a convolution's cache of 12 frames, and a running mean."""
    graph = pulsejit.Graph()
    x, state = graph.input("x", (1, 8, new_frames)), graph.input("state", (1, 8 * 12 + 8))
    cache, mean = graph.reshape(graph.slice(state, 1, 0, 96), (1, 8, 12)), graph.slice(state, 1, 96, 8)
    joined = graph.concat([cache, graph.map("tanh", x + graph.unsqueeze(mean, 2))], 2)
    y = graph.conv(joined, WEIGHTS)
    kept = graph.slice(joined, 2, new_frames if kept_from is None else kept_from, 12)
    graph.output("y", y)
    mean = 0.5 * mean + graph.reduce("mean", y, [2], keepdims=False)
    graph.output("next", graph.concat([graph.reshape(kept, (1, 96)), mean], 1))
    return graph


def by_hand(graph, windows, state):
    results = []
    for window in windows:
        y, state = graph.run(window, state)
        results.append(y)
    return np.concatenate(results, 2)


def shapes_remembered(program):
    return {memory.shape for memory in program.artifact.memories}


@pytest.mark.parametrize("frames", [1, 5, 20])
@pytest.mark.parametrize("start", [0, 0.25])
def test_a_packed_state_becomes_a_history_and_a_carry(frames, start):
    graph, windows = packed(frames), RNG.standard_normal((30, 1, 8, frames), np.float32)
    program = pulsejit.compile(graph, state={"state": "next"}, initial={"state": start}, infer=False)
    assert {(1, 8), (1, 8, 12)} <= shapes_remembered(program) <= {(1, 8), (1, 8, 1), (1, 8, 12)}
    stream = program.stream()
    actual = np.concatenate([stream.step(window)[0].copy() for window in windows], 2)
    assert_close(actual, by_hand(graph, windows, np.full((1, 104), start, np.float32)))


def test_the_history_stands_still_until_the_first_window_is_full():
    graph, signal = packed(7), RNG.standard_normal((1, 8, 61), np.float32)
    program = pulsejit.compile(graph, state={"state": "next"}, axes={"x": 2, "y": 2}, advance={"x": 2})
    assert (1, 8, 12) in shapes_remembered(program)
    stream, windows = program.stream(), [signal[..., at : at + 7] for at in range(0, 55, 2)]
    actual = np.concatenate([stream.push(signal)[0], stream.flush()[0]], 2)
    assert_close(actual, by_hand(graph, windows, np.zeros((1, 104), np.float32)))


@pytest.mark.parametrize(("kept_from", "start"), [(2, 0), (None, RNG.standard_normal((1, 104), np.float32))])
def test_a_cache_that_is_no_history_stays_a_carry(kept_from, start):
    graph, windows = packed(5, kept_from), RNG.standard_normal((9, 1, 8, 5), np.float32)
    stream = pulsejit.compile(graph, state={"state": "next"}, initial={"state": start}, infer=False).stream()
    actual = np.concatenate([stream.step(window)[0].copy() for window in windows], 2)
    assert_close(actual, by_hand(graph, windows, np.zeros((1, 104), np.float32) + start))
