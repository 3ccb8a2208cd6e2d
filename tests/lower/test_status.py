"""What sets a stream's status, and what must not. These drive the native step, as a C host would."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from helpers.guard_pages import guarded_memory  # noqa: F401
from helpers.support import streamed

import pulsejit
from pulsejit import Graph, Scanned, Yield
from pulsejit.artifact import abi
from pulsejit.runtime import states

TABLE = np.array([10, 20, 30], np.float32)


def statuses(program, *signals):
    """The status after each step over a signal's pulses and then past its end, where the port holds junk."""
    state, native = states.fresh(program.artifact), program.native
    header, length, found = states.header(state), len(signals[0]), []
    for start in range(0, length + 8, program.pulse):
        if start + program.pulse > length:
            header[abi.LENGTH] = length
        for port, signal in zip(program.inputs, signals):
            frames = np.concatenate([signal, np.full(16, 1 << 30)])[start:][: program.pulse]
            states.port_array(state, port)[...] = frames
        native.step(state.ctypes.data, native.weights_address)
        found.append(int(header[abi.STATUS]))
    return found


def compiled(build, pulse=2, dtype="int64"):
    graph = Graph()
    graph.output("y", build(graph, graph.input("x", ["T"], dtype)))
    return pulsejit.compile(graph, pulse)


def ahead(g, x):
    """The signal from its fourth frame on, so that a stream begins with junk."""
    return g.slice(x, 0, 3, x.shape[0] - 3)


def along_time(g, x):
    def body(inner, total, frame):
        return total + frame, inner.gather(TABLE, total + frame - 5 * (total + 1), 0)

    return g.loop(body, [g.const(0)], [ahead(g, x)])[1]


def across_time(g, x):
    def body(inner, index, more):
        return inner.gather(np.array([1, 2, 0]), index + more, 0)

    return g.loop(body, [ahead(g, x) - 5], [g.const([0, 0])])[0]


def nested_loops(g, x):
    def repeat(inner, index, more):
        return inner.gather(np.array([0, 0, 0]), index + more, 0)

    def body(inner, carry, frame):
        (index,) = inner.loop(repeat, [carry + frame - 5], [inner.const([0, 0])])
        return index, index

    return g.loop(body, [g.const(0)], [ahead(g, x)])[1]


# Each is in range on its signal, and out of range on zeros and on the junk that `statuses` feeds.
FIVES = [5] * 7
MODELS = {
    "computed": (lambda g, x: g.gather(TABLE, x - 5, 0), FIVES),
    "delayed": (lambda g, x: g.gather(TABLE, ahead(g, x) - 5, 0), FIVES),
    "uniform table": (lambda g, x: g.gather(np.ones(3, "f"), ahead(g, x) - 5, 0), FIVES),
    "from floats": (lambda g, x: g.gather(TABLE, g.cast(g.cast(x, "f") * 0.5 - 4.5, "int32"), 0), FIVES),
    "final": (lambda g, x: g.gather(TABLE, g.reduce("sum", ahead(g, x), [0]) - 20, 0), FIVES),
    "fixed frame": (lambda g, x: g.gather(TABLE, g.slice(x, 0, 6, 1) - 5, 0), FIVES),
    "loop along time": (along_time, [0, 0, 0, 5, 25, 125, 625]),
    "loop across time": (across_time, FIVES),
    "nested loops": (nested_loops, FIVES),
}


@pytest.mark.parametrize("name", MODELS)
def test_only_an_index_of_the_signal_sets_the_status(name):
    build, signal = MODELS[name]
    program = compiled(build)
    assert set(statuses(program, signal)) == {abi.OK}
    for error in (1 << 20, -(1 << 20)):
        assert statuses(program, [*signal[:-1], signal[-1] + error])[-1] == abi.BAD_INDEX


def test_the_table_ends_exactly():
    program = compiled(lambda g, x: g.gather(TABLE, x + 1, 0), pulse=1)
    faults = [statuses(program, [index - 1])[0] == abi.BAD_INDEX for index in (-4, -3, 2, 3)]
    assert faults == [True, False, False, True]
    assert "table of 3 entries" in program.artifact.index_checks[0]


@pytest.mark.parametrize(
    ("index", "checks"),
    [
        (lambda g, x: g.clip(x, 0, 2), 0),
        (lambda g, x: g.map("mod", x, 3), 0),
        (lambda g, x: g.cast(x > 0, "int64") * 2, 0),
        (lambda g, x: g.gather(np.array([2, 0]), g.map("and", x, 1), 0), 0),
        (lambda g, x: g.cast(g.clip(g.cast(x, "f"), 0, 3), "int64"), 1),
        (lambda g, x: g.cast(g.map("round", g.clip(g.cast(x, "f"), 0, 2)), "int64"), 0),
        (lambda g, x: g.clip(x, 0, 3), 1),
        (lambda g, x: g.map("fmod", x, 3) - 2, 1),
        (lambda g, x: g.map("min", g.map("max", x, 0) + 1, 2), 1),  # the sum may wrap around
    ],
)
def test_an_index_that_is_sure_to_fit_is_not_checked(index, checks):
    program = compiled(lambda g, x: g.gather(TABLE, index(g, x), 0))
    assert len(program.artifact.index_checks) == checks


def test_a_branch_that_is_not_taken_sets_nothing():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (int64[T] x) => (float[T] y) <float[3] table = {10, 20, 30}, int64 ten = {10}> {
          y = Scan<num_scan_inputs = 1, body = step (int64 i) => (float out) {
            small = Less(i, ten)
            out = If(small) <
              then_branch = a () => (float p) { p = Gather(table, i) },
              else_branch = b () => (float q) { j = Sub(i, ten) q = Gather(table, j) }>
          }>(x) }""")
    program, signal = pulsejit.compile(model, 2), np.array([0, 12, 2, 10])
    assert set(statuses(program, signal)) == {abi.OK}
    assert pulsejit.load(model).run(signal)[0].tolist() == [10, 30, 30, 10]
    assert statuses(program, [0, 5])[0] == statuses(program, [0, 13])[0] == abi.BAD_INDEX


def test_a_position_past_the_limit_sets_the_status():
    def build(g, x):
        return x + g.slice(g.const(np.arange(7.0)), 0, 0, x.shape[0])

    program = compiled(build, dtype="float32")
    assert set(statuses(program, np.zeros(7))) == {abi.OK}
    assert statuses(program, np.zeros(8))[:4] == [abi.OK] * 3 + [abi.TOO_LONG]


def test_a_skipped_iteration_sets_nothing():
    def build(g, x):
        body = Graph()
        body.output("y", body.gather(TABLE, body.input("index", (1,), "int64"), 0))
        return g.scan(body, [Scanned(x)], [Yield(0)], skip=2)[0]

    program = compiled(build)
    assert set(statuses(program, [9, 9, 1, 2])) == {abi.OK}
    assert statuses(program, [9, 9, 9, 2])[-1] == abi.BAD_INDEX


def test_a_branch_that_is_chosen_at_the_end_is_checked_at_the_end():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        g (int64[T] x) => (float[1] y) <float[3] table = {10, 20, 30}, int64 ten = {10}> {
          top = ReduceMax<keepdims = 0>(x)
          small = Less(top, ten)
          y = If(small) <
            then_branch = a () => (float[1] p) { found = Gather(table, x) p = ReduceSum(found) },
            else_branch = b () => (float[1] q) { floats = Cast<to = 1>(x) q = ReduceSum(floats) }> }""")
    program = pulsejit.compile(model, 2)
    for run in (pulsejit.load(model).run, lambda x: streamed(program, [x])):
        assert [run(np.array(x))[0].item() for x in ([0, -1, 1], [7, -9, 12])] == [60, 10]
        for x in ([0, 3, 1], [0, -4, 1]):
            with pytest.raises(pulsejit.Error, match="found"):
                run(np.array(x))


LOOKUP = "step (int64 i) => (float found) { found = Gather(table, i) }"
LOOPS = {
    "along time": f"all = Scan<num_scan_inputs = 1, body = {LOOKUP}>(x)",
    "nested": f"""rows = Unsqueeze(x, one)
        all = Scan<num_scan_inputs = 1, body = outer (int64[1] row) => (float[1] some) {{
          some = Scan<num_scan_inputs = 1, body = {LOOKUP}>(row) }}>(rows)""",
    "across time": """rows = Unsqueeze(x, zero)
        all = Scan<num_scan_inputs = 1, body = step (int64[T] i) => (float[T] found) {
          found = Gather(table, i) }>(rows)""",
    "with a carry": """last, all = Scan<num_scan_inputs = 1,
        body = step (int64 count, int64 i) => (int64 next, float found) {
          next = Add(count, ten) place = Min(i, next) found = Gather(table, place) }>(ten, x)""",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_in_a_branch_that_is_chosen_at_the_end_is_checked_at_the_end(loop):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (int64[T] x) => (float y)
        <float[3] table = {{10, 20, 30}}, int64 ten = {{10}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
          top = ReduceMax<keepdims = 0>(x)
          small = Less(top, ten)
          y = If(small) <
            then_branch = a () => (float p) {{ {LOOPS[loop]} p = ReduceSum<keepdims = 0>(all) }},
            else_branch = b () => (float q) {{ q = Cast<to = 1>(top) }}> }}""")
    program = pulsejit.compile(model, 2)
    for run in (lambda x: streamed(program, [x]), pulsejit.load(model).run):
        assert [run(np.array(x))[0].item() for x in ([0, -1, 1], [7, -9, 12])] == [60, 12]
        for x in ([0, 3, 1], [0, -4, 1]):
            with pytest.raises(pulsejit.Error, match="found"):
                run(np.array(x))


@pytest.mark.parametrize("name", ["loop", "final"])
def test_format_1_checks_the_indices_of_loops_and_final_outputs(name):
    """With `i = x[3:] - 5`, one file carries `c = TABLE[c // 100 + i]`, and the other gives `TABLE[max(i)]`."""
    program = pulsejit.compile(Path(__file__).parents[1] / "data" / f"format1_{name}.nnef.tgz")
    (result,) = streamed(program, [np.array([-9, -9, -9, 5, 7, 6, 5])])
    assert result.ravel().tolist() == {"loop": [10, 30, 20, 10], "final": [30]}[name]
    assert statuses(program, [0, 0, 0, 5, 8, 6, 5])[-1] == abi.BAD_INDEX


def test_the_junk_of_a_step_stored_in_format_1_sets_nothing():
    """The file looks up `TABLE[x[3:] - 5]`, the running sum of that in a loop, and `TABLE[max(x[3:]) - 5]`."""
    program = pulsejit.compile(Path(__file__).parents[1] / "data" / "format1_lookups.nnef.tgz")
    results = streamed(program, [np.array([0, 0, 0, 5, 7, 6, 5])])
    assert [result.tolist() for result in results] == [[10, 30, 20, 10], [10, 40, 60, 70], [30]]
    assert statuses(program, [0, 0, 0, 5, 8, 6, 5])[-1] == abi.BAD_INDEX
