"""Alike, independent recurrences run as one, with the results that they have apart."""

import numpy as np
import pytest
from helpers.models import graph_of, noise
from helpers.support import assert_close, streamed

import pulsejit
from pulsejit.graph.scan import Scan

BANDS, WIDTH = 7, 4
WEIGHTS = np.random.default_rng(0).standard_normal((4, WIDTH, WIDTH), np.float32) / 2


def across_bands(g, x, number, reverse, function="tanh"):
    """Along the first axis of [band, time, width]. Returns every state plus the last."""

    def cell(body, state, band):
        return [body.map(function, body.matmul(state, WEIGHTS[number]) + band)] * 2

    last, states = g.loop(cell, [g.index(x, 0, number)], [x], reverse=reverse)
    return states + last


def in_numpy(x, number, reverse, function="tanh"):
    state, states = x[number], np.zeros_like(x)
    for band in range(BANDS)[:: -1 if reverse else 1]:
        state = states[band] = getattr(np, function)(state @ WEIGHTS[number] + x[band])
    return states + state


MODELS = {
    "two directions": (lambda run, x: run(x, 0, False) - run(x, 1, True), 1),
    "one after another": (lambda run, x: run(run(x, 0, False), 1, False), 2),
    "two pairs": (lambda run, x: run(y := run(x, 0, False) * run(x, 1, True), 2, True) + run(y, 3, True), 2),
    "other bodies": (lambda run, x: run(x, 0, False) + run(x, 1, False, "sin"), 2),
    "read before its twin is ready": (lambda run, x: run(x, 0, False) * 3 + run(x * x, 1, False), 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_results_and_number_of_loops(name):
    model, loops = MODELS[name]
    graph = graph_of((BANDS, "T", WIDTH), lambda g, x: model(lambda *given: across_bands(g, *given), x))
    program, x = pulsejit.compile(graph, 2), noise(BANDS, 5, WIDTH)
    assert_close(streamed(program, [x]), [model(in_numpy, x)])
    assert sum(isinstance(node.op, Scan) for node in program.graph.optimize().live_nodes()) == loops
