"""Both ends of time: reads from the end, lengths that are uneven while short, no frames, and a silent start."""

import numpy as np
import pytest
from helpers.models import graph_of, lstm, noise
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import cli
from pulsejit.compiler.pipeline import streamable
from pulsejit.graph import dims
from pulsejit.pulsify import start_delays

T = dims.symbol("T")
SHAPE = (1, 2, "T")


def conv(g, x, size=3, **options):
    return g.conv(x, noise(2, 2, size), noise(2), **options)


def late(g, x):
    return conv(g, x, pads=[(0, 2)])


def last(g, x, count):
    return g.slice(x, 2, x.shape[2] - count, count)


def in_reverse(layer):
    return lambda g, x: g.flip(layer(g, g.flip(x, 2)), 2)


def backward_sum(g, x):
    _, sums = g.loop(lambda _, s, v: [s + v] * 2, [g.full((1, 2), 0)], [g.move_axis(x, 2, 0)], reverse=True)
    return g.move_axis(sums, 0, 2)


def whole_blocks_then_the_rest(g, x):
    whole = 4 * dims.floordiv(T, 4)
    blocks = g.softmax(g.split_axis(g.slice(x, 2, 0, whole), 2, -1, 4))
    return g.concat([g.merge_axes(blocks, 2), g.slice(x, 2, whole, T - whole)], 2)


# name: (what to build, a pulse, the least delay)
STREAMS = {
    "a causal layer in reverse": (
        in_reverse(lambda g, x: g.map("tanh", conv(g, x, pads=[(2, 0)])) + x),
        2,
        2,
    ),
    "an upsampling in reverse": (in_reverse(lambda g, x: g.deconv(x, noise(2, 2, 4), strides=2)), 1, 0),
    "a prefix in reverse": (in_reverse(lambda g, x: g.concat([noise(1, 2, 2), g.pad(x, 2, -1, 0)], 2)), 2, 1),
    "a backward loop in reverse": (in_reverse(backward_sum), 3, 0),
    "the last frames, mirrored": (lambda g, x: g.concat([x, g.slice(g.flip(x, 2), 2, 0, 3)], 2), 2, 0),
    "the last frames of a later signal": (lambda g, x: g.concat([x, last(g, late(g, x), 2)], 2), 1, 1),
    "a fade at the end": (lambda g, x: g.concat([g.pad(x, 2, 0, -3), last(g, x, 3) * noise(3)], 2), 2, 3),
    "the last frame, added in place": (lambda g, x: x + g.pad(last(g, late(g, x), 1), 2, T - 1, 0), 2, 2),
    "the mean as one more frame": (lambda g, x: conv(g, g.concat([x, g.reduce("mean", x, [2])], 2)), 4, 2),
    "a wrap at the end only": (lambda g, x: g.pad(x, 2, 0, 3, "wrap"), 1, 0),
    "whole blocks, then the rest": (whole_blocks_then_the_rest, 4, 0),
    "a table read backward": (lambda g, x: x + g.slice(g.const(noise(50)), 0, 49, T, -1), 2, 0),
    "a table that repeats": (lambda g, x: x + g.pad(g.const(noise(3)), 0, 0, T - 3, "wrap"), 2, 0),
    "a table that is mirrored": (lambda g, x: x + g.pad(g.const(noise(3)), 0, 0, T - 3, "reflect"), 2, 0),
}


@pytest.mark.parametrize("name", STREAMS)
def test_streams_with_the_least_delay(name):
    build, pulse, delay = STREAMS[name]
    graph = graph_of(SHAPE, build)
    program = pulsejit.compile(graph, pulse)
    for length in (3, 4, 12, 13, 43):
        assert_law(streamed(program, [noise(1, 2, length)]), graph.run(noise(1, 2, length)))
    assert program.outputs[0].delay == delay


def test_a_length_of_at_least_one_frame_is_exact_on_short_signals():
    def build(g, x):
        count = dims.maximum(dims.floordiv(T, 8), 1)
        padded = g.pad(x, 2, 0, dims.maximum(8 - T, 0))
        return g.pool("mean", padded, [8], strides=8) + g.cast(g.range(1, count), "f")

    graph = graph_of(SHAPE, build)
    program = pulsejit.compile(graph)
    assert program.outputs[0].delay == 0
    for length in (1, 7, 8, 17):
        assert_law(streamed(program, [noise(1, 2, length)]), graph.run(noise(1, 2, length)))


def test_a_slice_that_a_short_signal_cannot_fill_raises():
    graph = graph_of(SHAPE, lambda g, x: g.slice(x, 2, 0, 4 * dims.maximum(dims.floordiv(T, 4), 1)))
    program = pulsejit.compile(graph)
    assert_law(streamed(program, [noise(1, 2, 9)]), [noise(1, 2, 9)[..., :8]])
    for run in (graph.run, lambda x: streamed(program, [x])):
        with pytest.raises(pulsejit.Error):
            run(noise(1, 2, 3))


def test_a_requirement_that_comes_and_goes_is_no_longest_length():
    graph = graph_of(SHAPE, lambda g, x: -x)
    graph.require(-dims.mod(T, 3), "it needs whole blocks")
    program = pulsejit.compile(graph)
    assert program.longest is None
    assert_law(streamed(program, [noise(1, 2, 9)]), [-noise(1, 2, 9)])
    with pytest.raises(pulsejit.Error, match="whole blocks"):
        streamed(program, [noise(1, 2, 10)])


@pytest.mark.parametrize(
    ("build", "settle", "frames"),
    [
        (lambda g, x: g.pad(x, 2, 2, 1, value=3), None, 3),
        (lambda g, x: g.pad(x, 2, 2, 1, "edge"), None, 0),
        (lambda g, x: g.pad(x, 2, 2, 1, "edge"), 2, 3),
        (lambda g, x: g.pad(x, 2, 3, 3, "reflect"), 2, 0),
        (lambda g, x: g.pad(x, 2, 3, 3, "reflect"), 4, 6),
        (lambda g, x: g.concat([g.slice(x, 2, 0, 1) * 2, x], 2), None, 0),
        (lambda g, x: g.index(x, 2, -1), None, None),
    ],
)
def test_a_signal_of_no_frames_flushes_as_it_runs(build, settle, frames):
    graph, nothing = graph_of(SHAPE, build), noise(1, 2, 0)
    graph.settle = settle
    for run in (graph.run, lambda x: streamed(pulsejit.compile(graph, 2), [x])):
        if frames is None:
            with pytest.raises(pulsejit.Error):
                run(nothing)
        else:
            assert run(nothing)[0].shape == (1, 2, frames)
            assert_law(run(nothing), graph.run(nothing))


def codec(g, x):
    """Causal but for its reflections, with each stride padded to a whole frame and the output cut to length."""
    for stride in (1, 2, 3):
        extra = dims.mod(-x.shape[2], stride)
        x = g.map("tanh", conv(g, g.pad(x, 2, stride + 2, extra, "reflect"), 2 * stride + 2, strides=stride))
    x = conv(g, g.pad(lstm(g, x, 2), 2, 4, 0, "reflect"), 5)
    return g.slice(g.deconv(x, noise(2, 2, 12), strides=6, pads=[(0, 6)]), 2, 0, T)


@pytest.mark.parametrize(
    ("build", "pulse", "only_for_the_start"),
    [
        (codec, 6, 30),
        (lambda g, x: x - g.reduce("mean", g.slice(conv(g, x, pads=[(2, 0)]), 2, 0, 5), [2]), 2, 4),
        (lambda g, x: conv(g, g.map("cos", g.pad(x, 2, 6, 0)), 7), 2, 6),
    ],
    ids=["reflections", "first frames", "padding before a map"],
)
def test_silence_takes_away_a_delay_that_only_the_start_needs(build, pulse, only_for_the_start):
    graph = graph_of(SHAPE, build)
    cold, least, settle = start_delays(streamable(graph), pulse)
    assert (cold, least) == ([only_for_the_start], [0])
    program = pulsejit.compile(graph, pulse, settle=settle)
    assert program.outputs[0].delay == 0
    for length in (1, 12, 41):
        x = noise(1, 2, length)
        expected = graph.run(np.pad(x, [(0, 0), (0, 0), (settle, 0)]))[0][..., settle:]
        assert_law(streamed(program, [x]), [expected])


def test_inspect_says_what_silence_gains(tmp_path, capsys):
    graph_of(SHAPE, lambda g, x: conv(g, g.pad(x, 2, 4, 0, "reflect"), 5)).save(tmp_path / "model")
    command = ["inspect", str(tmp_path / "model"), "--pulse", "2"]
    cli.main(command)
    assert "4 frames only for the start, which --settle 6 takes away" in capsys.readouterr().out
    cli.main([*command, "--settle", "6"])
    assert "--settle has taken away 4 frames that only the start needs" in capsys.readouterr().out
