"""Files through models: formats, rates, channels, lengths and failures."""

import io
import os
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers.support import assert_law

import pulsejit
from pulsejit import Graph, audio
from pulsejit.audio import passage, sizing
from pulsejit.audio_files import sndfile

TAPS = np.array([0.25, 1.5, 0.25])


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.4, 0.4, shape).astype(np.float32)


def filter_graph():
    graph = Graph()
    graph.output("y", graph.conv(graph.input("x", (1, 1, "T")), [[TAPS]], pads=[(1, 1)]))
    return graph


def filtered(wave):
    padded = np.pad(wave, ((1, 1), (0, 0)))
    return sum(tap * padded[index:][: len(wave)] for index, tap in enumerate(TAPS))


@pytest.fixture(scope="module")
def fir():
    return pulsejit.compile(filter_graph(), 64, rate=16000)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Small blocks, so that short files have seams."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(passage, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr("pulsejit.audio.arrays._COPY_BYTES", 1000)


def run(model, source, output="out.wav", **options):
    """Returns what the user was told."""
    notes = []
    audio.run(model, source, output, notify=notes.append, **options)
    return "\n".join(notes)


def saved(wave, name="in.wav", rate=16000, subtype="FLOAT"):
    soundfile.write(name, wave, rate, subtype)
    return name


def read(name="out.wav"):
    return soundfile.read(name, always_2d=True)[0]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        *(("in.wav", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        ("in.flac", None),
        ("in.ogg", None),
        ("in.mp3", None),
        ("é b.WAV", None),
    ],
)
def test_ordinary_stereo_files(fir, name, subtype, capfd):
    assert run(fir, saved(noise(9001, 2), name, subtype=subtype), "ö ut.WAV") == ""
    assert soundfile.info("ö ut.WAV").subtype == "FLOAT"
    assert_law([read("ö ut.WAV")], [filtered(read(name))])
    assert capfd.readouterr() == ("", "")


def test_an_mp3_has_no_gaps_at_the_seams(fir, capfd):
    """A tone leaves most of a frame's bits in the frames before it."""
    run(fir, saved(np.sin(np.arange(30000) / 20) / 2, "in.mp3", subtype=None))
    assert_law([read()], [filtered(read("in.mp3"))])
    assert capfd.readouterr().err == ""


def test_an_mp3_that_would_be_cut_short_is_refused(fir):
    source = Path(saved(noise(60000, 1), "in.mp3", subtype=None))
    source.write_bytes(source.read_bytes() * 2)
    with pytest.raises(pulsejit.Error, match=r"would stop at 3\.8 s"):
        run(fir, source)


@pytest.mark.parametrize("name", ["in.flac", "in.wav"])
def test_a_file_that_was_written_to_a_pipe_has_no_length(fir, name):
    wave = read(saved(noise(9001, 2), name, subtype="PCM_16"))
    content = bytearray(Path(name).read_bytes())
    if name == "in.flac":
        content[22:26] = bytes(4)  # STREAMINFO's total of samples
    else:
        content[4:8] = content[40:44] = b"\xff" * 4  # the sizes of the RIFF and data chunks
    Path(name).write_bytes(content)
    run(fir, name)
    assert_law([read()], [filtered(wave)])


def test_a_tag_after_the_samples_is_not_decoded(fir):
    source = Path(saved(noise(9001, 1), "in.flac", subtype=None))
    wave = read(source)
    source.write_bytes(source.read_bytes() + b"TAG".ljust(128, b" "))
    run(fir, source)
    assert_law([read()], [filtered(wave)])


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_named_pipe_is_opened_once(fir):
    content = Path(saved(noise(100, 1))).read_bytes()
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    run(fir, "pipe")
    assert_law([read()], [filtered(read("in.wav"))])


@pytest.mark.parametrize(
    ("output", "channels", "rate"),
    [
        ("out.ogg", 1, 384000),
        ("out.ogg", 256, 16000),
        ("out.flac", 9, 16000),
        ("out.mp3", 1, 96000),
        ("out.wve", 1, 16000),
        ("out.mpc2k", 1, 96000),
    ],
)
def test_what_a_format_cannot_hold_is_refused(fir, output, channels, rate):
    with pytest.raises(pulsejit.Error, match=f"cannot hold {channels} channel.* at {rate} Hz"):
        run(fir, saved(noise(100, channels), rate=rate), output)
    assert os.listdir() == ["in.wav"]


def test_a_raw_file_has_the_samples_that_were_asked_for(fir):
    wave = noise(3001, 2)
    run(fir, saved(wave), "out.raw", pcm="s16")
    assert_law([np.fromfile("out.raw", "<i2").reshape(-1, 2) / 32768], [filtered(wave)])


def test_a_header_is_not_taken_for_samples(fir, monkeypatch):
    content = Path(saved(noise(100, 1))).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    with pytest.raises(pulsejit.Error, match="header"):
        run(fir, "-")


def test_outputs_keep_their_names_in_an_archive():
    graph, names = Graph(), ["/dec/Tanh_output_0", "a//b", "../c"]
    x = graph.input("x", (1, "T"))
    for gain, name in enumerate(names, 2):
        graph.output(name, x * gain)
    run(graph, saved(noise(100, 1)), "out.npz", pulse=4)
    with np.load("out.npz") as results:
        assert_law([results[name] for name in names], [read("in.wav").T * gain for gain in (2, 3, 4)])


def test_no_option_is_ignored_silently(fir):
    source = saved(noise(10, 1))
    assert "44100 Hz is not used: in.wav has its own" in run(fir, source, sample_rate=44100)
    assert run(fir, source, sample_rate=16000, pulse=64) == ""
    for name, value in (("settle", 100), ("pulse", 3), ("sample_rate", np.nan), ("sample_rate", "fast")):
        with pytest.raises(pulsejit.Error, match=f"{name}="):
            run(fir, source, **{name: value})


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("length", [0, 1, 2, 5003])
def test_the_output_has_the_inputs_length_and_rate(fir, rate, length):
    wave = noise(length, 2)
    assert ("resampling" in run(fir, saved(wave, rate=rate))) == (rate != 16000)
    assert (read().shape, soundfile.info("out.wav").samplerate) == (wave.shape, rate)
    if length > 2:
        expected = soxr.resample(filtered(soxr.resample(wave, rate, 16000)), 16000, rate)
        assert_law([read()[: length - 3]], [expected[: length - 3]])


def test_a_model_without_a_rate_says_what_it_assumed_and_gets_a_fast_pulse():
    wave = noise(3000, 1)
    assert "22050 Hz" in run(filter_graph(), saved(wave, rate=22050))
    assert_law([read()], [filtered(wave)])
    assert sizing.fast_pulse(filter_graph()) >= 64


def test_nothing_is_clipped_or_rounded_silently(fir):
    source = saved(np.full((100, 1), 0.9))
    assert run(fir, source) == ""
    assert read().max() == pytest.approx(1.8)
    told = run(fir, source, "out.flac")
    assert "24 bits" in told and "100 samples were clipped" in told and "1.8" in told
    assert read("out.flac").min() > 0.999
    assert "loss" in run(fir, source, "out.ogg")


@pytest.mark.parametrize(("pcm", "dtype", "scale"), [("f32", "<f4", 1), ("s16", "<i2", 1 << 15)])
def test_pipes(fir, pcm, dtype, scale, monkeypatch, capsysbinary):
    samples = (noise(3001, 3) * scale).astype(dtype)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(samples.tobytes())))
    assert ("rounded" in run(fir, "-", "-", channels=3, pcm=pcm)) == (pcm == "s16")
    piped = np.frombuffer(capsysbinary.readouterr().out, dtype).reshape(-1, 3)
    assert_law([piped / scale], [filtered(samples / scale)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"12345")))
    with pytest.raises(pulsejit.Error, match="inside a frame"):
        run(fir, "-", pcm=pcm)


def test_channels_lie_on_a_new_axis_of_an_array(fir):
    wave = noise(2500, 2)
    run(fir, saved(wave), "out.npy")
    assert_law([np.load("out.npy")], [filtered(wave).T[:, None, None]])


@pytest.mark.parametrize("shape", [(2500,), (1, 1, 2500), (0,)])
def test_arrays_may_lack_axes_of_one(fir, shape):
    wave = noise(*shape)
    np.save("in.npy", wave.astype(">f8"))
    run(fir, "in.npy", "out.npy")
    assert_law([np.load("out.npy")], [filtered(wave.reshape(-1, 1)).reshape(1, 1, -1)])


def test_several_inputs_and_a_final_output():
    graph = Graph()
    y = graph.input("a", (3, "T", 2)) * graph.input("gain", (2,)) + graph.input("b", (1, "T", 1))
    graph.output("y", y)
    graph.output("peak", graph.reduce("max", y, [1], keepdims=False))
    program, arrays = (
        pulsejit.compile(graph, 4),
        {"a": noise(3, 701, 2), "gain": noise(2), "b": noise(1, 701, 1)},
    )
    np.savez("in.npz", **arrays)
    run(program, "in.npz", "out.npz")
    with np.load("out.npz") as results:
        assert_law([results["y"], results["peak"]], graph.run(arrays))
    assert "only the first output" in run(program, "in.npz", "out.npy")
    with pytest.raises(pulsejit.Error, match="is not audio"):
        run(program, "in.npz", "out.wav")
    with pytest.raises(pulsejit.Error, match="also takes"):
        run(program, saved(noise(5, 1)))
    np.savez("in.npz", **{**arrays, "b": noise(1, 300, 1)})
    with pytest.raises(pulsejit.Error, match="not one signal"):
        run(program, "in.npz", "out.npz")


def test_a_stereo_model_and_a_vocoder():
    graph = Graph()
    graph.output("y", graph.deconv(graph.input("x", (1, 2, "T")), noise(2, 1, 3), strides=3))
    program, wave = pulsejit.compile(graph, 8), noise(999, 2)
    run(program, saved(wave))
    assert soundfile.info("out.wav").samplerate == 48000
    assert_law([read().T[None]], graph.run(wave.T[None]))
    with pytest.raises(pulsejit.Error, match=r"has 1 channel.*takes 2"):
        run(program, saved(noise(9, 1)))
    np.save("in.npy", wave.T)
    with pytest.raises(pulsejit.Error, match="--sample-rate"):
        run(program, "in.npy")
    run(program, "in.npy", sample_rate=22050)
    assert soundfile.info("out.wav").samplerate == 22050
    with pytest.raises(pulsejit.Error, match="is not audio"):
        run(program, "in.npy", sample_rate=50)


def test_a_length_that_the_model_refuses_is_padded_and_cropped():
    graph = Graph()
    x = graph.input("x", (1, 1, "T"))
    graph.output("y", x + graph.deconv(graph.conv(x, noise(2, 1, 8), strides=8), noise(2, 1, 8), strides=8))
    program = pulsejit.compile(graph, 16, rate=16000)
    for length in (0, 1, 1003, 1008):
        wave = noise(length, 1)
        assert ("silence" in run(program, saved(wave))) == bool(length % 8)
        (expected,) = graph.run(np.pad(wave.T, ((0, 0), (0, 8 - length % 8)))[None])
        assert_law([read()], [expected[0].T[:length]])


def test_memory_does_not_grow_with_the_file(fir):
    saved(noise(1_000_000, 1))
    for source, output in (("in.wav", "out.wav"), ("in.wav", "a.npy"), ("a.npy", "b.npy")):
        tracemalloc.start()
        run(fir, source, output)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1_000_000


def test_a_failure_leaves_the_old_output_and_nothing_else(fir, tmp_path, monkeypatch):
    source = saved(noise(9000, 1))
    (tmp_path / "out.wav").write_text("old")
    monkeypatch.setattr(sndfile, "_SMALL_BYTES", 10000)
    with pytest.raises(pulsejit.Error, match="rf64"):
        run(fir, source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.wav", "out.wav"]
    assert (tmp_path / "out.wav").read_text() == "old"


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("in.wav", "in.wav", "overwrite"),
        ("in.wav", "link.wav", "overwrite"),
        ("empty.wav", "out.flac", "is empty"),
        ("in.wav", "out.txt", "end it in"),
        ("in.wav", "none/out.wav", "no folder"),
        ("in.wav", "folder.wav", "not a regular file"),
        ("none.wav", "out.wav", "No such file"),
        ("text.wav", "out.wav", "as audio"),
        ("text.npy", "out.npy", "not a NumPy file"),
        ("text.raw", "out.wav", "no header"),
        ("wide.npy", "out.npy", "does not fit"),
        ("in.wav", "out.paf", "end it in"),
        (None, "out.wav", "takes paths"),
    ],
)
def test_bad_files(fir, source, output, message, tmp_path):
    saved(noise(10, 1))
    saved(noise(0, 1), "empty.wav")
    np.save("wide.npy", noise(10, 2))
    (os.link if os.name == "nt" else os.symlink)(
        "in.wav", "link.wav"
    )  # Windows keeps the latter for administrators
    (tmp_path / "folder.wav").mkdir()
    for suffix in ("wav", "npy", "raw"):
        (tmp_path / f"text.{suffix}").write_text("not audio")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(pulsejit.Error, match=message):
        run(fir, source, output)
    assert sorted(tmp_path.iterdir()) == before
