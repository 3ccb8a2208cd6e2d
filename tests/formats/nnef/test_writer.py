"""Saved graphs come back op for op, and run in tract."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
from helpers.nnef_graphs import (
    DATA,
    WHOLE,
    T,
    graph_of,
    lookahead,
    noise,
    recurrence,
    structure,
)
from helpers.support import assert_law, streamed
from helpers.tract_support import (
    HAS_TRACT,
    TractFailure,
    cut_into_pulses,
    needs_tract,
    real_frames,
    stepped,
    tract_run,
    tract_steps,
)

import pulsejit
from pulsejit import Composite, Graph
from pulsejit.formats import nnef
from pulsejit.formats.nnef.version import FORMAT_VERSION
from pulsejit.graph import Op, dims


def reloaded(graph, path):
    graph.save(path)
    return nnef.read(path)


@pytest.mark.parametrize("name", WHOLE)
def test_every_op_round_trips_and_runs_in_tract(tmp_path, name):
    graph, x = graph_of(WHOLE[name]), noise(1, 4, 13)
    loaded = reloaded(graph, tmp_path / "model.nnef.tar")
    assert structure(loaded) == structure(graph)
    if HAS_TRACT:
        assert_law(tract_run(tmp_path / "model.nnef.tar", [x]), graph.run(x))


def test_the_cases_cover_every_op():
    graphs = [graph_of(build) for build in WHOLE.values()]
    graphs += [graph_of(lambda g, x: g.noise(x.shape, 0))]  # saved in test_noise.py: tract cannot run it
    graphs += [graph_of(build).transform("pulse") for build, _ in PULSED.values()]

    def leaves(kind):
        own = [found for found in kind.__subclasses__() if found.__module__.startswith("pulsejit.graph")]
        return {leaf for found in own for leaf in leaves(found)} or {kind}

    assert leaves(Op) == {type(node.op) for graph in graphs for node in graph.nodes}


def settling(graph, x):
    graph.properties.update(rate=16_000, settle=6)
    return recurrence(graph, lookahead(graph, x))[0]


# Each with whether tract has the ops for it.
PULSED = {
    "convs": (lambda g, x: x + lookahead(g, lookahead(g, x)), True),
    "max pool": (lambda g, x: g.pool("max", lookahead(g, x), [3], strides=2, pads=[(1, 1)]), True),
    "deconv": (lambda g, x: g.deconv(lookahead(g, x), noise(4, 2, 5), strides=2), True),
    "overlap-add": (lambda g, x: g.overlap_add(g.window(lookahead(g, x), 2, 3), 2, 2, 5), True),
    "edge": (lambda g, x: lookahead(g, g.pad(lookahead(g, x), 2, 5, 2, "edge")), True),
    "recurrence": (lambda g, x: recurrence(g, lookahead(g, x))[0], True),
    "positions": (lambda g, x: x * g.cast(g.range(0, T) % 3, "f4"), True),
    "reflection": (lambda g, x: g.pad(x, 2, 3, 3, "reflect"), False),
    "finals": (lambda g, x: [*recurrence(g, x), g.reduce("mean", x, [2])], False),
    "settle": (settling, False),
}


@pytest.mark.parametrize("name", PULSED)
def test_pulsed_graphs_round_trip_and_step_in_tract(tmp_path, name):
    build, in_tract = PULSED[name]
    graph, x, path = graph_of(build), noise(1, 4, 23), tmp_path / "model.nnef.tgz"
    pulsed = graph.transform("pulse", pulse=2)
    loaded = reloaded(pulsed, path)
    assert structure(loaded) == structure(pulsed)
    assert (loaded.schedule, loaded.properties) == (pulsed.schedule, pulsed.properties)
    program = pulsejit.compile(path)
    assert_law(streamed(program, [x]), graph.run(x))
    steps = cut_into_pulses(program, [x])
    if HAS_TRACT and in_tract:
        assert_law(
            *(real_frames(program, run) for run in (tract_steps(path, steps), stepped(program, steps)))
        )
    elif HAS_TRACT:
        with pytest.raises(TractFailure, match="Registry not found"):
            tract_steps(path, steps)


@needs_tract
def test_tract_honours_settle_and_pulsejit_keeps_it(tmp_path):
    def build(graph, x):
        return [settling(graph, x) * graph.cast(graph.range(0, T), "f4"), graph.window(x, 2, 2, 2)]

    graph, x = graph_of(build), noise(1, 4, 9)
    loaded = reloaded(graph, tmp_path / "model")
    assert (structure(loaded), loaded.properties) == (structure(graph), {"rate": 16_000, "settle": 6})
    assert_law(tract_run(tmp_path / "model", [x]), graph.run(x))


def test_names_need_not_be_identifiers(tmp_path):
    graph, time = Graph(), dims.symbol("2 'long' \\ \"é\"")
    names = ["input.1", "input_1", "inference", "if", "", "T", 'a "b"\n#c']
    inputs = [graph.input(name, (time, "T")) for name in names]
    for name, wire in zip(names, inputs[::-1]):
        graph.output(name, wire * graph.cast(graph.dim_value(time), "f4"))
    graph.properties.update({"note": 'x"; \\', "widest": (2 * time, "table"), "gains": [0.5, 2]})
    loaded = reloaded(graph, tmp_path / "a b é.NNEF.TGZ")
    assert list(loaded.inputs) == list(loaded.outputs) == names
    assert (structure(loaded), loaded.properties) == (structure(graph), graph.properties)
    if HAS_TRACT:
        arrays = [noise(3, 2) + index for index in range(len(names))]
        assert_law(tract_run(tmp_path / "a b é.NNEF.TGZ", arrays), graph.run(*arrays))


@dataclass(frozen=True)
class Snake(Composite):
    def expand(self, graph, x, alpha):
        return x + graph.map("sin", x * alpha) ** 2 / float(
            2 if alpha.value is None else 2 * alpha.value.size
        )


@dataclass(frozen=True)
class Opaque(Op):
    def infer(self, x):
        return x


def test_a_users_composite_is_saved_as_its_expansion(tmp_path):
    graph, x = graph_of(lambda g, x: g.add(Snake(), g.add(Snake(), x, g.const(2.0)), x)), noise(1, 4, 5)
    assert_law(reloaded(graph, tmp_path / "model").run(x), graph.run(x))


def contents(path):
    return path.read_bytes() if path.is_file() else {entry.name: contents(entry) for entry in path.iterdir()}


@pytest.mark.parametrize("name", ["model", "model.nnef.tar", "model.nnef.tgz"])
def test_a_failed_save_leaves_what_was_there(tmp_path, monkeypatch, name):
    first, second = graph_of(WHOLE["conv"]), graph_of(WHOLE["deconv"])
    first.save(tmp_path / name)
    before, replace = contents(tmp_path), os.replace

    def full_disk(source, target):
        if not str(target).endswith(".dat"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with pytest.raises(pulsejit.ModelError, match="node 'opaque': NNEF has no spelling for Opaque"):
        graph_of(lambda g, x: g.add(Opaque(), x)).save(tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full_disk)
        for target in (name, f"new {name}"):
            with pytest.raises(pulsejit.Error, match="No space left"):
                second.save(tmp_path / target)
    assert contents(tmp_path) == before
    for target in (name, f"new {name}"):
        second.save(tmp_path / target)
    assert contents(tmp_path / name) == contents(tmp_path / f"new {name}")


def test_a_folder_of_other_files_is_not_written_into(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pulsejit.UsageError, match="holds other files"):
        graph_of(lookahead).save(tmp_path)


def format_sample(version):
    """What the files in tests/data hold: a pulsed graph with most of the ops that have fragments."""

    def build(graph, x):
        graph.properties.update(rate=16_000, settle=6)
        x = graph.conv(graph.pad(x, 2, 2, 1, "reflect"), np.cos(np.arange(48.0)).reshape(4, 4, 3))
        y = graph.overlap_add(graph.window(graph.cumsum(x, 2), 2, 3), 2, 2)
        y = graph.pool("max", y, [2], pads=[(1, 0)]) % 7 + graph.cast(graph.range(0, y.shape[2]) // 3, "f4")
        if version >= 2:
            wrapped = graph.cast(graph.range(0, y.shape[2]), "u2") * 30_000
            gain = graph.input("gain", (1,), initial=0.5)
            y = gain * (y + graph.cast(wrapped, "f4") / 30_000 + graph.noise(y.shape, seed=3))
        return [y, graph.reduce("sum", x, [2])]

    return graph_of(build)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_version_stays_readable(version):
    x = np.sin(np.arange(4 * 17, dtype=np.float32)).reshape(1, 4, 17)
    program = pulsejit.compile(DATA / f"format{version}.nnef.tgz")
    assert program.inputs[0].rate == 16_000
    arrays = [x, *(knob.copy() for knob in program.stream().inputs[1:])]
    assert [knob.item() for knob in arrays[1:]] == [0.5] * (version >= 2)
    assert_law(streamed(program, arrays), format_sample(version).run(*arrays))


def test_a_later_format_version_is_refused(tmp_path):
    graph_of(lookahead).save(tmp_path)
    text = (tmp_path / "graph.nnef").read_text()
    (tmp_path / "graph.nnef").write_text(text.replace(f"format {FORMAT_VERSION};", "format 99;"))
    with pytest.raises(pulsejit.ModelError, match=r"format version 99.*upgrade pulsejit"):
        nnef.read(tmp_path)
