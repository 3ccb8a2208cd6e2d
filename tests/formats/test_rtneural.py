"""RTNeural's JSON, against its published outputs and a sample-by-sample NumPy player."""

import json

import numpy as np
import pytest
import soundfile
from helpers.support import SHARED, assert_law, needs_shared, streamed

import pulsejit
from pulsejit import audio

PUBLISHED = SHARED / "models/published/rtneural"
RNG = np.random.default_rng(0)
SIGNAL = RNG.uniform(-1, 1, 40).astype(np.float32)


def layer(kind, width, *shapes, **options):
    weights = [RNG.uniform(-0.7, 0.7, shape).tolist() for shape in shapes]
    return {"type": kind, "activation": "", "shape": [None, None, width], "weights": weights, **options}


def saved(tmp_path, document, name="amp.json"):
    (tmp_path / name).write_text(json.dumps(document))
    return tmp_path / name


def capture(inputs, **extras):
    layers = [layer("gru", 4, (inputs, 12), (4, 12), (2, 12)), layer("dense", 1, (4, 1), (1,))]
    return {"in_shape": [None, None, inputs], "layers": layers, **extras}


def played(document, knobs):
    (kernel, recurrence, biases), (head, bias) = (
        [*map(np.array, one["weights"])] for one in document["layers"]
    )
    h, result = np.zeros(4), []
    for sample in SIGNAL * 10 ** (document.get("in_gain", 0) / 20):
        given, kept = [sample, *knobs] @ kernel + biases[0], h @ recurrence + biases[1]
        update, reset = 1 / (1 + np.exp(-(given + kept)[:8].reshape(2, 4)))
        h = update * h + (1 - update) * np.tanh(given[8:] + reset * kept[8:])
        result.append((h @ head + bias).item() + sample * document.get("in_skip", 0))
    return np.array(result) * 10 ** (document.get("out_gain", 0) / 20)


@needs_shared
@pytest.mark.parametrize("name", ["conv", "dense", "gru", "lstm"])
def test_published_models(name):
    x, expected = (np.loadtxt(PUBLISHED / f"{name}.{part}.csv")[None, None] for part in ("input", "expected"))
    assert_law(streamed(pulsejit.compile(PUBLISHED / f"{name}.json"), [x.astype(np.float32)]), [expected])


def test_a_capture_has_knobs_gains_and_a_skip(tmp_path):
    document = capture(3, in_skip=1, in_gain=-6, out_gain=3.5, metadata={"samplerate": "44100"})
    program = pulsejit.compile(saved(tmp_path, document, "amp.aidax"), 8, initial={"param2": 0.8})
    assert [port.name for port in program.inputs] == ["audio", "param1", "param2"]
    turned = [SIGNAL[None, None], np.float32([0.3]), np.float32([0.6])]
    assert_law(streamed(program, turned), [played(document, [0.3, 0.6])[None, None]])
    soundfile.write(tmp_path / "in.wav", SIGNAL, 44100, "FLOAT")
    audio.run(program, tmp_path / "in.wav", tmp_path / "out.wav")
    assert_law([soundfile.read(tmp_path / "out.wav")[0]], [played(document, [0, 0.8])])


@pytest.mark.parametrize(
    ("extras", "rate"), [({}, None), ({"in_skip": 0}, 48000), ({"samplerate": 8e3}, 8000)]
)
def test_the_rate(tmp_path, extras, rate):
    assert pulsejit.load(saved(tmp_path, capture(1, **extras))).rate == rate


def test_a_convolution_over_time_and_features(tmp_path):
    sizes = {"kernel_size_time": 2, "kernel_size_feature": 3, "dilation": 3, "strides": 2, "padding": "same"}
    counts = {"num_filters_in": 2, "num_features_in": 6, "num_filters_out": 4, "shape": [None, None, 3, 4]}
    conv = layer("conv2d", 0, (2, 3, 2, 4), (4,)) | sizes | counts
    x, (kernel, bias) = RNG.uniform(-1, 1, (9, 6, 2)), map(np.array, conv["weights"])
    padded = np.pad(x, [(3, 0), (0, 1), (0, 0)])
    expected = [
        [
            np.tensordot(padded[time : time + 4 : 3, place : place + 3], kernel, 3) + bias
            for place in (0, 2, 4)
        ]
        for time in range(9)
    ]
    graph = pulsejit.load(saved(tmp_path, {"in_shape": [None, None, 6, 2], "layers": [conv]}))
    assert_law(graph.run(x.reshape(9, 12).T[None]), [np.reshape(expected, (9, 12)).T[None]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"type": "unknown"}, r"layers\[0\].type: 'unknown' is not supported"),
        ({"activation": "relu"}, r"layers\[0\].activation: 'relu' is not supported"),
        ({"shape": [None, None, 5]}, r"layers\[0\].weights\[0\]\[0\]: expected a list of 15"),
        ({"weights": [[[1] * 12]]}, "expected 3 arrays, found 1"),
    ],
)
def test_a_fault_is_named_by_its_place(tmp_path, changes, message):
    document = capture(1)
    document["layers"][0] |= changes
    with pytest.raises(pulsejit.ModelError, match=message):
        pulsejit.load(saved(tmp_path, document))
