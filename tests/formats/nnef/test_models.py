"""The shared models through NNEF: tract's files in pulsejit, and pulsejit's in both."""

from functools import cache

import numpy as np
import pytest
from helpers.nnef_graphs import structure
from helpers.support import (
    SHARED,
    assert_law,
    needs_shared,
    onnx_session,
    random_inputs,
    shared_models,
    streamed,
)
from helpers.tract_support import (
    TractFailure,
    cut_into_pulses,
    needs_tract,
    real_frames,
    stepped,
    tract_convert,
    tract_run,
)

import pulsejit
from pulsejit.formats import nnef

pytestmark = needs_shared
ENTRIES = {entry["name"]: entry for entry in shared_models() if entry["name"] != "gtcrn_simple"}
STREAMABLE = [entry["name"] for entry in shared_models("stream")]
ATTENTION = sorted(path.name for path in SHARED.glob("models/nnef/*"))


def shapes_of(entry):
    return {
        port["name"]: [entry.get("dims", {}).get(d, d) for d in port["shape"]] for port in entry["inputs"]
    }


def inputs_of(entry, length=None):
    ports = [{"scale": 0.1, **port} for port in entry["inputs"]]
    return random_inputs({**entry, "inputs": ports, "state": {}}, length or entry.get("lengths", [1])[0])


@cache
def imported(name):
    entry = ENTRIES[name]
    return pulsejit.load(entry["path"], shapes=shapes_of(entry), constants=entry.get("constants"))


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_graphs_stream_to_their_answers(name):
    folder = SHARED / "models" / "nnef" / name
    graph, answers = nnef.read(folder), np.load(folder / "io.npz")
    inputs, expected = [answers[port] for port in graph.inputs], [answers[port] for port in graph.outputs]
    assert_law(graph.run(*inputs), expected)
    assert_law(streamed(pulsejit.compile(folder, pulse=2), inputs), expected)


def converted(entry, path, steps, **options):
    try:
        return tract_convert(entry["path"], path, steps, shapes_of(entry), **options)
    except TractFailure as failure:
        pytest.skip(f"tract cannot write or run this model: {str(failure).splitlines()[0][:60]}")


@needs_tract
@pytest.mark.parametrize("name", ENTRIES)
def test_tracts_file_gives_tracts_output(tmp_path, name):
    inputs, path = inputs_of(ENTRIES[name]), tmp_path / "model.nnef.tar"
    (expected,) = converted(ENTRIES[name], path, [list(inputs.values())])
    assert_law(nnef.read(path).run(*inputs.values()), expected)


@needs_tract
@pytest.mark.parametrize("name", STREAMABLE)
def test_tracts_pulsed_file_steps_as_in_tract(tmp_path, name):
    entry, path = ENTRIES[name], tmp_path / "model.nnef.tar"
    options = {"pulse": entry["pulse"], "symbol": entry["symbol"]}
    converted(entry, path, [], **options)
    program = pulsejit.compile(path)
    steps = cut_into_pulses(program, inputs_of(entry, 6 * entry["pulse"]).values())
    expected = converted(entry, path, steps, **options)
    assert_law(real_frames(program, stepped(program, steps)), real_frames(program, expected))


@needs_tract
@pytest.mark.parametrize("name", ENTRIES)
def test_tract_runs_the_whole_signal_file(tmp_path, name):
    entry, path = ENTRIES[name], tmp_path / "model.nnef.tar"
    graph, inputs = imported(name), inputs_of(entry)
    graph.save(path)
    assert structure(nnef.read(path)) == structure(graph)
    pinned = {key: np.array(value) for key, value in entry.get("constants", {}).items()}
    expected = onnx_session(entry["path"]).run(list(graph.outputs), inputs | pinned)
    try:
        actual = tract_run(path, [inputs[port] for port in graph.inputs])
    except TractFailure:
        converted(entry, tmp_path / "own.nnef.tar", [list(inputs.values())])  # skips if tract fails alone too
        raise
    assert_law(actual, expected)


@pytest.mark.parametrize("name", STREAMABLE)
def test_pulsed_models_survive_saving(tmp_path, name):
    """The same ops and schedule compile to the same program, so speed, output and delay are kept."""
    pulsed = imported(name).transform("pulse", pulse=ENTRIES[name]["pulse"])
    pulsed.save(tmp_path / "model.nnef.tar")
    loaded = nnef.read(tmp_path / "model.nnef.tar")
    assert (structure(loaded), loaded.schedule) == (structure(pulsed), pulsed.schedule)


@pytest.mark.parametrize("pulsed", [False, True])
def test_a_saved_model_streams(tmp_path, pulsed):
    entry, path = ENTRIES["tdnn_edge"], tmp_path / "model.nnef.tgz"
    original, inputs = pulsejit.compile(entry["path"], pulse=entry["pulse"]), inputs_of(entry, 100)
    original.export(path) if pulsed else imported("tdnn_edge").save(path)
    program = pulsejit.compile(path, pulse=entry["pulse"])
    assert [port.delay for port in program.outputs] == [port.delay for port in original.outputs]
    assert_law(streamed(program, inputs), onnx_session(entry["path"]).run(None, inputs))


def test_a_model_streamed_by_hand_survives_saving(tmp_path):
    entry, path = ENTRIES["dtln_1"], tmp_path / "model"
    graph = pulsejit.load(imported("dtln_1"), state=entry["state"])
    graph.save(path)
    loaded = nnef.read(path)
    assert (structure(loaded), loaded.schedule) == (structure(graph), graph.schedule)
