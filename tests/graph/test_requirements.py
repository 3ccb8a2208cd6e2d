"""A requirement on the length stays with the graph, wherever the graph goes."""

import ctypes
import pickle
import shutil

import numpy as np
import pytest
from helpers.models import graph_of, noise
from helpers.nnef_texts import LENGTH, model
from helpers.support import streamed

import pulsejit
from pulsejit.graph import dims

T = dims.symbol("T")


def limited():
    graph = graph_of(("T",), lambda g, x: x * 2)
    graph.require(T - 4, "it needs four frames")
    graph.require(20 - T, "it has twenty positions")
    return graph


def saved(graph, folder):
    graph.save(folder / "model")
    return pulsejit.load(folder / "model")


def in_a_loop(graph):
    def build(g, x):
        rows = g.unsqueeze(x, 0)
        return g.squeeze(g.loop(lambda body, row: body.call(graph, row), [], [rows])[0], 0)

    return graph_of(("S",), build)


WAYS = {
    "as it is": lambda graph, _: graph,
    "called": lambda graph, _: graph_of(("S",), lambda g, x: g.call(graph, x)[0]),
    "called in a loop": lambda graph, _: in_a_loop(graph),
    "optimized": lambda graph, _: graph.declutter().optimize(),
    "pickled": lambda graph, _: pickle.loads(pickle.dumps(graph)),
    "saved": saved,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_broken_requirement_raises(way, tmp_path):
    graph = WAYS[way](limited(), tmp_path)
    program = pulsejit.compile(graph, 4)
    for run in (graph.run, lambda x: streamed(program, [x])):
        for length in (4, 20):
            np.testing.assert_array_equal(run(noise(length))[0], 2 * noise(length))
        for length, reason in ((3, "four frames"), (21, "twenty positions")):
            with pytest.raises(pulsejit.Error, match=reason):
                run(noise(length))


@pytest.mark.parametrize("length", range(6))
def test_a_crop_of_more_than_the_signal_is_empty_and_can_be_padded(length):
    graph = graph_of(("T",), lambda g, x: g.pad(g.slice(x, 0, 4, T - 4), 0, 1, 1, value=7) * 2)
    x = noise(length)
    np.testing.assert_array_equal(graph.run(x)[0], 2 * np.pad(x[4:], 1, constant_values=7))


def test_a_length_taken_from_such_a_crop_raises():
    graph = graph_of(("T",), lambda g, x: g.reduce("mean", g.pad(g.slice(x, 0, 4, T - 4), 0, 1, 2), [0]))
    with pytest.raises(pulsejit.Error, match="too short"):
        graph.run(noise(3))


def test_an_output_that_a_short_signal_does_not_reach_is_empty():
    def build(g, x):
        return g.window(g.pad(g.reduce("sum", g.window(x, 0, 4), [1], keepdims=False), 0, 0, 3), 0, 5)

    assert graph_of(("T",), build).run(noise(2))[0].shape == (0, 5)


def test_a_call_restates_a_requirement_in_the_callers_length():
    graph = graph_of(("S",), lambda g, x: g.call(limited(), g.pad(x, 0, 2, 0))[0])
    assert pulsejit.compile(graph).longest[0] == 18
    with pytest.raises(pulsejit.ModelError, match="four frames"):
        graph_of((3,), lambda g, x: g.call(limited(), x)[0])


def test_graphs_that_differ_in_a_requirement_are_told_apart():
    assert limited().fingerprint() != graph_of(("T",), lambda g, x: x * 2).fingerprint()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C linker")
def test_a_c_host_cannot_end_at_a_length_that_is_not_taken(tmp_path):
    pulsejit.compile(limited(), 8).export(tmp_path / "amp.so")
    library = ctypes.CDLL(str(tmp_path / "amp.so"))
    memory = np.zeros(library.amp_state_size() + 4096, np.uint8)
    state = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 4096)
    library.amp_end.restype = ctypes.c_int64
    for length, is_taken in ((3, False), (4, True), (21, False)):
        library.amp_reset(state)
        steps = library.amp_end(state, ctypes.byref(ctypes.c_int64(length)), ctypes.byref(ctypes.c_int64()))
        assert (steps > 0) == is_taken


def test_a_clamped_slice_of_another_tool_is_required_too(tmp_path):
    body = f"{LENGTH} y = slice(x, axes = [2], begin = [n - 3], end = [n]);"
    graph = pulsejit.load(model(tmp_path, body))
    np.testing.assert_array_equal(graph.run(noise(1, 4, 5))[0], noise(1, 4, 5)[..., 2:])
    with pytest.raises(pulsejit.Error, match="slices another range"):
        graph.run(noise(1, 4, 2))


def test_a_model_whose_output_is_always_empty_compiles():
    program = pulsejit.compile(graph_of(("T",), lambda g, x: g.slice(x, 0, 0, 0)))
    assert streamed(program, [noise(5)])[0].shape == (0,)


def test_a_cut_keeps_the_requirements_of_the_nodes_that_it_keeps():
    graph = pulsejit.Graph()
    y = graph.input("x", ("T",)) * graph.input("gain", ())
    for name, least in (("first", 3), ("second", 5)):
        with graph.named(name):
            graph.require(y.shape[0] - least, f"{graph.blamed} needs {least} frames")
            graph.output(name, y := y + 1)
    part = pulsejit.load(graph, outputs=["first"], constants={"gain": 2})
    assert part.run(np.ones(3))[0].tolist() == [3, 3, 3]
    with pytest.raises(pulsejit.UsageError, match="'first' needs 3 frames"):
        part.run(np.ones(2))


def test_a_cut_keeps_the_requirement_of_a_test_that_was_decided():
    graph = pulsejit.Graph()
    x = graph.input("x", ("T",))
    with graph.named("if"):
        graph.dim_value(x.shape[0])
        graph.require(x.shape[0] - 3, f"{graph.blamed} takes another branch")
    graph.output("y", x * graph.input("gain", ()))
    with pytest.raises(pulsejit.UsageError, match="'if' takes another branch"):
        pulsejit.load(graph, constants={"gain": 2}).run(np.ones(2))
