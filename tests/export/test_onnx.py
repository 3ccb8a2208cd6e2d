"""Exported ONNX is a state-passing model in standard ops, and steps as the stream does."""

import json

import numpy as np
import onnx
import pytest
from helpers.embedded_models import (
    amp,
    looked_up,
    many_ports,
    pulses_for,
    signals_for,
    table_limited,
    with_knobs,
)
from helpers.random_graphs import random_graph
from helpers.support import (
    SHARED,
    assert_law,
    needs_shared,
    onnx_session,
    options_of,
    shared_models,
    streamed,
)

import pulsejit
from pulsejit import Graph
from pulsejit.formats import functions, recurrences
from pulsejit.graph.pointwise import FUNCTIONS


class Stepper:
    """Steps an exported model in onnxruntime, knowing only the contract."""

    def __init__(self, program, path):
        program.export(path)
        onnx.checker.check_model(path, full_check=True)
        self.model, self.session = onnx.load(path), onnx_session(path)
        assert [entry.domain for entry in self.model.opset_import] == [""]
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        for declared, ports in ((inputs, program.inputs), (outputs, program.outputs)):
            assert [tuple(found.shape) for found in declared[: len(ports)]] == [port.shape for port in ports]
        self.names, self.count = [found.name for found in inputs], len(program.outputs)
        states = [(found.shape, found.type) for found in inputs[len(program.inputs) :]]
        assert states == [(found.shape, found.type) for found in outputs[self.count :]]
        dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
        self.states = [np.zeros(shape, dtypes[kind]) for shape, kind in states]

    def step(self, *pulses):
        results = self.session.run(None, dict(zip(self.names, [*pulses, *self.states], strict=True)))
        self.states = results[self.count :]
        return results[: self.count]

    def whole(self, program, signals, length):
        """Tell the length just in time, and step until the report says that everything is out."""
        results = []
        while not results or self.states[-1][1]:
            start = len(results)
            if (start + 1) * program.pulse > length:
                self.states[-2] = np.array([length])
            pulses = [
                x.take(np.arange(start * port.frames, (start + 1) * port.frames), port.axis, mode="wrap")
                if port.frames
                else x
                for port, x in zip(program.inputs, signals)
            ]
            results.append(self.step(*pulses))
        status, _, *totals = self.states[-1]
        assert status == 0
        return [
            np.concatenate(parts, port.axis).take(port.delay + np.arange(total), port.axis)
            if port.frames
            else parts[-1]
            for port, parts, total in zip(program.outputs, zip(*results), totals)
        ]


def assert_steps_alike(program, folder, steps=None, scale=1):
    """Over enough steps to outlast every delay."""
    stepper, stream = Stepper(program, folder / "model.onnx"), program.stream()
    steps = steps or 12 + max(port.delay // port.frames if port.frames else 0 for port in program.outputs)
    actual, expected = [], []
    for pulses in pulses_for(program, steps, scale):
        actual.append(stepper.step(*pulses))
        expected.append([output.copy() for output in stream.step(*pulses)])
    assert [array.dtype for array in actual[0]] == [port.dtype for port in program.outputs]
    assert_law(*([np.stack(parts) for parts in zip(*results)] for results in (actual, expected)))
    return stepper


@pytest.mark.parametrize("seed", range(36))
def test_random_graphs(seed, tmp_path):
    graph, _ = random_graph(seed)
    pulse = graph.transform("pulse").schedule.pulse * (1, 2, 7, 20)[seed // 3 % 4]
    assert_steps_alike(pulsejit.compile(graph, pulse), tmp_path)


@pytest.mark.parametrize("entry", shared_models("stream", "state"), ids=lambda entry: entry["name"])
def test_shared_models(entry, tmp_path):
    program = pulsejit.compile(entry["path"], entry.get("pulse"), **options_of(entry))
    assert_steps_alike(program, tmp_path, scale=entry["inputs"][0]["scale"])


@pytest.mark.parametrize("pulse", [1, 16])
def test_a_settled_model_starts_settled_from_zero_states(pulse, tmp_path):
    assert_steps_alike(pulsejit.compile(amp(), pulse, settle=100), tmp_path)


@needs_shared
def test_a_settled_capture(tmp_path):
    assert_steps_alike(
        pulsejit.compile(SHARED / "models" / "nam" / "wavenet_a1.nam", 64), tmp_path, scale=0.2
    )


def test_integer_static_and_final_ports(tmp_path):
    program = pulsejit.compile(many_ports(), 4)
    stepper = assert_steps_alike(program, tmp_path)
    assert stepper.names[: len(program.inputs)] == [port.name for port in program.inputs]


def test_a_loop_over_single_numbers(tmp_path):
    graph = Graph()
    start, x = graph.const(np.zeros(())), graph.input("x", ("T",))
    graph.output("y", graph.loop(lambda body, last, new: [body.map("tanh", last + new)] * 2, [start], [x])[1])
    assert_steps_alike(pulsejit.compile(graph, 4), tmp_path)


def mean_in_a_loop():
    """A final output whose loop needs the length."""
    g = Graph()
    x = g.input("x", ("T",))

    def body(inner, total, weight):
        return total * weight + inner.cast(inner.dim_value(x.shape[0]), "float32")

    g.output("y", g.loop(body, [g.reduce("mean", x, [0], keepdims=False)], [g.const([0.5, 2.0])])[0])
    return g


@pytest.mark.parametrize(
    ("model", "settle"),
    [(amp, None), (amp, 9), (many_ports, None), (table_limited, None), (mean_in_a_loop, None)],
)
def test_told_the_length_it_gives_the_whole_signals_output(model, settle, tmp_path):
    graph = pulsejit.load(model(), settle=settle)
    program = pulsejit.compile(graph, 4)
    stepper = Stepper(program, tmp_path / "model.onnx")
    for length in (1, 7, 16, 40):
        stepper.states, signals = [0 * state for state in stepper.states], signals_for(program, length)
        assert_law(stepper.whole(program, signals, length), graph.run(*signals))


@pytest.mark.parametrize("seed", range(0, 36, 4))
def test_the_tails_of_random_graphs(seed, tmp_path):
    program = pulsejit.compile(random_graph(seed)[0])
    signals = signals_for(program, 151)
    whole = Stepper(program, tmp_path / "model.onnx").whole(program, signals, 151)
    assert_law(whole, streamed(program, signals))


def test_the_report_says_when_a_signal_is_too_long(tmp_path):
    stepper, x = Stepper(pulsejit.compile(table_limited(), 4), tmp_path / "m.onnx"), np.ones((1, 1, 4), "f")
    reports = [stepper.step(x) and stepper.states[-1].tolist() for _ in range(11)]
    assert reports == [[0, -1, -1]] * 10 + [[2, -1, -1]]
    stepper.states[-2] = np.array([45])
    stepper.step(x)
    assert stepper.states[-1][0] == 3


def test_an_index_outside_its_table_is_not_clamped(tmp_path):
    stepper = Stepper(pulsejit.compile(looked_up(), 2), tmp_path / "model.onnx")
    assert stepper.step(np.float32([1, 3]))[0].tolist() == [10, 30]
    with pytest.raises(Exception, match="out of data bounds"):
        stepper.step(np.float32([1, 4]))


def test_a_knob_with_a_starting_value_is_an_optional_input(tmp_path):
    pulsejit.compile(with_knobs(), 2).export(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnx_session(tmp_path / "model.onnx")
    feeds = {p.name: np.zeros(p.shape, "i8" if "int64" in p.type else "f") for p in session.get_inputs()}
    feeds["x"] += 1
    assert session.run(["y"], feeds)[0].tolist() == [0.5, 0.5]
    assert session.run(["y"], feeds | {"gain": np.float32([3])})[0].tolist() == [3, 3]


def test_the_settling_silence_hears_a_knobs_starting_value(tmp_path):
    g = Graph()
    g.output("y", g.cumsum(g.input("x", ("T",)) + g.input("bias", (), initial=0.25), 0))
    pulsejit.compile(g, 2, settle=8).export(tmp_path / "model.onnx")
    session = onnx_session(tmp_path / "model.onnx")
    feeds = {p.name: np.zeros(p.shape, "i8" if "int64" in p.type else "f") for p in session.get_inputs()}
    assert session.run(["y"], feeds)[0].tolist() == [2.25, 2.5]


def test_int64_is_ordered_without_the_kernels_that_onnxruntime_gets_wrong(tmp_path):
    g = Graph()
    a, b = (g.input(name, (5, "T"), "int64") for name in "ab")
    g.output("sign", g.map("sign", a))
    for kind in ("max", "min"):
        g.output(kind, g.map(kind, a, b))
        g.output(f"reduced_{kind}", g.reduce(kind, a, [0]))
    stepper = Stepper(pulsejit.compile(g, 8), tmp_path / "model.onnx")
    pulses = np.random.default_rng(0).integers(-(2**32), 2**32, (2, 5, 8))
    np.testing.assert_equal(stepper.step(*pulses), g.run(*pulses))
    assert not {node.op_type for node in stepper.model.graph.node} & {
        "Max",
        "Min",
        "Sign",
        "ReduceMax",
        "ReduceMin",
    }


def test_metadata(tmp_path):
    def metadata(program):
        model = Stepper(program, tmp_path / "MODEL.ONNX").model
        return {entry.key: json.loads(entry.value) for entry in model.metadata_props}

    assert metadata(pulsejit.compile(amp(), 16, rate=48000)) == {
        "pulse.size": 16,
        "pulse.delay": [2],
        "pulse.input_axes": [2],
        "pulse.output_axes": [2],
        "pulse.rate": 48000,
    }
    assert metadata(pulsejit.compile(table_limited(), 4))["pulse.max_frames"] == 40


def test_port_names_never_collide(tmp_path):
    g = Graph()
    x = g.input("step", (1, 1, "T")) + g.input("t0", (1, 1, "T"))
    for name in ("step", "state0", "step_next"):
        g.output(name, g.pad(x, 2, 1, -1))
    assert_steps_alike(pulsejit.compile(g, 2), tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int8", "bool"])
def test_every_pointwise_function_and_reduction(dtype, tmp_path):
    g = Graph()
    a, b = (g.cast(g.input(name, (3, "T")) * 4, dtype) for name in "ab")
    a = g.pad(a, 1, 1, -1, value=1)
    for name, function in FUNCTIONS.items():
        operands = [g.cast(b, bool), a, b] if function.selects else [a, b][: function.arity]
        if name == "pow" and dtype != "bool":
            operands = [g.map("abs", a), g.clip(b, 0, 2)]
        if np.dtype(dtype).kind in function.kinds:
            g.output(name, g.map(name, *operands))
    for kind in ("max", "min", *["sum", "prod"] * (dtype != "bool")):
        g.output(f"reduced_{kind}", g.reduce(kind, a, [0]))
    assert_steps_alike(pulsejit.compile(g, 4), tmp_path)


@pytest.mark.parametrize("index_shape", [(1, 1, "T"), (2, 1, "T"), (1, 3, "T")])
def test_indices_from_data(index_shape, tmp_path):
    g = Graph()
    table = np.random.default_rng(0).standard_normal((2, 9, 1))
    g.output("y", g.take(table, g.input("index", index_shape, "int64"), 1))
    assert_steps_alike(pulsejit.compile(g, 4), tmp_path)


def test_a_float64_carry_loses_nothing(tmp_path):
    g = Graph()
    phase = g.cumsum(g.cast(g.input("x", ("T",)), "float64") + 1e9 / 3, 0)
    g.output("y", g.cast(g.map("sin", phase), "float32"))
    assert_steps_alike(pulsejit.compile(g, 1), tmp_path, steps=300)


def test_positions_past_32_bits(tmp_path):
    g = Graph()
    x = g.input("x", (1, 1, "T"))
    waves = g.map("sin", g.cast(g.range(0, x.shape[2]), "float32") * 0.25)
    g.output("y", g.conv(g.pad(x + waves, 2, 1, 1, "edge"), np.ones((1, 1, 3))))
    program = pulsejit.compile(g, 4)
    stepper, stream = Stepper(program, tmp_path / "model.onnx"), program.stream()
    for step in (2**29 + 1, 2**30 - 2, 2**31 + 3):
        snapshot = stream.snapshot()
        snapshot.steps = stepper.states[0][0] = step
        stream.restore(snapshot)
        for pulses in pulses_for(program, 4):
            assert_law(stepper.step(*pulses), stream.step(*pulses))


@pytest.mark.parametrize("dtype", ["bool", "int8"])
def test_extremes_of_nothing(dtype, tmp_path):
    g = Graph()
    nothing = g.input("x", (0, "T"), dtype)
    for kind in ("max", "min"):
        g.output(kind, g.reduce(kind, nothing, [0]))
    results = Stepper(pulsejit.compile(g, 2), tmp_path / "model.onnx").step(np.ones((0, 2), dtype))
    ends = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert [result.tolist() for result in results] == [[[end, end]] for end in ends]


def test_layers_stay_single_nodes(tmp_path):
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.conv(graph.input("x", (1, 4, "T")), rng.normal(size=(6, 4, 3)), pads=[(1, 1)])
    x = functions.elu(x, 0.5) + functions.leaky_relu(x, 0.1) + functions.relu(x)
    x = graph.softmax(functions.leaky_relu(x, graph.const(rng.normal(size=(1, 6, 1)))), 1)
    graph.output("sums", graph.cumsum(x, 2))
    frames, zeros = graph.move_axis(graph.input("z", (1, 24, "T")), 2, 0), np.zeros((1, 6))
    graph.output("lstm", recurrences.lstm(frames, rng.normal(size=(24, 6)) / 3, zeros, zeros))
    weights, bias = rng.normal(size=(18, 6)) / 3, rng.normal(size=18)
    graph.output("gru", recurrences.gru(graph.slice(frames, 2, 0, 18), weights, bias, zeros))
    stepper = assert_steps_alike(pulsejit.compile(graph, 5), tmp_path)
    kinds = {node.op_type for node in stepper.model.graph.node}
    assert {"Conv", "Elu", "LeakyRelu", "PRelu", "Relu", "Softmax", "CumSum", "LSTM", "GRU"} <= kinds
    assert "Scan" not in kinds
