"""Starting values stay with their knobs, whatever happens to the graph."""

import pickle

import numpy as np
import pytest

import pulsejit
from pulsejit import audio


def mixer(gain=0.5):
    graph = pulsejit.Graph()
    x = graph.input("x", ("T", 2))
    floor = graph.input("floor", (2,), initial=[-np.inf, 0.1])
    muted = graph.input("muted", (), bool, initial=False)
    graph.output(
        "y", graph.where(muted, 0, graph.map("max", x, floor) * graph.input("gain", (1,), initial=gain))
    )
    return graph


def saved(graph, folder):
    graph.save(folder / "mixer.nnef.tgz")
    return pulsejit.load(folder / "mixer.nnef.tgz")


@pytest.mark.parametrize(
    "change",
    [
        lambda graph, _: graph.optimize(),
        lambda graph, _: pulsejit.load(graph, settle=8).settled(),
        lambda graph, _: graph.transform("pulse", pulse=4),
        lambda graph, _: pickle.loads(pickle.dumps(graph)),
        lambda graph, _: audio.chain(graph),
        saved,
        lambda graph, folder: saved(graph.transform("pulse", pulse=4), folder),
    ],
)
def test_starting_values_survive(change, tmp_path):
    graph = change(mixer(), tmp_path)
    assert graph.initial.keys() == {"floor", "muted", "gain"}
    assert graph.initial_value("gain").tolist() == [0.5]
    assert np.array_equal(graph.initial_value("floor"), np.float32([-np.inf, 0.1]))
    assert graph.initial_value("muted").tolist() is False


def test_the_callers_own_value_wins():
    graph = pulsejit.Graph()
    wires = [graph.input(f"my_{name}", wire.shape, wire.dtype) for name, wire in mixer().inputs.items()]
    graph.set_initial("my_gain", 3)
    graph.call(mixer(), *wires)
    assert graph.initial_value("my_gain") == 3
    assert graph.initial_value("my_floor")[0] == -np.inf


def test_programs_that_differ_only_in_a_starting_value_are_told_apart():
    assert [pulsejit.compile(mixer(gain)).stream().inputs[-1][0] for gain in (0.5, 2)] == [0.5, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gian", 1),
        ("gain", [1, 2]),
        ("gain", [[1]]),
        ("gain", "loud"),
        ("gain", np.nan),
        ("gain", 1e50),
        ("muted", 2),
    ],
)
def test_a_value_that_does_not_fit_is_refused(name, value):
    with pytest.raises(pulsejit.UsageError, match=f"initial=.*{name}"):
        mixer().set_initial(name, value)


def test_a_signal_has_no_starting_value():
    graph = mixer()
    graph.set_initial("x", 1)
    with pytest.raises(pulsejit.UsageError, match="'x' streams"):
        pulsejit.compile(graph)
