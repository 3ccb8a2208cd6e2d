"""Streams: pushing, stepping, bad input, settling, adapting and moving."""

import copy
import ctypes
import gc
import pickle
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from helpers.models import graph_of, network, noise, stepped
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import Graph
from pulsejit.artifact import abi
from pulsejit.runtime import states

X = noise(1, 3, 64)


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(network(), 4, rate=16000)


def test_ports(program):
    (source,), (sink,) = program.inputs, program.outputs
    assert (source.name, source.shape, source.dtype, source.axis, source.delay) == ("x", (1, 3, 4), "f", 2, 0)
    assert (sink.name, sink.shape, sink.delay, sink.rate, sink.delay_ms) == ("y", (1, 2, 4), 1, 16000, 1 / 16)


def test_frames_come_as_early_as_they_can(program):
    stream, pushed, received = program.stream(), 0, 0
    for count in (0, 3, 1, 4, 0, 13, 2):
        (frames,) = stream.push({"x": X[..., pushed : pushed + count]})
        pushed, received = pushed + count, received + frames.shape[2]
        assert received == max(0, pushed // 4 * 4 - 1)
    assert stream.flush()[0].shape[2] == pushed - received


def test_an_empty_signal(program):
    assert program.stream().flush()[0].shape == (1, 2, 0)


def test_a_model_with_over_a_thousand_outputs_flushes():
    graph = Graph()
    x = graph.input("x", ["T"])
    for index in range(1100):
        graph.output(f"y{index}", x)
    signal = noise(6)
    assert_law(streamed(pulsejit.compile(graph, 4), [signal]), [signal] * 1100)


def test_step_is_late_by_the_delay_and_returns_its_own_buffers(program):
    stream = program.stream()
    outputs = stepped(stream, X)
    assert not outputs[..., :1].any()
    assert_law([outputs[..., 1:]], [network().run(X)[0][..., :-1]])
    stream.reset()
    stream.inputs[0][...] = X[..., :4]
    assert stream.step() is stream.outputs
    np.testing.assert_array_equal(stream.outputs[0], outputs[..., :4])


def test_any_strides_byte_order_and_float_type(program):
    expected = streamed(program, [X])
    frozen = X.copy()
    frozen.flags.writeable = False
    for form in (
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype(float),
        np.repeat(X, 2, 2)[..., ::2],
        frozen,
    ):
        stream = program.stream()
        np.testing.assert_array_equal(np.concatenate([*stream.push(form), *stream.flush()], 2), expected[0])
        np.testing.assert_array_equal(stepped(program.stream(), form), stepped(program.stream(), X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([noise(1, 4, 4)], r"'x' takes shape \(1, 3, .\), not \(1, 4, 4\)"),
        ([noise(3, 4)], "takes shape"),
        ([noise(1, 1, 4)], "takes shape"),
        ([1.0], "takes shape"),
        ([X[..., :4].astype(complex)], "takes float32"),
        ([X[..., :4].astype(np.int16)], "scale PCM"),
        ([np.full((1, 3, 4), "a")], "takes float32"),
        ([[[1], [2, 3]]], "not an array"),
        ([X, X], "takes 1 input"),
        ([{"z": X}], "the inputs are 'x'"),
    ],
)
def test_bad_input_leaves_the_stream_usable(program, arguments, message):
    stream = program.stream()
    head = stream.push(X[..., :8])
    for call in (stream.push, stream.step):
        with pytest.raises(pulsejit.Error, match=message):
            call(*arguments)
    assert_law([np.concatenate([*head, *stream.push(X[..., 8:]), *stream.flush()], 2)], network().run(X))


@pytest.mark.parametrize(
    "options",
    [
        *({"pulse": pulse} for pulse in (0, -1, 2.5, True, "4", 1 << 40)),
        *({"lanes": lanes} for lanes in (0, 1 << 20)),
        {"rate": 0},
        {"settle": -1},
        {"symbol": "S"},
        {"dims": {"B": 1}},
        {"dims": [1]},
        {"shapes": {"z": (1,)}},
        {"shapes": {"x": (1, 4, "T")}},
        {"outputs": ["nowhere"]},
        {"outputs": "y"},
        {"constants": {"z": 1}},
        {"state": {"x": "z"}},
        {"axes": {"x": 2}},
        {"width": 5},
        {"cpu": "abacus"},
        {"puls": 4},
    ],
)
def test_bad_options(options):
    with pytest.raises(pulsejit.Error):
        pulsejit.compile(network(), **options)


def test_calls_out_of_order(program):
    stream = program.stream()
    stream.push(X[..., :2])
    with pytest.raises(pulsejit.Error, match="part of a pulse"):
        stream.step(X[..., :4])
    stream.flush()
    for call in (lambda: stream.push(X), stream.step, stream.flush):
        with pytest.raises(pulsejit.Error, match="flushed; call reset"):
            call()


def test_nothing_survives_a_reset(program):
    stream = program.stream()
    streamed(program, [np.full_like(X, np.nan)], stream=stream)
    stream.reset()
    np.testing.assert_array_equal(streamed(program, [X], stream=stream)[0], streamed(program, [X])[0])


def test_a_nan_spoils_only_what_depends_on_it():
    def build(g, x):
        y = g.map("max", g.conv(x, noise(9, 3, 3), dilations=4, pads=[(8, 0)]), 0)
        return g.deconv(y, noise(9, 2, 3), strides=2)

    x = X.copy()
    x[0, 1, 20] = np.nan
    spoiled = {2 * (20 + 4 * tap) + phase for tap in range(3) for phase in range(3)}
    (y,) = streamed(pulsejit.compile(graph_of((1, 3, "T"), build), 8), [x])
    assert set(np.flatnonzero(np.isnan(y[0, 0]))) == spoiled


def test_streams_are_independent_and_run_on_threads(program):
    signals = [noise(1, 3, 2000, seed=seed) for seed in range(3)]
    results = {}
    threads = [
        threading.Thread(target=lambda i=i: results.update({i: stepped(program.stream(), signals[i])}))
        for i in range(3)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for index, signal in enumerate(signals):
        np.testing.assert_array_equal(results[index], stepped(program.stream(), signal))


def test_a_second_thread_on_one_stream_gets_an_error(program):
    stream, errors = program.stream(), []

    def intrude():
        for call in (stream.step, stream.reset, stream.flush, stream.snapshot, lambda: stream.push(X)):
            with pytest.raises(pulsejit.Error, match="another thread") as caught:
                call()
            errors.append(caught)

    class Slow:
        def __array__(self, *_, **__):
            thread = threading.Thread(target=intrude)
            thread.start()
            thread.join()
            return X[..., :4]

    np.testing.assert_array_equal(stream.step(Slow())[0], program.stream().step(X[..., :4])[0])
    assert len(errors) == 5


def test_buffers_outlive_their_stream():
    (output,) = pulsejit.compile(network(), 4).stream().step(X[..., :4])
    expected = output.copy()
    gc.collect()
    [np.ones(n) for n in range(1, 20000, 50)]
    np.testing.assert_array_equal(output, expected)


def test_a_finalizer_in_a_cycle_may_flush_and_the_code_is_freed_after():
    script = """
import gc, weakref, numpy, pulsejit

def tails(graph):
    stream = pulsejit.compile(graph, 8).stream()
    stream.push(numpy.ones(3))
    try:
        yield weakref.ref(stream.program.native.weights)
    finally:
        flushed.extend(stream.flush())

graph, flushed = pulsejit.Graph(), []
graph.output("y", graph.input("x", ["T"]) * 2)
cycle = [tails(graph)]
cycle.append(cycle)
owner = next(cycle[0])
del cycle
gc.collect()
assert flushed[0].tolist() == [2, 2, 2] and owner() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ten_minutes_stream_in_constant_memory():
    graph = graph_of((1, 1, "T"), lambda g, x: g.conv(x, noise(1, 1, 5), dilations=300, pads=[(600, 600)]))
    stream, block = pulsejit.compile(graph, 480).stream(), noise(1, 1, 4801)
    stepper, pulse = stream.program.stream(), noise(1, 1, 480)
    tracemalloc.start()
    sizes = []
    for _ in range(10):
        for _ in range(600):
            stream.push(block)
            stepper.step(pulse)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 8192


def test_denormals_are_flushed_and_the_callers_mode_is_restored():
    stream = pulsejit.compile(graph_of(("T",), lambda g, x: x * 1e-20), 8).stream()
    outputs = []
    thread = threading.Thread(target=lambda: outputs.append(stream.step(np.full(8, 1e-20, "f"))[0].copy()))
    thread.start()
    thread.join()
    assert (
        not outputs[0].view(np.int32).any()
        and not stream.step(np.full(8, 1e-20, "f"))[0].view(np.int32).any()
    )
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_native_calls_release_the_gil(program):
    assert not program.native.step._flags_ & ctypes._FUNCFLAG_PYTHONAPI


def test_positions_stay_right_past_two_to_the_32():
    def build(g, x):
        wave = g.map("sin", g.cast(g.range(0, x.shape[0]), "float32") * 0.25)
        return g.pad(x + wave, 0, 9, -9)

    stream, start = pulsejit.compile(graph_of(("T",), build), 3).stream(), 3 * 2**32
    states.clock(stream.engine.state)[abi.STEPS_RUN] = start // 3
    y = np.r_[stream.push(np.zeros(31))[0], stream.flush()[0]]
    assert_law([y[9:]], [np.sin((start + np.arange(22)) * 0.25)])


def test_a_knob_changes_between_steps():
    g = Graph()
    x, gain = g.input("x", ("T",)), g.input("gain", ())
    g.output("y", x * g.map("abs", gain))
    program = pulsejit.compile(g, 2)
    stream = program.stream()
    assert program.inputs[1].axis is None
    assert [stream.step([1, 2], gain)[0].tolist() for gain in (1.0, -3.0)] == [[1, 2], [3, 6]]
    assert stream.push([1, 1, 1, 1], 2.0)[0].tolist() == [2, 2, 2, 2]
    assert pulsejit.compile(g, 2, constants={"gain": 5}).stream().step([1, 2])[0].tolist() == [5, 10]


def test_inputs_may_be_each_others_ports_or_run_ahead():
    g = Graph()
    g.output("y", g.input("a", ("T",)) - 2 * g.input("b", ("T",)))
    stream = pulsejit.compile(g, 2).stream()
    stream.step([1, 1], [10, 10])
    assert stream.step(*stream.inputs[::-1])[0].tolist() == [8, 8]
    assert stream.push([5, 5, 5], [1])[0].size == 0
    with pytest.raises(pulsejit.Error, match="not one signal"):
        stream.flush()
    assert np.r_[stream.push([], [1, 2])[0], stream.flush()[0]].tolist() == [3, 3, 1]


def test_tokens_are_checked_before_they_index():
    g, table = Graph(), noise(6, 5)
    g.output("y", g.gather(table, g.input("tokens", ("T",), "int64"), 0))
    stream = pulsejit.compile(g, 2).stream()
    for tokens, message in (([0, 6], "table of 6"), ([-7, 0], "table of 6"), ([0.5, 1], "takes int64")):
        with pytest.raises(pulsejit.Error, match=message):
            stream.step(tokens)
    stream.inputs[0][...] = 1 << 60
    with pytest.raises(pulsejit.Error, match="table of 6"):
        stream.step()
    np.testing.assert_array_equal(stream.step([5, -2])[0], table[[5, -2]])


@pytest.mark.parametrize("sample", [2.5, 1e30, -1e30])
def test_computed_indices_cannot_leave_their_table(sample):
    graph = graph_of(("T",), lambda g, x: g.gather(np.arange(5.0), g.cast(x * 2, "int64"), 0))
    with pytest.raises(pulsejit.Error, match="table of 5"):
        pulsejit.compile(graph, 2).stream().step([1, sample])


def test_cutting_a_graph():
    g = Graph()
    with g.named("double"):
        doubled = g.input("x", ("T",)) * 2
    with g.named("shift"):
        g.output("y", doubled + 1)
    assert pulsejit.compile(g, outputs=[doubled.name]).stream().step([4])[0] == 8
    assert pulsejit.compile(g, inputs=[doubled.name]).stream().step([4])[0] == 5


@pytest.mark.parametrize(("pulse", "settle"), [(4, 40), (7, 40), (1, 3), (64, 5)])
def test_settling_is_leading_silence(pulse, settle):
    expected = network().run(np.pad(X, [(0, 0), (0, 0), (settle, 0)]))[0][..., settle:]
    assert_law(pulsejit.load(network(), settle=settle).run(X), [expected])
    program = pulsejit.compile(network(), pulse, settle=settle)
    stream = program.stream()
    assert program.outputs[0].delay == 1
    for _ in range(2):
        assert_law(streamed(program, [X], stream=stream), [expected])
        stream.reset()


def test_a_settled_amp_starts_without_a_pop():
    def build(g, x):
        for dilation in (1, 8, 64):
            x = g.map("tanh", g.conv(x, noise(1, 1, 3), [0.4], dilations=dilation, pads=[(2 * dilation, 0)]))
        return x

    cold, settled = (
        stepped(pulsejit.compile(graph_of((1, 1, "T"), build), 32, settle=n).stream(), np.zeros((1, 1, 256)))
        for n in (0, 200)
    )
    assert np.ptp(cold) > 0.01 and np.ptp(settled) == 0


def hand_streamed():
    g = Graph()
    x, total = g.input("x", (1, 6)), g.input("total", (1, 1))
    new = total + g.matmul(x, np.arange(6.0)[:, None])
    g.output("y", new * 2)
    g.output("total_out", new)
    return g


def test_state_feeds_back():
    program = pulsejit.compile(hand_streamed(), state={"total": "total_out"})
    stream = program.stream()
    assert [port.name for port in program.inputs + program.outputs] == ["x", "y"]
    assert [stream.step(np.ones((1, 6)))[0].item() for _ in range(3)] == [30, 60, 90]
    with pytest.raises(pulsejit.Error, match="only step works"):
        stream.push(np.ones((1, 6)))


@pytest.mark.parametrize("pulse", [None, 12])
def test_context_puts_old_frames_before_new_ones(pulse):
    options = {"state": {"total": "total_out"}, "axes": {"x": 1}, "context": {"x": 2}}
    program, x = pulsejit.compile(hand_streamed(), pulse, **options), noise(1, 18)
    calls = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], 2), 6)[::4]
    assert program.inputs[0].shape == (1, pulse or 4)
    assert_law(streamed(program, [x]), [2 * np.cumsum(calls @ np.arange(6.0))[None]])


@pytest.mark.parametrize(
    ("block", "sizes", "latency"), [(None, [1, 7, 0, 3, 21], 4), (2, [2, 6, 4], 3), (8, [8], 1)]
)
def test_the_adapter_returns_as_much_as_it_takes(program, block, sizes, latency):
    adapter = program.adapter(block)
    assert (adapter.latency, adapter.latency_ms) == (latency, latency / 16)
    pieces = np.split(X, np.cumsum(sizes), 2)
    results = [adapter.process(piece)[0] for piece in pieces]
    assert [r.shape[2] for r in results] == [p.shape[2] for p in pieces]
    expected = np.pad(network().run(X)[0], [(0, 0), (0, 0), (latency, 0)])[..., :64]
    assert_law([np.concatenate(results, 2)], [expected])
    if block:
        with pytest.raises(pulsejit.Error, match="multiples of"):
            adapter.process(X[..., :1])


def halfway(program):
    stream = program.stream()
    stream.push(X[..., :30])
    return stream


def rest(stream):
    return np.concatenate([*stream.push(X[..., 30:]), *stream.flush()], 2)


def test_snapshots_are_copies(program):
    stream = halfway(program)
    snapshot = stream.snapshot()
    expected = rest(stream)
    for target in (stream, program.stream(), stream):
        target.restore(snapshot)
        np.testing.assert_array_equal(rest(target), expected)
    np.testing.assert_array_equal(rest(copy.deepcopy(halfway(program))), expected)


@pytest.mark.parametrize("options", [{"width": 4}, {"width": 16}, {"lanes": 4}])
def test_a_snapshot_does_not_depend_on_the_layout(program, options):
    other = pulsejit.compile(network(), 4, rate=16000, **options).stream()
    other.restore(halfway(program).snapshot())
    assert_law([rest(other)], [rest(halfway(program))])


def test_foreign_and_damaged_snapshots_are_refused(program):
    stream = halfway(program)
    with pytest.raises(pulsejit.Error, match="another model"):
        stream.restore(pulsejit.compile(network(seed=1), 4, rate=16000).stream().snapshot())
    for field, value in (
        ("steps", -1),
        ("steps", 1 << 62),
        ("filled", 4),
        ("memories", {}),
        ("waiting", [noise(2)]),
    ):
        snapshot = program.stream().snapshot()
        setattr(snapshot, field, value)
        with pytest.raises(pulsejit.Error, match="damaged"):
            stream.restore(snapshot)
    np.testing.assert_array_equal(rest(stream), rest(halfway(program)))


@pytest.mark.parametrize("other_cpu", [False, True])
def test_a_pickled_stream_carries_on_in_another_process(program, other_cpu):
    script = f"""
import pickle, sys, numpy, llvmlite.binding as llvm
if {other_cpu}:
    llvm.get_host_cpu_name = lambda: "generic"
stream, x = pickle.load(sys.stdin.buffer)
assert (stream.program.artifact.machine.cpu == "generic") == {other_cpu}
pickle.dump(numpy.concatenate([*stream.push(x), *stream.flush()], 2), sys.stdout.buffer)
"""
    message = pickle.dumps((halfway(program), X[..., 30:]))
    child = subprocess.run([sys.executable, "-c", script], input=message, stdout=subprocess.PIPE, check=True)
    assert_law([pickle.loads(child.stdout)], [rest(halfway(program))])
    assert other_cpu or np.array_equal(pickle.loads(child.stdout), rest(halfway(program)))


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts new mappings")
def test_code_loads_beside_a_mapping_of_gigabytes():
    script = """
import mmap, numpy, pulsejit

def reserved(size):
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0)

graph = pulsejit.Graph()
graph.output("y", graph.map("tanh", graph.input("x", ["T"])))
pulsejit.compile(graph, 8).stream()
program = pulsejit.compile(graph, 8)
# One free page is left above the big mapping, and every other lies below it.
kept = [reserved(mmap.PAGESIZE) for _ in range(100_000)]
gap = reserved(mmap.PAGESIZE)
kept += [reserved(5 << 30), *(reserved(mmap.PAGESIZE) for _ in range(5000))]
gap.close()
numpy.testing.assert_allclose(program.stream().step(numpy.ones(8))[0], numpy.tanh(1), 1e-6)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_step_that_would_take_hours_is_refused():
    def build(g, x):
        return g.reduce("max", g.map("tanh", g.window(g.pad(x, 0, 1 << 24, 0), 0, 1 << 24, 1, 1)), [1])

    with pytest.raises(pulsejit.ModelError, match="cycles in one step"):
        pulsejit.compile(graph_of(("T",), build), 1 << 18)
