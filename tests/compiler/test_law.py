"""The law on random graphs, with NaN in unused memory and guard pages around the block and the weights."""

import os

import numpy as np
import pytest
from helpers.random_graphs import random_graph
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit.artifact import abi
from pulsejit.runtime import lengths, states

SEEDS = range(*map(int, os.environ.get("PULSEJIT_TEST_SEEDS", "0:144").split(":")))


def stepped_with_nan_filler(program, x):
    """The outputs of `step`, when the length is declared as late as possible and the filler is NaN."""
    stream, length, pulse = program.stream(), x.shape[2], program.pulse
    turns = max(lengths.steps_left(program.artifact, length, 0), length // pulse + 1)
    x = np.pad(x, [(0, 0), (0, 0), (0, turns * pulse - length)], constant_values=np.nan)
    steps = []
    for turn in range(turns):
        if (turn + 1) * pulse > length:
            states.clock(stream.engine.state)[abi.LENGTH] = length
        steps.append([output.copy() for output in stream.step(x[:, :, turn * pulse :][:, :, :pulse])])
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


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_equals_whole_signal(seed):
    rng = np.random.default_rng(seed)
    graph, _ = random_graph(seed)
    pulse = graph.transform("pulse").schedule.pulse * int(rng.choice([1, 1, 2, 3, 7, 16]))
    program = pulsejit.compile(graph, pulse, width=int(rng.choice([4, 8, 16])))
    for port, bound in zip(program.outputs, random_graph(seed, pulse)[1]):
        assert port.delay <= bound

    compared = 0
    for length in (1, 2, max(1, pulse - 1), pulse, 2 * pulse + 1, int(rng.integers(20, 60)), 150, 301):
        x = rng.standard_normal(graph.inputs["x"].shape[:2] + (length,), np.float32)
        if lengths.unmet(program.artifact, length):
            continue  # too short for a reflection, or too long for a table
        expected = graph.run(x)
        assert_law(streamed(program, [x], seed), expected)
        assert_law(stepped_with_nan_filler(program, x), expected)
        compared += 1
    assert compared
