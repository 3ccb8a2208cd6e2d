"""The typed graph: wiring, folding, checking, transforms and the scan builder."""

import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from helpers.models import graph_of, network, noise
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import Carried, Composite, Graph, Scanned, Yield
from pulsejit.graph import Fact, dims
from pulsejit.graph.compute import Einsum, Map
from pulsejit.graph.op import Const
from pulsejit.graph.scan import Scan

T = dims.symbol("T")


def ops(graph):
    return [type(node.op).__name__ for node in graph.live_nodes()]


@pytest.mark.parametrize(
    "text",
    ["(T - 5) // 3", "((T + 1) // 2 + 1) // 2", "(3 - 2*T) // 4", "T % 5", "min(T, 7)", "max(T - 3, T // 2)"],
)
def test_dims_round_as_python_does(text):
    for length in range(1, 40):
        assert dims.substitute(dims.parse(text), {"T": length}) == eval(text, {"T": length})


def test_dims_are_classified_symbolically():
    assert dims.minimum(2, T + 2) == 2
    assert dims.same(dims.floordiv(T, 2) + dims.ceildiv(T, 2), T)
    assert dims.slope(dims.floordiv(3 * T + 1, 2), "T") == 1.5
    assert dims.slope(dims.minimum(T, 100), "T") is None


@pytest.mark.parametrize(
    "text", ["min(min(T, 100), T // 2 + 20)", "min(T + 20, B)", "max(T, 30 * B)", "ceiling(T / -2)"]
)
def test_dims_hold_between_short_and_long_and_for_each_symbol_alone(text):
    for values in ({"T": length, "B": batch} for length in (1, 4, 90, 5000) for batch in (1, 64)):
        assert dims.substitute(dims.parse(text), values) == eval(text, {"ceiling": math.ceil, **values})


def test_pythons_operators_on_an_extent():
    graph = graph_of(("T",), lambda g, x: g.slice(x, 0, x.shape[0] % 3, (x.shape[0] - 1) // 2 // 2))
    assert graph.run(np.arange(14))[0].tolist() == [2, 3, 4]
    assert dims.substitute(dims.floordiv(3 * T / 2, 2), {"T": 14}) == 10


def test_operators_on_wires_are_numpys():
    def arithmetic(n):
        return (7 // n + 7 % n + 2**n - n // 2 % 3) ^ (1 | n) ^ (6 & n)

    graph = graph_of(("T",), lambda g, x: arithmetic(g.range(1, T)))
    assert graph.run(noise(9))[0].tolist() == arithmetic(np.arange(1, 10)).tolist()


def test_a_fraction_is_not_rounded_to_fit_an_integer_wire():
    with pytest.raises(pulsejit.Error, match=r"would round the operand 0\.5"):
        Graph().range(0, T) * 0.5


@pytest.mark.parametrize("batch", ["B", "N"])
def test_dims_binds_the_symbols_that_shapes_names(batch):
    graph = graph_of(("B", 4, "T"), lambda g, x: g.merge_axes(x, 0))
    loaded = pulsejit.load(graph, shapes={"x": (batch, 4, "T")}, dims={batch: 2})
    assert_law(loaded.run(noise(2, 4, 5)), [noise(2, 4, 5).reshape(8, 5)])


def test_two_calls_of_one_graph_keep_their_states_apart():
    def running_total(g, x):
        total = g.state(np.zeros(1, "f"))
        g.feedback[total] = total + x
        return g.feedback[total]

    inner = graph_of((1,), running_total)
    twice = graph_of((1,), lambda g, x: g.call(inner, *g.call(inner, x))[0])
    stream = pulsejit.compile(twice, state={}).stream()
    assert [stream.step([1.0])[0].item() for _ in range(4)] == [1, 3, 6, 10]


def test_a_users_op_may_hold_an_array():
    @dataclass(frozen=True)
    class Gain(Composite):
        gains: np.ndarray

        def expand(self, graph, x):
            return x * self.gains

    graph = graph_of(("T", 3), lambda g, x: g.add(Gain(noise(3)), x) + g.add(Gain(noise(3) * 2), x))
    assert "Gain <- x" in str(graph)
    assert_law(streamed(pulsejit.compile(graph), [noise(9, 3)]), [noise(9, 3) * noise(3) * 3])


def test_wiring_infers_facts_and_rejects_mistakes():
    g = Graph()
    x = g.input("x", (1, 4, "T"))
    assert g.conv(x, noise(6, 4, 3), strides=2).shape == (1, 6, dims.floordiv(T - 1, 2))
    g.add(Map("tanh"), x, name="act")
    with pytest.raises(pulsejit.Error, match="already called 'act'"):
        g.add(Map("exp"), x, name="act")
    with pytest.raises(pulsejit.Error, match=r"node 'mix'.*4 and 5"), g.named("mix"):
        x + noise(5, 1)
    with pytest.raises(pulsejit.Error, match="not a wire of this graph"):
        Graph().add(Map("tanh"), x)


def test_constants_are_shared_and_small_ones_fold_at_once():
    g = Graph()
    assert g.const(noise(40)) is g.const(noise(40))
    assert (g.const([1.0, 2.0]) * 3).value.tolist() == [3, 6]
    assert (g.const(noise(16)) * 3).value is None
    assert g.slice(g.input("x", (4, 3)), 0, 0, 0).value.shape == (0, 3)


def test_constant_propagation_folds_large_values_unless_they_swell():
    def build(g, x):
        small = g.const(noise(2000)) * 2
        return x + g.reduce("sum", g.unsqueeze(small, 1) * small + x, [0])

    graph = graph_of((1, 2000), build).declutter()
    assert ops(graph).count("Map") == 3
    assert max(node.op.value.size for node in graph.nodes if isinstance(node.op, Const)) == 2000


def test_check_finds_a_wrong_fact():
    graph = network()
    graph.check()
    graph.outputs["y"].fact = Fact(np.dtype("float32"), (1, 2, 3))
    with pytest.raises(pulsejit.Error, match="should give"):
        graph.check()


def test_concretize_reaches_scan_bodies():
    def build(g, x):
        return g.loop(lambda _, total, row: [total + row], [g.full([T], 0)], [x])[0]

    graph = graph_of((3, "T"), build).concretize({"T": 5})
    assert not graph.symbols()
    np.testing.assert_allclose(graph.run(noise(3, 5))[0], noise(3, 5).sum(0), atol=1e-6)


def test_declutter_cancels_and_shares():
    def build(g, x):
        back = g.squeeze(g.transpose(g.transpose(g.unsqueeze(x, 0), (2, 0, 1)), (1, 2, 0)), 0)
        return g.map("tanh", back * 1) + g.map("tanh", x)

    assert ops(graph_of((2, "T"), build).declutter()) == ["Source", "Map", "Map"]


def test_input_projections_leave_the_loop():
    (scan,) = (node.op for node in network().declutter().nodes if isinstance(node.op, Scan))
    assert sum(isinstance(node.op, Einsum) for node in scan.body.live_nodes()) == 1


def test_optimize_records_its_stage_and_keeps_the_meaning():
    graph, x = network(), noise(1, 3, 20)
    assert graph.optimize().properties["stage"] == "optimized"
    assert_law(graph.optimize().run(x), graph.run(x))


def test_axes_mapping_is_transitive():
    graph = graph_of((2, "T", 3), lambda g, x: g.transpose(g.matmul(x, noise(3, 5)), (1, 2, 0)))
    labels, x, y = graph.axes_mapping(), graph.inputs["x"], graph.outputs["y"]
    assert (labels[x, 0], labels[x, 1]) == (labels[y, 2], labels[y, 0])
    assert labels[x, 2] != labels[y, 1]


def test_run_solves_affine_dims_and_reports_clashes():
    g = Graph()
    a, b = g.input("a", ("2*T + 1",)), g.input("b", ("T",))
    g.output("y", g.slice(a, 0, 1, T, 2) + b)
    assert g.run(np.arange(7), b=[10, 10, 10])[0].tolist() == [11, 13, 15]
    assert_law(streamed(pulsejit.compile(g, 2), [noise(41), noise(20)]), g.run(noise(41), noise(20)))
    with pytest.raises(pulsejit.Error, match="'b' takes"):
        g.run(np.arange(7), np.arange(4))


def test_a_deep_graph_pickles():
    def build(g, x):
        for _ in range(3000):
            x = x + 1
        return x

    graph = graph_of(("T",), build)
    copy = pickle.loads(pickle.dumps(graph))
    assert copy.fingerprint() == graph.fingerprint()
    assert copy.run([0])[0] == 3000


def test_a_users_op_streams_through_its_expansion():
    @dataclass(frozen=True)
    class PreEmphasis(Composite):
        amount: float

        def expand(self, graph, x):
            return x - self.amount * graph.pad(x, 0, 1, -1)

    graph, x = graph_of(("T",), lambda g, x: g.add(PreEmphasis(0.9), x)), noise(30)
    program = pulsejit.compile(graph, 4)
    assert program.outputs[0].delay == 0
    assert_law(streamed(program, [x]), [x - 0.9 * np.r_[0, x[:-1]]])


def test_transforms_by_name():
    with pytest.raises(pulsejit.Error, match="choose from"):
        network().transform("pulsate")
    with pytest.raises(pulsejit.Error, match="no option 'size'"):
        network().transform("pulse", size=4)
    pulsed = network().transform("pulse", pulse=4)
    assert pulsed.properties["pulse.delay"] == [1]
    assert "history=18" in str(pulsed)
    assert "delay=1 length=T" in str(pulsed).splitlines()[-1]


def test_a_symbolic_pulse_is_bound_later():
    pulsed, x = network().transform("pulse", pulse="P"), noise(1, 3, 31)
    assert pulsed.inputs["x"].shape == (1, 3, dims.symbol("P"))
    assert_law(streamed(pulsejit.compile(pulsed, dims={"P": 5}), [x]), network().run(x))


def running_sum(chunk, **options):
    body = Graph()
    body.output("total", body.input("total", (abs(chunk),)) + body.input("x", (abs(chunk),)))
    g = Graph()
    inputs = [Carried(g.full([abs(chunk)], 0)), Scanned(g.input("x", options.pop("shape", ("T",))), 0, chunk)]
    sums, last = g.scan(body, inputs, [Yield(0, chunk < 0, last=True, carry=True)], **options)
    g.output("sums", sums)
    g.output("last", last)
    return g


@pytest.mark.parametrize(
    ("chunk", "skip", "count", "sums", "last"),
    [
        (-2, 0, 6, [9, 12, 8, 10, 5, 6], [9, 12]),  # backward chunks land where they came from
        (-2, 0, 5, [9, 6, 8, 4, 5], [6, 9]),
        (2, 0, 5, [1, 2, 4, 6, 9], [9, 6]),  # a partial chunk is filled with zeros, and cropped
        (1, 2, 5, [0, 0, 3, 7, 12], [12]),  # skipped iterations give zeros
    ],
)
def test_scan_chunks(chunk, skip, count, sums, last):
    x = np.arange(1, count + 1, dtype="f")
    graph = running_sum(chunk, skip=skip)
    compiled = pulsejit.compile(running_sum(chunk, skip=skip, shape=(count,)), state={}).stream()
    for results in (
        graph.run(x),
        graph.run(x),
        compiled.step(x),
        compiled.step(x),
    ):  # nothing leaks between runs
        assert [result.tolist() for result in results] == [sums, last]


def test_a_scan_that_keeps_its_state_between_turns():
    graph = running_sum(1, skip=3, reset_every_turn=False, shape=(2,))
    stream = pulsejit.compile(graph, state={}).stream()
    assert [stream.step([1.0, 1.0])[0].tolist() for _ in range(3)] == [[0, 0], [0, 1], [2, 3]]


def test_nested_scans_stream():
    def frame(inner, state, column):
        _, swept = inner.loop(
            lambda g, s, v: [g.map("tanh", s + v)] * 2, [inner.const(0.0)], [column + state]
        )
        return swept / 2, swept

    graph = graph_of(("T", 5), lambda g, x: g.loop(frame, [g.full([5], 0)], [x])[1])
    for pulse in (1, 3):
        assert_law(streamed(pulsejit.compile(graph, pulse), [noise(20, 5)]), graph.run(noise(20, 5)))
