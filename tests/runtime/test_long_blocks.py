"""A long block goes through a second program with a longer pulse, and nobody can tell but by the clock."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers.support import assert_close

import pulsejit
from pulsejit.program import Program
from pulsejit.runtime import long_blocks
from pulsejit.runtime.executable import Executable

RNG = np.random.default_rng(0)


def weights(*shape):
    return (RNG.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def codec(settle=None):
    """A reflected start, look-ahead, a stride, a recurrence, a knob and a deconvolution."""
    graph = pulsejit.Graph()
    x, gain = graph.input("x", (1, 1, "T")), graph.input("gain", (1, 1, 1), initial=1)
    x = graph.conv(graph.pad(x, 2, 5, 3, "reflect"), weights(24, 1, 8), strides=2)
    x = graph.map("tanh", gain * graph.conv(x, weights(24, 24, 3), dilations=20, pads=[(40, 0)]))

    def smooth(inner, last, frame):
        return [0.9 * last + 0.1 * frame] * 2

    x = graph.loop(smooth, [graph.const(np.zeros((1, 24)))], [graph.move_axis(x, 2, 0)])[1]
    graph.output("y", graph.deconv(graph.move_axis(x, 0, 2), weights(24, 1, 4), strides=2))
    graph.settle = settle
    return graph


def eager(graph):
    """A program for which a modest block counts as long."""
    artifact = pulsejit.compile(graph).artifact
    assert artifact.long_block_steps
    return Program(dataclasses.replace(artifact, long_block_steps=100))


@pytest.mark.parametrize("settle", [None, 100])
def test_long_and_short_blocks_in_any_order_give_the_whole_signal(settle, monkeypatch):
    graph, moves, move = codec(settle), [], long_blocks._move
    program, signal = eager(graph), weights(1, 1, 12_001) * 100
    assert program.for_long_blocks.pulse > 100
    monkeypatch.setattr(long_blocks, "_move", lambda *engines: (moves.append(1), move(*engines)))
    stream = program.stream()
    stream.knobs["gain"][...] = 0.5
    parts = [stream.push(block)[0] for block in np.split(signal, [4001, 4008, 4100, 9000], axis=2)]
    assert len(moves) == 6
    if not settle:
        expected = graph.run(signal, np.full((1, 1, 1), 0.5, np.float32))[0]
        assert_close(np.concatenate([*parts, stream.flush()[0]], 2), expected)
    stream.reset()
    short = [stream.push(block)[0] for block in np.array_split(signal, 100, axis=2)]
    assert len(moves) == 6
    assert_close(np.concatenate(parts, 2), np.concatenate(short, 2))


def test_a_stream_that_took_a_long_block_can_be_moved():
    program, signal = eager(codec()), weights(1, 1, 5000) * 70
    stream = program.stream()
    stream.push(signal)
    twin = pickle.loads(pickle.dumps(stream))
    assert np.array_equal(twin.push(signal[..., :50])[0], stream.push(signal[..., :50])[0])


def test_programs_that_remember_different_things_are_not_interchangeable():
    short = pulsejit.compile(codec())
    other = pulsejit.compile(codec(), short.artifact.long_pulse)
    assert not long_blocks.are_interchangeable(short, Executable(other.artifact))


def test_a_bad_index_in_a_long_block_stops_the_stream():
    graph = pulsejit.Graph()
    x = graph.input("x", (1, 1, "T"))
    graph.output(
        "y", graph.gather(graph.const(np.arange(8.0)), graph.cast(graph.map("abs", x), "int64"), 0) * 2
    )
    program, signal = eager(graph), np.ones((1, 1, 4000), np.float32)
    assert program.for_long_blocks
    signal[..., 2000] = 9
    stream = program.stream()
    with pytest.raises(pulsejit.Error, match="outside"):
        stream.push(signal)
    assert stream.fault


def test_a_quantised_model_keeps_to_its_own_pulse():
    graph = pulsejit.Graph()
    x = graph.conv(graph.input("x", (1, 1, "T")), weights(24, 1, 8), pads=[(7, 0)])
    graph.output("y", graph.map("round", 100 * x))
    artifact = pulsejit.compile(graph).artifact
    assert artifact.long_pulse and not artifact.long_block_steps
