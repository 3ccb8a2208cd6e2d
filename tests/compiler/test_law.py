"""The law on random graphs, with NaN in unused memory and guard pages around the state and the weights."""

import os
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from helpers.random_graphs import changing_signal, may_be_refused, random_graph, random_moves, signals
from helpers.support import assert_close, streamed

import pulsejit
from pulsejit.artifact import abi
from pulsejit.runtime import lengths, states

SEEDS = range(*map(int, os.environ.get("PULSEJIT_TEST_SEEDS", "0:144").split(":")))


def stepped_with_nan_filler(program, x):
    """The outputs of `step`, when the length is declared as late as possible and the filler is NaN."""
    stream, length, pulse = program.stream(), x.shape[2], program.pulse
    step_count = max(lengths.steps_left(program.artifact, length, 0), length // pulse + 1)
    x = np.pad(x, [(0, 0), (0, 0), (0, step_count * pulse - length)], constant_values=np.nan)
    steps = []
    for step in range(step_count):
        if (step + 1) * pulse > length:
            states.clock(stream.engine.state)[abi.LENGTH] = length
        steps.append([output.copy() for output in stream.step(x[:, :, step * pulse :][:, :, :pulse])])
    results = []
    for port, parts in zip(program.outputs, zip(*steps)):
        if port.axis is None:
            results.append(parts[-1])
            continue
        junk, real, after = np.split(
            np.concatenate(parts, 2), [port.delay, port.delay + port.total_frames(length)], 2
        )
        assert not junk.any() and not after.any()
        results.append(real)
    return results


def lengths_for(pulse, rng):
    return 1, 2, max(1, pulse - 1), pulse, 2 * pulse + 1, int(rng.integers(20, 60)), 150, 301


def refusable(graph, length):
    """A length that the graph cannot take may raise, but may not give a wrong answer. Any other must be right."""
    return suppress(pulsejit.Error) if may_be_refused(graph, length) else nullcontext()


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_equals_whole_signal(seed):
    rng = np.random.default_rng(seed)
    graph, _ = random_graph(seed)
    pulse = graph.transform("pulse").schedule.pulse * int(rng.choice([1, 1, 2, 3, 7, 16]))
    program = pulsejit.compile(graph, pulse, width=int(rng.choice([4, 8, 16])))
    for port, bound in zip(program.outputs, random_graph(seed, pulse)[1]):
        assert port.delay <= bound

    channels, compared = graph.inputs["x"].shape[1], 0
    for length in lengths_for(pulse, rng):
        x = changing_signal(rng, channels, length)
        with refusable(graph, length):
            expected = graph.run(x)
            assert_close(streamed(program, [x], seed), expected)
            assert_close(stepped_with_nan_filler(program, x), expected)
            compared += 1
    assert compared
    for x in signals(rng, channels, 150):
        with refusable(graph, 150):
            assert_close(streamed(program, [x], seed), graph.run(x))


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_moved_data_is_exact(seed):
    rng, graph = np.random.default_rng(seed), random_moves(seed)
    pulse = graph.transform("pulse").schedule.pulse * int(rng.choice([1, 2, 7]))
    program = pulsejit.compile(graph, pulse, width=int(rng.choice([4, 8, 16])))
    assert not may_be_refused(graph, 301)
    for length in lengths_for(pulse, rng):
        x = rng.standard_normal((*graph.inputs["x"].shape[:2], length), np.float32)
        with refusable(graph, length):
            np.testing.assert_array_equal(streamed(program, [x], seed)[0], graph.run(x)[0], strict=True)
