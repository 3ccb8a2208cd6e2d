"""Trained and published models, compiled, against onnxruntime on the whole signal."""

import numpy as np
import pytest
from helpers.churning import churn
from helpers.support import (
    assert_law,
    needs_shared,
    onnx_session,
    options_of,
    random_inputs,
    shared_models,
    streamed,
)

import pulsejit

pytestmark = needs_shared


def each(*expects):
    return pytest.mark.parametrize("entry", shared_models(*expects), ids=lambda entry: entry["name"])


@each("stream")
def test_streams_exactly_at_three_pulses(entry):
    session = onnx_session(entry["path"])
    signals = [random_inputs(entry, length, seed=length) for length in entry["lengths"]]
    expected = [session.run(None, feeds) for feeds in signals]
    smallest = pulsejit.compile(entry["path"], **options_of(entry)).pulse
    pulses = list(dict.fromkeys([entry["pulse"], smallest, 7 * smallest, 2 * smallest]))[:3]
    for pulse in pulses:
        program = pulsejit.compile(entry["path"], pulse, **options_of(entry))
        for feeds, whole in zip(signals, expected):
            assert_law(streamed(program, feeds), whole)
        if entry.get("lookahead") == 0:
            assert {port.delay for port in program.outputs} == {0}


def calls(entry, blocks):
    """onnxruntime's outputs for each dict of inputs, the state fed back by hand."""
    session = onnx_session(entry["path"])
    names = [output.name for output in session.get_outputs()]
    state = {p["name"]: np.zeros(p["shape"], "f") for p in entry["inputs"] if p["name"] in entry["state"]}
    pinned = {name: np.array(value) for name, value in entry.get("constants", {}).items()}
    for feeds in blocks:
        results = dict(zip(names, session.run(None, {**feeds, **state, **pinned})))
        state = {name: results.pop(source) for name, source in entry["state"].items()}
        yield list(results.values())


@each("state")
def test_hand_streamed_models_step_as_onnxruntime_does(entry):
    stream = pulsejit.compile(entry["path"], **options_of(entry)).stream()
    blocks = [random_inputs(entry, seed=seed) for seed in range(30)]
    for feeds, expected in zip(blocks, calls(entry, blocks)):
        assert_law(stream.step(feeds), expected)


def test_silero_gets_its_old_samples():
    (entry,) = (entry for entry in shared_models() if entry["name"] == "silero_vad")
    options = options_of(entry) | {"shapes": {"input": (1, 576)}}
    program = pulsejit.compile(entry["path"], axes={"input": 1}, context={"input": 64}, **options)
    x = np.random.default_rng(0).standard_normal((1, 5000), np.float32) / 10
    padded = np.pad(x, [(0, 0), (64, 120)])
    blocks = [{"input": padded[:, start : start + 576]} for start in range(0, 5000, 512)]
    assert_law(streamed(program, [x]), [np.concatenate([y for (y,) in calls(entry, blocks)], 1)])


@each("refuse")
def test_refused_because_of_time(entry):
    with pytest.raises(pulsejit.Error, match=r"cannot stream node '.+'.*time"):
        pulsejit.compile(entry["path"], entry["pulse"], **options_of(entry))


@pytest.mark.parametrize(
    "name", ["dfn3_df_dec", "dtln_2", "swa_transformer", "conformer_chunked", "seanet_codec"]
)
def test_lanes_equal_streams(name):
    (entry,) = (entry for entry in shared_models() if entry["name"] == name)
    churn(pulsejit.compile(entry["path"], entry.get("pulse"), lanes=7, **options_of(entry)), steps=40)
