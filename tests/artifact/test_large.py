"""Weights are kept once, and shared. The thresholds are lowered, so that small models stand for large ones."""

import mmap
import os
import pickle

import numpy as np
import pytest
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit import limits
from pulsejit.artifact import cache, graphs
from pulsejit.artifact.machine import select
from pulsejit.codegen import library
from pulsejit.lower import costs

X = np.random.default_rng(1).standard_normal((1, 130, 12), "f")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    library.kernel_ir(select().width)  # so that it is not cached in the folder
    monkeypatch.setenv("PULSEJIT_CACHE_DIR", str(tmp_path / "cache"))
    # These two treat a small model as a large one is treated.
    monkeypatch.setattr(cache, "MAPPED_BYTES", 1 << 19)
    monkeypatch.setattr(costs, "INT24_MODEL_BYTES", range(0))
    return tmp_path / "cache"


def model():
    """No extent is a whole number of vectors, so that packing pads."""
    rng, graph = np.random.default_rng(0), pulsejit.Graph()
    x = graph.conv(graph.input("x", (1, 130, "T")), rng.normal(0, 0.05, (301, 130, 3)), pads=[(2, 0)])
    x = graph.matmul(graph.transpose(graph.map("tanh", x), (0, 2, 1)), rng.normal(0, 0.05, (301, 517)))
    graph.output("y", x)
    return graph


def programs_entry(folder):
    """The other one holds only its code."""
    return max(folder.iterdir(), key=lambda path: path.stat().st_size)


def test_an_entry_holds_the_weights_once_and_still_gives_the_graph(folder):
    program = pulsejit.compile(model(), 3)
    entry = programs_entry(folder)
    assert len(program.artifact.graph) + len(program.artifact.whole) < 20_000
    assert entry.stat().st_size < 1.3 * 4 * (301 * 130 * 3 + 301 * 517)
    if os.name == "posix":  # Windows does not remove a mapped file
        cache.clear()
    expected = model().transform("pulse", pulse=3)
    for each in (program, pickle.loads(pickle.dumps(program))):
        ours, theirs = (
            sorted(
                wire.value.tobytes()
                for node in graph.live_nodes()
                for wire in node.outputs
                if wire.value is not None
            )
            for graph in (each.graph, expected)
        )
        assert ours == theirs
        assert_law(streamed(each, [X]), model().run(X))


def test_a_constant_that_packing_does_not_give_back_is_stored():
    graph, values = pulsejit.Graph(), np.random.default_rng(0).standard_normal(4096, "f")
    graph.output("y", graph.const(values))
    whole, half = (graphs.View(0, values.dtype, 0, [count], [1]) for count in (4096, 2048))
    assert len(graphs.stored_pulsed(graph, values.tobytes(), [(values, whole)])) < 2000
    assert len(graphs.stored_pulsed(graph, values.tobytes(), [(values, half)])) > values.nbytes


@pytest.mark.skipif(os.name != "posix", reason="Windows does not remove a mapped file")
def test_mapped_weights_outlive_their_entry(folder):
    cold, warm = (pulsejit.compile(model(), 3) for _ in range(2))
    for program in (cold, warm):
        assert isinstance(program.artifact.weights.obj, mmap.mmap)
        assert np.shares_memory(program.native.weights, np.frombuffer(program.artifact.weights, np.uint8))
        assert program.native.weights_address % 64 == 0
    entry = programs_entry(folder)
    cache.write(entry.stem, None, {})
    assert_law(streamed(warm, [X]), model().run(X))
    cache.clear()
    assert_law(streamed(cold, [X]), model().run(X))


def test_one_wrong_bit_in_a_mapped_entry_is_a_miss(folder):
    cache.write("entry", None, {"weights": bytes(1 << 20)})
    assert cache.read("entry")
    with (folder / "entry.pulsejit").open("r+b") as file:
        file.seek(700_000)
        file.write(b"\1")
    assert cache.read("entry") is None


def test_an_entry_past_the_bound_pushes_out_no_other(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1000)
    cache.write("small", None, {})
    cache.write("large", None, {"weights": bytes(1000)})
    assert [path.stem for path in folder.iterdir()] == ["small"]


def test_a_library_that_could_not_link_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LIBRARY_BYTES", 1000)
    with pytest.raises(pulsejit.UsageError, match="within 2 GiB"):
        pulsejit.compile(model(), 3).export(tmp_path / "big.o")
    assert not list(tmp_path.glob("big*"))
