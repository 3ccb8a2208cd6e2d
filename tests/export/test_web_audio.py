"""The exported module as an AudioWorkletNode, and the example page, in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.browser import browser_on, needs_chromium
from helpers.embedded_models import amp, looked_up, with_knobs
from helpers.support import assert_close, assert_law, streamed
from helpers.web_hosts import needs_link

import pulsejit

pytestmark = [needs_chromium, needs_link]
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "web" / "index.html"


def detector():
    """Gives no audio, but two features for each 160 frames, which look one such frame ahead."""
    graph = pulsejit.Graph()
    x = graph.input("x", (1, 1, "T"))
    graph.output("features", graph.conv(x, np.random.default_rng(0).normal(0, 0.1, (2, 1, 320)), strides=160))
    return graph


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def browser(site):
    shutil.copy(EXAMPLE, site)
    (site / "blank.html").write_text("<!doctype html>")
    with browser_on(site) as browser:
        yield browser


@pytest.fixture
def page(browser):
    browser.open("blank.html")
    return browser


@pytest.fixture(scope="module")
def program(site):
    program = pulsejit.compile(amp(), 48, rate=16000)
    program.export(site / "denoise.wasm")
    return program


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32) / 4


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_node_runs_a_mono_model_on_each_channel_and_sounds_on_after_its_input(page, program, rate):
    x = noise(2, 3000)
    result = page.play("denoise.mjs", x, rate, frames=4096, channels=2)
    for channel, y in zip(np.pad(x, [(0, 0), (0, 1096)]), result["channels"], strict=True):
        adapter = program.adapter(128, rate=rate)
        assert_close([y], [adapter.process(channel.reshape(1, 1, -1))[0].ravel()])
        assert result["latency"] == adapter.latency


def test_a_stereo_model_and_a_stereo_source_into_a_mono_one(page, program, site):
    stereo, x = pulsejit.compile(amp(channels=2), 32), noise(2, 1024)
    stereo.export(site / "stereo.wasm")
    assert_close(page.play("stereo.mjs", x, 8000)["channels"], stereo.adapter(128).process(x[None])[0][0])
    (mixed,) = program.adapter(128).process(x.mean(0).reshape(1, 1, -1))
    assert_close(page.play("denoise.mjs", x, 16000)["channels"], mixed[0])


def test_interleaved_channels(page, site):
    graph, x = pulsejit.Graph(), noise(2, 256)
    graph.output("y", graph.input("x", ("T", 2)) * graph.const(np.float32([2, 3])))
    pulsejit.compile(graph, 32).export(site / "interleaved.wasm")
    assert_close(page.play("interleaved.mjs", x, 8000)["channels"], x * [[2], [3]])


def test_inputs_of_different_widths_are_each_mixed_as_the_browser_would(page, site):
    graph, widths = pulsejit.Graph(), [1, 2, 3, 4, 6]
    for width in widths:
        graph.output(f"y{width}", graph.input(f"x{width}", ("T", width)) * 2)
    pulsejit.compile(graph, 32, target="wasm32").export(site / "widths.wasm")
    body = """
    const { createNode } = await import("./widths.mjs");
    async function render(sources, port, throughModel) {
      const channelCount = given.widths[port], context = new OfflineAudioContext(channelCount, 128, 8000);
      const buffer = context.createBuffer(sources, 128, 8000), source = new AudioBufferSourceNode(context);
      for (let i = 0; i < sources; i++) buffer.copyToChannel(given.signal[i], i);
      source.buffer = buffer;
      source.start();
      const mixer = new GainNode(context, { gain: 2, channelCount, channelCountMode: "explicit" });
      if (throughModel) source.connect(await createNode(context), 0, port).connect(context.destination, port);
      else source.connect(mixer).connect(context.destination);
      const rendered = await context.startRendering();
      return Array.from({ length: channelCount }, (_, i) => rendered.getChannelData(i));
    }
    const pairs = [];
    for (const sources of given.widths) {
      for (const port of given.widths.keys()) {
        pairs.push([await render(sources, port, true), await render(sources, port, false)]);
      }
    }
    return pairs;
    """
    for ours, browsers in page.run(body, widths=widths, signal=list(noise(6, 128))):
        assert_close(ours, browsers)


def test_a_node_is_made_before_its_processor_and_refuses_bad_values(page, site):
    """A browser may put off making the processor until rendering starts. Here it is never made at all."""
    pulsejit.compile(with_knobs(), 1, rate=8000.5, target="wasm32").export(site / "odd_rate.wasm")
    pulsejit.compile(with_knobs(), 48, target="wasm32").export(site / "late.wasm")
    body = """
    const [late, oddRate] = await Promise.all([import("./late.mjs"), import("./odd_rate.mjs")]);
    const context = new OfflineAudioContext(1, 128, 44100), real = await late.createNode(context), errors = [];
    for (const value of [Infinity, 1e39, Float32Array.of(NaN)]) {
      try { real.setKnob("gain", value); } catch (error) { errors.push(String(error)); }
      errors.push(await late.createNode(context, { knobs: { gain: value } }).catch(String));
    }
    window.AudioWorkletNode = class extends EventTarget { port = new MessageChannel().port1; };
    const { latency } = await late.createNode(context);
    return [latency, errors, real.parameters.get("gain").value, await oddRate.createNode(context).catch(String)];
    """
    latency, errors, gain, refusal = page.run(body)
    assert latency == 32  # a pulse of 48, less the 16 frames that divide both it and a block of 128
    assert [error.startswith('RangeError: "gain" is an AudioParam') for error in errors] == [True] * 6
    assert gain == 0.5 and "cannot run at a rate of 44100" in refusal


def test_results_reach_the_main_thread(page, site):
    graph, x = detector(), noise(1, 3200)
    pulsejit.compile(graph, 320, rate=16000).export(site / "detector.wasm")
    results = page.play("detector.mjs", x, 16000, frames=4096)["results"]
    assert [result["first"] for result in results] == np.cumsum(
        [0, *(r["frames"] for r in results[:-1])]
    ).tolist()
    features = np.concatenate([result["values"].reshape(1, 2, -1) for result in results], 2)
    assert_close([features[..., :19]], graph.run(x[None]))


def test_knobs_faults_and_several_models_in_one_context(page, site):
    pulsejit.compile(with_knobs(), 1).export(site / "knobs.wasm")
    pulsejit.compile(looked_up(), 1).export(site / "table.wasm")
    body = """
    const urls = ["./knobs.mjs", "./knobs.mjs?again", "./table.mjs"];
    const [knobs, again, table] = await Promise.all(urls.map((x) => import(x)));
    const context = new OfflineAudioContext(1, 5 * 128, 8000), at = (block) => context.suspend((128 * block) / 8000);
    const first = await knobs.createNode(context, { knobs: { offset: 0.5 } });
    const second = await (await again.load()).createNode(context, { knobs: { gain: 1 } });
    const last = await table.createNode(context);
    const source = new ConstantSourceNode(context);
    source.connect(first).connect(second).connect(last).connect(context.destination);
    source.start();
    first.parameters.get("gain").setValueAtTime(1.5, 128 / 8000);
    const fault = new Promise((resolve) => last.addEventListener("fault", ({ detail }) => resolve(detail)));
    const delivered = () => new Promise((resolve) => setTimeout(resolve, 500)).then(() => context.resume());
    at(2).then(() => (second.setKnob("gain", 100), context.resume()));
    at(3).then(() => (second.setKnob("gain", 1.5), last.reset(), delivered()));
    at(4).then(() => (last.close(), context.resume()));
    const errors = await Promise.all(
      [{ channels: 0 }, { knobs: { gain: "loud" } }].map((options) => knobs.createNode(context, options).catch(String)),
    );
    const y = (await context.startRendering()).getChannelData(0);
    return [[0, 1, 2, 3, 4].map((block) => y[128 * block + 5]), await fault, errors];
    """
    levels, fault, errors = page.run(body)
    assert levels == [10, 20, 0, 30, 0] and "table" in fault
    assert "channels must be" in errors[0] and "takes a Float32Array" in errors[1]


def test_the_example_page_processes_a_file_and_a_microphone(browser, program, tmp_path):
    def status_once(words):
        body = """
        const status = document.getElementById("status");
        for (let i = 0; i < 1000 && !status.textContent.includes(given.words); i++) {
          await new Promise((resolve) => setTimeout(resolve, 30));
        }
        return status.textContent;
        """
        assert words in browser.run(body, words=words)

    x = noise(2000)
    soundfile.write(tmp_path / "noisy.wav", x, 16000, "FLOAT")
    browser.open("index.html")
    browser.choose_file("#file", tmp_path / "noisy.wav")
    status_once("Denoised noisy.wav")
    wave = browser.run("return new Uint8Array(await (await fetch(player.src)).arrayBuffer())")
    (tmp_path / "clean.wav").write_bytes(wave)
    y, rate = soundfile.read(tmp_path / "clean.wav")
    assert rate == 16000
    assert_law([y], [streamed(program, [x.reshape(1, 1, -1)])[0].ravel()])

    # The page's node is caught as it is made, and listened to.
    browser.run("""
    window.AudioWorkletNode = class extends AudioWorkletNode {
      constructor(context, ...rest) {
        super(context, ...rest);
        window.analyser = this.connect(new AnalyserNode(context, { fftSize: 32768 }));
      }
    };""")
    browser.click("#microphone")
    status_once("Listening at")
    body = """
    const samples = new Float32Array(32768), spread = () => Math.max(...samples) - Math.min(...samples);
    await new Promise((resolve) => setTimeout(resolve, 1000));  // past the model's own start
    for (let i = 0; i < 300 && spread() < 0.2; i++) {
      await new Promise((resolve) => setTimeout(resolve, 50));
      analyser.getFloatTimeDomainData(samples);
    }
    return spread();
    """
    assert browser.run(body) >= 0.2
    browser.click("#microphone")
    status_once("Stopped")
