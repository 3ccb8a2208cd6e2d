"""Both kinds of plug-in, in the hosts of `helpers.plugin_hosts`. The oracle is NumPy."""

import ctypes
import struct

import numpy as np
import pytest
import soxr
from helpers.models import noise
from helpers.plugin_hosts import UNKNOWN, Ladspa, Vst3, block_of, call, in_blocks, needs_linker
from helpers.support import assert_close

import pulsejit

pytestmark = needs_linker
TAPS = np.float32([0.2, -0.3, 0.9, 0.4, 0.1])
RAMP = 2400  # 50 ms
RANGES = {"gain": (0, 2), "tone": (-1, 3), "mode": (0, 3)}


def amp():
    """A filter that looks two frames ahead, with a knob of each kind."""
    graph = pulsejit.Graph()
    gain = graph.input("gain", (1,), initial=0.7)
    x = graph.input("x", (1, 1, "T"))
    tone = graph.input("tone", (2,), "float64", initial=0)
    mode, flip = (
        graph.input("mode", (1,), "int64", initial=1),
        graph.input("flip", (1,), "bool", initial=False),
    )
    y = graph.conv(x, TAPS.reshape(1, 1, -1), pads=[(2, 2)]) * gain * graph.cast(mode, "float32")
    y = y * (1 - 2 * graph.cast(flip, "float32")) + graph.cast(graph.slice(tone, 0, 1, 1), "float32")
    graph.output("level", graph.cast(x, "int32"))
    graph.output("y", y)
    return pulsejit.compile(graph, 16, rate=48000)


def filtered(audio, latency, gain=0.7):
    return late(gain * np.array([np.correlate(channel, TAPS, "same") for channel in audio]), latency)


def late(audio, latency):
    return np.pad(audio, [(0, 0), (latency, 0)])[:, : audio.shape[1]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("plugins"), amp()
    program.export(folder / "amp.vst3", ranges=RANGES)
    program.export(folder / "amp.so", format="ladspa", ranges=RANGES)
    graph = pulsejit.Graph()  # it is stereo and interleaved, and has no rate
    graph.output("y", graph.matmul(graph.input("x", ("T", 2)), np.float32([[1, 2], [3, 4]])))
    (folder / "other").mkdir()
    pulsejit.compile(graph, 5).export(folder / "other" / "amp.vst3")
    pulsejit.compile(graph, 5).export(folder / "other" / "amp.so", format="ladspa")
    return folder


@pytest.fixture(params=["ladspa", "vst3"])
def load(request, folder):
    plugins = []

    def load(rate=48000, other=False):
        place, channels = (folder / "other", (2, 2)) if other else (folder, (1, 1))
        ladspa = request.param == "ladspa"
        plugins.append(Ladspa(place / "amp.so", rate) if ladspa else Vst3(place / "amp.vst3", rate, channels))
        return plugins[-1]

    yield load
    for plugin in plugins:
        plugin.close()


@pytest.mark.parametrize(("block", "frames"), [(1, 200), (37, 5000), (300_000, 300_000)])
@pytest.mark.parametrize("in_place", [False, True])
def test_any_block_gives_the_models_output_a_latency_late(load, block, frames, in_place):
    plugin, x = load(), noise(1, frames)
    assert plugin.latency == 2 + 15
    assert plugin.process(x[:, :0]).size == 0
    assert_close(in_blocks(lambda part: plugin.process(part, in_place), x, block), filtered(x, 17))


@pytest.mark.parametrize("rate", [44100, 96000])
def test_another_rate_is_resampled_and_the_latency_is_exact(load, rate):
    plugin, x = load(rate), soxr.resample(noise(4000) * np.hanning(4000), 24000, rate)[None]
    expected = soxr.resample(filtered(soxr.resample(x.T, rate, 48000).T, 0).T, 48000, rate).T
    y = in_blocks(plugin.process, x, 113)
    np.testing.assert_allclose(y[:, :7000], late(expected, plugin.latency)[:, :7000], atol=1e-3)


def test_a_rate_that_cannot_be_run_is_declined(load):
    with pytest.raises(OSError, match="declined"):
        load(10)


def test_instances_and_models_of_the_same_name_are_independent(load):
    first, second, other, x = load(), load(), load(44100, other=True), noise(2, 600)
    second.set("gain", 2)
    y = in_blocks(
        lambda part: np.vstack([first.process(part[:1]), second.process(part[1:]), other.process(part)]),
        x,
        50,
    )
    assert_close(y[:2], [filtered(x, 17)[0], filtered(x, 17, 2)[1]])
    assert_close(y[2:], late(np.float32([[1, 3], [2, 4]]) @ x, 4))


def test_a_reset_forgets_the_audio_and_keeps_the_knobs(load):
    plugin, x = load(), noise(1, 300)
    plugin.set("gain", 1.5)
    plugin.process(noise(1, 77, seed=1))
    plugin.reset()
    assert_close(plugin.process(x), filtered(x, 17, 1.5))


def test_each_kind_of_knob_reaches_the_model_within_its_range(load):
    plugin, x = load(), noise(1, 300)
    for name, value in {"gain": 50, "tone 1": -1, "tone 2": 2.5, "mode": 2.8, "flip": 1}.items():
        plugin.set(name, value)
    assert_close(plugin.process(x), late(filtered(x, 0, -2 * 3) + 2.5, 17))


def test_a_knob_moves_along_a_ramp(load):
    plugin, x = load(), np.ones((1, 2 * RAMP)) / TAPS.sum()
    plugin.process(x)
    plugin.set("gain", 2)
    (y,) = plugin.process(x)
    np.testing.assert_allclose(
        y, np.interp(np.arange(len(y)), [17, 17 + RAMP], [0.7, 2]), atol=1.3 * 24 / RAMP
    )
    assert y[-1] == pytest.approx(2)


def test_bypass_fades_to_the_input_with_the_same_latency_and_back(load):
    plugin, x = load(), noise(1, 9000)
    y = []
    for bypass, part in zip((0, 1, 0), np.split(x, 3, 1)):
        plugin.set("Bypass", bypass)
        y.append(in_blocks(lambda block: plugin.process(block, in_place=True), part, 211))
    dry = np.interp(np.arange(1, 9001), [3000, 3000 + RAMP, 6000, 6000 + RAMP], [0, 1, 1, 0])
    assert_close(np.hstack(y), dry * late(x, 17) + (1 - dry) * filtered(x, 17))


def test_a_bypass_from_the_start_is_exact_at_any_rate(load):
    plugin, x = load(44100), noise(1, 5000)
    plugin.set("Bypass", 1)
    np.testing.assert_array_equal(in_blocks(plugin.process, x, 333), late(x, plugin.latency))


def test_samples_and_knobs_that_are_not_numbers_do_no_harm(load):
    plugin, x = load(), noise(1, 100)
    plugin.set("gain", np.nan)
    x[0, 5] = 0
    assert_close(plugin.process(np.where(x, x, np.inf)), filtered(x, 17))


def test_ladspa_describes_itself(folder):
    plugin = Ladspa(folder / "amp.so")
    described = plugin.descriptor
    assert (described.label, described.id, described.properties) == (b"amp", 15107295, 4)
    assert not plugin.find(1)
    defaults = {name: value.item() for name, value in plugin.controls.items()}
    expected = {"gain": 0.7, "tone 1": 0, "tone 2": 0, "mode": 1, "flip": 0, "Bypass": 0, "latency": 0}
    assert list(defaults) == list(expected) and defaults == pytest.approx(expected)
    assert (described.hints[3].lower, described.hints[3].upper) == (-1, 3)


def test_a_ladspa_switch_is_on_for_any_value_above_zero(folder):
    plugin, x = Ladspa(folder / "amp.so"), noise(1, 100)
    plugin.set("flip", 0.1)
    assert_close(plugin.process(x), filtered(x, 17, -0.7))


def test_ladspa_only_reports_its_latency_while_audio_is_not_connected(folder):
    plugin = Ladspa(folder / "amp.so")
    plugin.descriptor.run(plugin.handle, 64)
    assert plugin.controls["latency"] == 17


def test_vst3_is_silent_while_its_input_has_no_buffers(folder):
    plugin, played = Vst3(folder / "amp.vst3"), np.ones((1, 64), "f")
    block = block_of(played, played)
    block.contents.inputs.contents.channels[0] = None
    assert call(plugin.processor, 9, block) == 0
    assert not played.any()


@pytest.mark.parametrize("inputs", [1, 2])
def test_vst3_runs_a_mono_model_on_a_stereo_track(folder, inputs):
    plugin, x = Vst3(folder / "amp.vst3", channels=(inputs, 2)), noise(inputs, 500)
    assert_close(in_blocks(plugin.process, x, 70), np.broadcast_to(filtered(x, 17), (2, 500)))
    assert not plugin.arrange(2, 1) and not plugin.arrange(6, 6)
    assert not Vst3(folder / "other" / "amp.vst3", channels=(2, 2)).arrange(1, 1)


def test_vst3_automation_starts_at_its_own_frame(folder):
    whole, cut, x = Vst3(folder / "amp.vst3"), Vst3(folder / "amp.vst3"), noise(1, 9000)
    parts = []
    for frame, gain in ((0, 1), (3000, 2), (6000, 0)):
        whole.set("gain", gain, frame)
        cut.set("gain", gain)
        parts.append(cut.process(x[:, frame : frame + 3000]))
    assert_close(whole.process(x), np.hstack(parts))


def test_vst3_shows_and_reads_values(folder):
    plugin = Vst3(folder / "amp.vst3")
    shown = [
        ("gain", 0.35, "0.700"),
        ("tone 1", 0.2, "-0.200"),
        ("mode", 2 / 3, "2"),
        ("Bypass", 1, "On"),
        ("flip", 0, "Off"),
    ]
    for name, share, text in shown:
        assert plugin.shown(name, share) == text
        assert plugin.typed(name, text) == pytest.approx(share)
    assert [plugin.typed("gain", text) for text in (" +1,5 dB", "9" * 400, "loud", "")] == [
        0.75,
        1,
        None,
        None,
    ]


def test_vst3_objects_answer_only_to_their_interfaces(folder):
    plugin, found = Vst3(folder / "amp.vst3"), ctypes.c_void_p(1)
    assert plugin.query(bytes(range(16))) is None
    assert plugin.query(UNKNOWN, plugin.controller) == plugin.query(UNKNOWN) == plugin.component.value
    assert call(plugin.factory, 6, bytes(16), UNKNOWN, ctypes.byref(found)) == -1 and not found


# Projects hold all of these. If one changes, people lose their plug-ins, settings or automation.
CLASS_ID = "c3ce42dd494f5349b86ec99c6b708078"
KEYS = {
    "gain": 862884237,
    "tone 1": 1006646962,
    "tone 2": 317567172,
    "mode": 1931565204,
    "flip": 656557131,
    "Bypass": 0,
}


def saved(values, version=1):
    entries = (struct.pack("<qd", KEYS.get(name, name), value) for name, value in values.items())
    return b"PJKNOBS\0" + struct.pack("<ii", version, len(values)) + b"".join(entries)


def test_identifiers_never_change(folder):
    plugin, retrained = Vst3(folder / "amp.vst3"), Vst3(folder / "other" / "amp.vst3", channels=(2, 2))
    assert plugin.class_id.hex() == retrained.class_id.hex() == CLASS_ID
    assert {name: key for name, (key, *_) in plugin.parameters.items()} == KEYS
    assert plugin.parameters["Bypass"][1:] == (1, 0, 0x10001)
    assert plugin.parameters["gain"][1:] == (0, pytest.approx(0.35), 1)


def test_saved_knobs_keep_their_format(folder):
    plugin, values = Vst3(folder / "amp.vst3"), dict(zip(KEYS, [1.5, -1, 0, 2, 0, 0]))
    for name, value in values.items():
        plugin.set(name, value)
    plugin.process(np.zeros((1, 0)))
    assert plugin.save() == saved(values)
    reopened, x = Vst3(folder / "amp.vst3"), noise(1, 100)
    assert reopened.load(saved(values))
    assert_close(reopened.process(x), filtered(x, 17, 3))


def test_saved_knobs_of_another_model_are_matched_by_name(folder):
    plugin = Vst3(folder / "amp.vst3")
    assert plugin.load(saved({"flip": 1}))
    assert plugin.load(saved({"mode": 99, 12345: 1, "gain": np.nan, "tone 2": 2}))
    assert [plugin.get(name) for name in KEYS] == pytest.approx([0.7, 0, 2, 3, 0, 0])


def test_a_saved_state_that_cannot_be_read_changes_nothing(folder):
    plugin, good = Vst3(folder / "amp.vst3"), saved({"gain": 0.25, "mode": 2})
    assert plugin.load(saved({"gain": 1.5}))
    before, endless = plugin.save(), good[:12] + b"\xff\xff\xff\x7f" + good[16:]
    for content in [
        *(good[:size] for size in range(len(good))),
        b"<xml>" * 20,
        saved({}, version=2),
        endless,
    ]:
        assert not plugin.load(content)
        assert plugin.save() == before
