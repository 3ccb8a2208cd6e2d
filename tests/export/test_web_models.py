"""An amp capture and DeepFilterNet3 against their authors' outputs, and other kinds against onnxruntime."""

import json
import tarfile

import numpy as np
import pytest
import soundfile
import soxr
from helpers.browser import browser_on, needs_chromium
from helpers.support import (
    SHARED,
    assert_law,
    needs_shared,
    onnx_session,
    options_of,
    random_inputs,
    shared_models,
)
from helpers.web_hosts import adapted_in_node, needs_node, streamed_in_node

import pulsejit
from pulsejit.cli import main

pytestmark = [needs_shared, needs_node]
# The model, an input at 48 kHz, and the output that is expected.
CASES = {
    "amp": ("models/nam/wavenet_a1.nam", "models/nam/input.wav", "models/nam/wavenet_a1.expected.wav"),
    "denoise": (
        "models/published/DeepFilterNet3_onnx.tar.gz",
        "audio/noisy_48k.wav",
        "audio/noisy_48k.dfn3.wav",
    ),
}
FRAMES = 72000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "blank.html").write_text("<!doctype html>")
    for name, (model, *_) in CASES.items():
        main(["export", str(SHARED / model), "-o", str(folder / f"{name}.wasm")])
    return folder


@pytest.fixture(scope="module", params=["node", pytest.param("chromium", marks=needs_chromium)])
def host(request, site):
    """Gives a model's output for a signal at a rate, and its latency."""

    def in_node(name, x, rate):
        blocks, latency = adapted_in_node(site / f"{name}.wasm", x, rate)
        return np.concatenate([y for (y,) in blocks]), latency

    def in_chromium(name, x, rate):
        result = browser.play(f"{name}.mjs", x[None], rate)
        return result["channels"][0], result["latency"]

    if request.param == "node":
        yield in_node
    else:
        with browser_on(site) as browser:
            browser.open("blank.html")
            yield in_chromium


@pytest.mark.parametrize("rate", [48000, 44100])
@pytest.mark.parametrize("name", CASES)
def test_the_expected_output(host, name, rate):
    x, expected = (soundfile.read(SHARED / path, FRAMES, dtype="float32")[0] for path in CASES[name][1:])
    y, latency = host(name, soxr.resample(x, 48000, rate, "VHQ") if rate != 48000 else x, rate)
    if rate == 48000:
        assert_law([y[latency:]], [expected[: len(y) - latency]])
        return
    # Resamplers differ near the Nyquist frequency, so the band below 16 kHz is compared.
    got, wanted = soxr.resample(y[latency:], rate, 32000, "VHQ"), soxr.resample(expected, 48000, 32000, "VHQ")
    got, wanted = got[:-500], wanted[: len(got) - 500]
    assert 10 * np.log10(np.sum(wanted**2) / np.sum((got - wanted) ** 2)) > 55


@pytest.mark.parametrize("name", ["amp_lstm", "swa_transformer", "seanet_codec"])
def test_other_kinds_of_model_stream_exactly(name, tmp_path):
    (entry,) = (entry for entry in shared_models() if entry["name"] == name)
    program = pulsejit.compile(entry["path"], entry["pulse"], target="wasm32", **options_of(entry))
    program.export(tmp_path / "model.wasm")
    feeds = random_inputs(entry, entry["lengths"][1])
    actual = streamed_in_node(tmp_path / "model.wasm", program, [feeds[port.name] for port in program.inputs])
    assert_law(actual, onnx_session(entry["path"]).run(None, feeds))


def test_the_download_is_the_weights_and_at_most_300_kb(site):
    with tarfile.open(SHARED / CASES["denoise"][0]) as archive:
        weight_bytes = {"denoise": sum(file.size for file in archive if file.name.endswith(".onnx"))}
    weight_bytes["amp"] = 4 * len(json.loads((SHARED / CASES["amp"][0]).read_text())["weights"])
    for name, size in weight_bytes.items():
        assert sum((site / f"{name}.{suffix}").stat().st_size for suffix in ("wasm", "mjs")) < size + 300_000
