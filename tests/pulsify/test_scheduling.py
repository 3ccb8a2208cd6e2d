"""Pulse shapes, delays and refusals, op by op, on the cases that streaming runtimes get wrong."""

import numpy as np
import pytest
from helpers.models import graph_of, lstm, noise
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import Carried, Graph, Scanned, Yield
from pulsejit.graph import dims

T = dims.symbol("T")
SHAPE = (1, 2, "T")


def late(g, x, frames=1):
    """The same length, `frames` late."""
    return g.conv(x, noise(2, 2, frames + 1), noise(2), pads=[(0, frames)])


def conv3(g, x, **options):
    return g.conv(x, noise(2, 2, 3), noise(2), **options)


def scanned(g, *wires, chunk=1):
    body = Graph()
    total, *frames = (body.input(f"in{i}", (1, 2, abs(chunk))) for i in range(len(wires) + 1))
    body.output("total", body.map("tanh", sum(frames, total)))
    inputs = [Carried(g.full((1, 2, abs(chunk)), 0.3)), *(Scanned(wire, 2, chunk) for wire in wires)]
    return g.scan(body, inputs, [Yield(2, chunk < 0, carry=True)])[0]


def across_channels(g, x, mix):
    frames = g.move_axis(x, 1, 0)
    _, stacked = g.loop(lambda inner, s, v: [mix(inner, s + v)] * 2, [g.full((1, T), 0)], [frames])
    return g.move_axis(stacked, 0, 1)


def ceil_pool(g, x, kind):
    return g.pool(kind, x - 5, [3], strides=2, pads=[(0, dims.mod(T + 1, 2))])


def cropped_deconv(g, x):
    x = g.pad(g.deconv(x, noise(2, 2, 4), noise(2), strides=2), 2, 0, -2)
    for dilation in (1, 3, 9):
        x = conv3(g, x, dilations=dilation, pads=[(dilation, dilation)])
    return x


def three_branches(g, x):
    a, b, c = (g.conv(x, noise(2, 2, k), noise(2), pads=[(0, k - 1)]) for k in (2, 3, 4))
    return g.where(a > 0, b, c)


def strided_broadcast(g, x):
    y = conv3(g, x, strides=2, pads=[(2, 1)])
    return y + g.broadcast(g.const(noise(1, 2, 1)), (1, 2, 1 + dims.floordiv(T, 2)))


def pre_emphasis(g, x):
    return g.concat([g.slice(x, 2, 0, 1), g.pad(x, 2, -1, 0) - 0.9 * g.pad(x, 2, 0, -1)], 2)


def smoothed(g, x):
    frames = g.move_axis(late(g, x), 2, 0)
    _, y = g.loop(lambda _, s, v: [0.9 * s + 0.1 * v] * 2, [g.index(frames, 0, 0)], [frames])
    return g.move_axis(y, 0, 2)


def merged_rows(g, x):
    rows = g.matmul(g.reshape(late(g, x), (-1, 1)), noise(1, 3))
    return g.reshape(g.map("tanh", rows + g.reshape(x, (-1, 1))), (2, T, 3))


def rows_through_a_loop(g, x):
    rows = g.reshape(g.matmul(g.reshape(late(g, x), (-1, 1)), noise(1, 3)), (-1, 3))
    cell = lambda inner, s, v: [inner.map("tanh", s + v)] * 2  # noqa: E731
    _, stacked = g.loop(cell, [g.full((2 * T,), 0.5)], [g.move_axis(rows, 1, 0)], reverse=True)
    return g.reshape(stacked, (3, 2, T))


def rows_in_chunks(g, x):
    chunks = g.reshape(g.pad(late(g, x), 2, 0, dims.mod(-T, 3)), (-1, 3))
    return g.reshape(g.softmax(chunks), (2, -1))


def whole_blocks(g, x, size):
    return g.slice(x, 2, 0, size * dims.floordiv(T, size))


def times_positions(g, factor):
    return g.cast(g.range(0, T), "float32") * factor


def mask_of_ones(g, x):
    ones = g.full((1, 2, T), 1, "int64")
    lengths = g.concat([g.reshape(g.dim_value(T), (1, 1))] * 2, 0)
    inside = (g.range(0, T) < g.reduce("sum", ones, [2])) & (g.range(0, T) < lengths)
    return g.where(inside, x, 0) + g.cast(g.cumsum(ones, 2), "float32")


# name: (what to build, a pulse, the least delay)
STREAMS = {
    "causal layer": (lambda g, x: conv3(g, g.pad(x, 2, 2, 0)), 1, 0),
    "edge pad folds into its reader": (lambda g, x: conv3(g, g.pad(x, 2, 2, 0, "edge")), 4, 0),
    "non-zero pad folds": (lambda g, x: conv3(g, g.pad(x, 2, 2, 0, value=1.5)), 4, 0),
    "concat folds": (lambda g, x: conv3(g, g.concat([noise(1, 2, 2), x], 2)), 4, 0),
    "kernel shorter than stride": (lambda g, x: g.conv(late(g, x), noise(2, 2, 2), strides=4), 4, 0),
    "edge pad wider than the pulse": (lambda g, x: g.pad(late(g, x), 2, 9, 7, "edge"), 2, 0),
    "edge pad on two axes": (lambda g, x: g.pad(g.pad(x, 2, 2, 1, "edge"), 1, 1, 1, "edge"), 4, 0),
    "reflect pad": (lambda g, x: conv3(g, g.pad(late(g, x), 2, 3, 2, "reflect")), 1, 4),
    "prefix cut from a delayed stream": (
        lambda g, x: g.concat([g.slice(y := late(g, x), 2, 0, 1), y], 2),
        4,
        0,
    ),
    "suffix cut from the end": (lambda g, x: g.concat([x, *[g.slice(x, 2, T - 1, 1)] * 3], 2), 4, 0),
    "reflection by flipped slices": (lambda g, x: g.concat([g.slice(x, 2, 2, 2, -1), x], 2), 1, 2),
    "end cut, then padded": (lambda g, x: g.pad(g.pad(x, 2, 0, -3), 2, 0, 2, value=7), 2, 3),
    "deconv behind a delay": (
        lambda g, x: g.deconv(late(g, x, 2), noise(2, 2, 5), strides=3, pads=[(1, 0)]),
        2,
        7,
    ),
    "bias counted once": (lambda g, x: g.deconv(x, noise(2, 2, 2), np.ones(2)), 1, 0),
    "bias counted once, wide": (lambda g, x: g.deconv(x, noise(2, 2, 32), np.ones(2), strides=16), 2, 0),
    **{
        f"overlap kept at pad {n}": (
            lambda g, x, n=n: g.deconv(x, noise(2, 2, 4), strides=2, pads=[(n, n)]),
            1,
            n,
        )
        for n in (0, 1, 2)
    },
    "dilated deconv overlap-adds": (
        lambda g, x: g.deconv(late(g, x), noise(2, 2, 3), strides=2, dilations=3),
        1,
        2,
    ),
    "no frames lost at seams": (cropped_deconv, 1, 13),
    "broadcast keeps the delay": (lambda g, x: g.broadcast(g.slice(late(g, x, 3), 1, 0, 1), (1, 5, 1)), 2, 3),
    "broadcast of a strided length": (strided_broadcast, 4, 0),
    "unequal branches": (three_branches, 2, 3),
    "centred residual": (lambda g, x: x + conv3(g, x, pads=[(1, 1)]), 1, 1),
    "table by frame index": (lambda g, x: late(g, x) + g.slice(g.const(noise(100)), 0, 0, T), 4, 1),
    "range of slope one half": (lambda g, x: g.cast(g.range(0, dims.floordiv(T, 2)), "float32"), 4, 0),
    "padded average": (lambda g, x: g.pool("mean", late(g, x), [3], pads=[(1, 1)]), 2, 2),
    "ceil-mode max": (lambda g, x: ceil_pool(g, x, "max"), 2, 1),
    "ceil-mode average": (lambda g, x: ceil_pool(g, x, "mean"), 2, 1),
    "look-ahead window fills both ends": (lambda g, x: g.window(g.pad(x, 2, 1, 2, value=9), 2, 4), 3, 2),
    "window without the current frame": (lambda g, x: g.window(g.pad(x, 2, 5, -3), 2, 3), 3, 0),
    "chunked scan behind a delay": (lambda g, x: scanned(g, late(g, x, 3), chunk=2), 4, 4),
    "scan inputs are synced": (lambda g, x: scanned(g, x, late(g, x, 2)), 3, 2),
    "recurrence at one frame a step": (lambda g, x: lstm(g, x, 3), 1, 0),
    "scan across another axis": (
        lambda g, x: across_channels(g, late(g, x), lambda b, v: b.map("tanh", v)),
        2,
        1,
    ),
    "prefix of later frames": (lambda g, x: g.concat([g.slice(y := late(g, x), 2, 2, 2), y], 2), 2, 4),
    "pre-emphasis keeps the first frame": (pre_emphasis, 3, 0),
    "first frame as an offset": (lambda g, x: x - g.slice(late(g, x, 3), 2, 0, 1), 2, 2),
    "first frame as an initial state": (smoothed, 2, 1),
    "rows merged outside time, and split again": (merged_rows, 2, 1),
    "rows merged outside time, in a loop": (rows_through_a_loop, 2, 1),
    "rows merged outside time, in chunks": (rows_in_chunks, 3, 3),
    "whole blocks only": (lambda g, x: g.pad(whole_blocks(g, x, 7), 2, 0, 2), 1, 6),
    "whole blocks at a pulse of half a block": (lambda g, x: whole_blocks(g, x, 4), 2, 2),
    "whole blocks at a pulse of one block": (lambda g, x: whole_blocks(g, x, 3), 3, 0),
    "roundings that cancel": (
        lambda g, x: g.pad(x, 2, dims.floordiv(T, 2) + dims.ceildiv(T, 2) - T + 1, 0),
        2,
        0,
    ),
    "steps fall where float32 puts them": (lambda g, x: x + g.map("floor", times_positions(g, 0.7)), 2, 0),
    "so do comparisons": (lambda g, x: g.where(times_positions(g, 0.7) >= 7, x, 0), 2, 0),
    "frames placed at the start": (lambda g, x: x + g.pad(g.slice(x, 2, 0, 1), 2, 0, T - 1), 2, 0),
    "frames placed at the end": (lambda g, x: x + g.pad(g.const(noise(1, 2, 1)), 2, T - 1, 0), 2, 1),
    "lengths and positions from a mask": (mask_of_ones, 2, 0),
    "length mask that is always true": (lambda g, x: g.where(g.range(0, T) < g.dim_value(T), x, 0), 2, 0),
}


@pytest.mark.parametrize("name", STREAMS)
def test_streams_with_the_least_delay(name):
    build, pulse, delay = STREAMS[name]
    graph = graph_of(SHAPE, build)
    program = pulsejit.compile(graph, pulse)
    assert program.outputs[0].delay == delay
    for length in (5, 12, 13, 43):
        assert_law(streamed(program, [noise(1, 2, length)]), graph.run(noise(1, 2, length)))


REFUSED = {
    "backward in time": lambda g, x: scanned(g, x, chunk=-1),
    "known only at the end": lambda g, x: g.softmax(x, 2),
    "over all of time": lambda g, x: g.normalize(conv3(g, x, pads=[(2, 0)]), [2]),
    "total length of time": lambda g, x: x / g.cast(g.dim_value(T), "float32"),
    "fixed place in time": lambda g, x: g.concat([g.slice(x, 2, T - 2, 2), x], 2),
    "time is outermost": lambda g, x: g.merge_axes(x, 1),
    "end to end in time": lambda g, x: g.concat([x, late(g, x)], 2),
    "modulo the stride": lambda g, x: conv3(g, x, strides=2, pads=[(dims.mod(T, 2), 1)]),
    "end of time before its start": lambda g, x: g.pad(x, 2, 1, 0, "wrap"),
    "needs the total length": lambda g, x: g.flip(x, 2),
    "mixes frames of time": lambda g, x: across_channels(g, x, lambda inner, v: inner.pad(v, 1, 1, -1)),
    "where it stops depends on the total length": lambda g, x: g.slice(x, 2, 0, dims.floordiv(T, 2)),
    "each of its frames is a sum": lambda g, x: g.einsum("bct,bcs->bt", x, x),
    "does not grow with it": lambda g, x: g.slice(x, 2, 0, dims.mod(T, 4)),
    "cannot show that its length": lambda g, x: g.range(0, T + T * dims.mod(T, 2)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_node_and_the_reason(reason):
    def build(g, x):
        with g.named("culprit"):
            return REFUSED[reason](g, x)

    with pytest.raises(pulsejit.StreamError, match=f"cannot stream node 'culprit.*{reason}"):
        pulsejit.compile(graph_of(SHAPE, build))


def test_an_accumulated_phase_keeps_its_precision():
    graph = graph_of(("T",), lambda g, x: g.map("sin", g.cumsum(x, 0) * 2))
    x = np.full(1 << 20, 0.7, "f")
    assert_law(streamed(pulsejit.compile(graph, 64), [x]), [np.sin(2 * np.cumsum(x, dtype=float))])


def test_unequal_rates_cannot_meet():
    with pytest.raises(pulsejit.Error, match="do not match"):
        graph_of(SHAPE, lambda g, x: x + conv3(g, x, strides=2))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.slice(late(g, x), 2, T - 2, 2),
        lambda g, x: g.slice(x, 2, 1, 2),
        lambda g, x: g.map("tanh", g.reduce("mean", late(g, x), [2])),
        lambda g, x: g.einsum("bct,bdt->cd", x, late(g, x)),
        lambda g, x: g.einsum("bct,bds->cd", x, late(g, x)),
        lambda g, x: g.loop(
            lambda _, s, v: [s / 2 + v], [g.full((1, 2), 1)], [g.move_axis(late(g, x), 2, 0)]
        )[0],
    ],
)
@pytest.mark.parametrize("pulse", [1, 4])
def test_final_outputs_arrive_at_the_flush(build, pulse):
    graph = graph_of(SHAPE, build)
    program = pulsejit.compile(graph, pulse)
    assert program.outputs[0].axis is None
    assert program.stream().push(noise(1, 2, 9)) == (None,)
    assert not program.stream().step(noise(1, 2, pulse))[0].any()
    for length in (3, 8, 21):
        assert_law(streamed(program, [noise(1, 2, length)]), graph.run(noise(1, 2, length)))


def test_an_illegal_pulse_names_the_node_and_a_legal_one():
    def build(g, x):
        with g.named("frames"):
            return g.rfft(g.window(x, 2, 8, 4))

    with pytest.raises(pulsejit.Error, match=r"pulse=6.*'frames.*multiple of 4; try pulse=8"):
        pulsejit.compile(graph_of(SHAPE, build), 6)
    assert pulsejit.compile(graph_of(SHAPE, build)).pulse == 4


def test_an_exhausted_table_raises_and_keeps_the_stream():
    for read in (lambda g, t: g.slice(t, 0, 0, T), lambda g, t: g.gather(t, g.range(0, T) * 2 // 2, 0)):
        graph = graph_of(("T",), lambda g, x, read=read: x + read(g, g.const(noise(10))))
        stream = pulsejit.compile(graph, 4).stream()
        (head,) = stream.push(noise(10)[:9])
        with pytest.raises(pulsejit.Error, match=r"10 frames at most.*table of 10"):
            stream.push(noise(2))
        assert_law([np.r_[head, stream.push(noise(10)[9:])[0], stream.flush()[0]]], [2 * noise(10)])


def test_a_table_that_lasts_for_minutes_is_exhausted_too():
    hop, rows = 4096, 5000

    def build(g, x):
        frames = dims.ceildiv(T, hop)
        return g.slice(x, 0, 0, frames, hop) + g.slice(g.const(noise(rows)), 0, 0, frames)

    stream, block = pulsejit.compile(graph_of(("T",), build), 50 * hop).stream(), np.zeros(50 * hop, "f")
    assert_law([np.concatenate([stream.push(block)[0] for _ in range(rows // 50)])], [noise(rows)])
    with pytest.raises(pulsejit.Error, match="table of 5000"):
        stream.push(block)


def test_a_length_with_no_whole_signal_output_is_refused_at_the_flush():
    stream = pulsejit.compile(graph_of(("T",), lambda g, x: g.reshape(x, (-1, 4)))).stream()
    stream.push(noise(6))
    with pytest.raises(pulsejit.Error, match="cannot end a signal of 6 frames"):
        stream.flush()
    assert stream.push(noise(2))[0].shape == (1, 4)


def test_frames_that_a_short_slice_lacks_are_not_taken_from_its_source():
    graph = graph_of(("T",), lambda g, x: x + g.slice(g.pad(x, 0, -1, -2), 0, 0, 1))
    stream = pulsejit.compile(graph).stream()
    stream.push(noise(3))
    with pytest.raises(pulsejit.Error, match="cannot end a signal of 3 frames"):
        stream.flush()


def test_a_signal_too_short_is_empty_only_if_the_whole_output_is():
    def flushed(build):
        stream = pulsejit.compile(graph_of(SHAPE, build)).stream()
        stream.push(noise(1, 2, 1))
        return stream.flush()[0]

    assert flushed(lambda g, x: conv3(g, conv3(g, x), pads=[(1, 1)])).size == 0
    assert flushed(lambda g, x: g.slice(x, 2, 4, T - 4)).size == 0
    with pytest.raises(pulsejit.Error, match="cannot end a signal of 1"):
        flushed(lambda g, x: g.pad(g.slice(x, 2, 4, T - 4), 2, 0, 2))


@pytest.mark.parametrize("remembers", [conv3, lambda g, x: g.cumsum(x, 2)])
def test_silence_cannot_settle_a_state_that_depends_on_a_knob(remembers):
    graph = graph_of(SHAPE, lambda g, x: remembers(g, x + g.input("bias", (2, 1))))
    with pytest.raises(pulsejit.UsageError, match="'bias', on which the model's state depends"):
        pulsejit.compile(graph, settle=8)


def test_a_knob_behind_all_state_stays_free_when_settled():
    graph = graph_of(SHAPE, lambda g, x: lstm(g, conv3(g, x, pads=[(1, 1)]), 2) / g.input("level", (2, 1)))
    x, level = noise(1, 2, 20), noise(2, 1)
    expected = graph.run(np.pad(x, [(0, 0), (0, 0), (9, 0)]), level)[0][..., 9:]
    assert_law(streamed(pulsejit.compile(graph, 4, settle=9), [x, level]), [expected])


def test_absurd_padding_is_refused():
    with pytest.raises(pulsejit.Error, match="past the limit"):
        graph_of(SHAPE, lambda g, x: g.pad(x, 2, 1 << 62, 1 << 62, "reflect"))


def pulsed_shapes(shape, build, pulse):
    pulsed = graph_of(shape, build).transform("pulse", pulse=pulse)
    return (
        pulsed.inputs["x"].shape,
        pulsed.outputs["y"].shape,
        getattr(pulsed.schedule.outputs[0], "length", None),
    )


def test_pulse_shapes():
    assert pulsed_shapes((1, "T", 3), lambda g, x: x, 4) == ((1, 4, 3), (1, 4, 3), T)
    assert pulsed_shapes(("T + 3",), lambda g, x: x, 4) == ((4,), (4,), T + 3)
    assert pulsed_shapes(("2*T", 4), lambda g, x: g.reshape(x, (T, 2, 4)), 1) == ((2, 4), (1, 2, 4), T)
    assert pulsed_shapes(("T", 2, 4), lambda g, x: g.reshape(x, (2 * T, 4)), 1) == ((1, 2, 4), (2, 4), 2 * T)
    for extent in (1 + dims.floordiv(T, 2), dims.minimum(2, T + 2)):
        assert pulsed_shapes(SHAPE, lambda g, x, n=extent: g.full((1, n, 4), 1), 4)[1] == (1, 2, 4)


def test_deconv_meets_a_range():
    def build(g, x):
        return g.deconv(x, noise(2, 2, 8), strides=4) + g.cast(g.range(0, 4 * T + 4), "float32")

    assert pulsed_shapes(SHAPE, build, 2)[1:] == ((1, 2, 8), 4 * T + 4)
    graph = graph_of(SHAPE, build)
    assert_law(streamed(pulsejit.compile(graph, 2), [noise(1, 2, 7)]), graph.run(noise(1, 2, 7)))


def test_a_model_needs_one_time_symbol():
    with pytest.raises(pulsejit.Error, match=r"cannot stream.*no input has the time symbol"):
        pulsejit.compile(graph_of((1, 2, 3), lambda g, x: x), 4)
    graph = graph_of(("B", "T"), lambda g, x: x)
    with pytest.raises(pulsejit.Error, match=r'unbound symbols B.*dims={"B": 1}'):
        pulsejit.compile(graph, symbol="T", infer=False)
    assert pulsejit.compile(graph, symbol="T").assumed == {"dims": {"B": 1}}
    assert pulsejit.compile(graph, 3, dims={"B": 2}).inputs[0].shape == (2, 3)


def test_recurrence_over_frequency_starts_afresh_each_frame():
    def build(g, x):
        cell = lambda inner, s, v: [inner.map("tanh", s + v)] * 2  # noqa: E731
        return g.loop(cell, [g.full((T, 2), 0)], [g.move_axis(x, 1, 0)])[1]

    stream = pulsejit.compile(graph_of(("T", 9, 2), build), 1).stream()
    first, second = (stream.step(noise(1, 9, 2))[0].copy() for _ in range(2))
    assert first.any()
    np.testing.assert_array_equal(first, second)
