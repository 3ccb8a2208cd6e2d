"""Live audio: the native callback by itself, and on a real JACK server."""

import ctypes
import ctypes.util
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.embedded_models import amp, looked_up, many_ports, table_limited
from helpers.jack_server import DEVICE, jack_server

import pulsejit
from pulsejit import Graph, UsageError
from pulsejit.audio.callback import DROPOUTS, Callback
from pulsejit.audio.live import Live

_PRIMING, _OUTPUT_UNDERFLOW = 16, 4
_TOOLS = shutil.which("jackd") and shutil.which("jack_wait") and ctypes.util.find_library("portaudio")
needs_jack = pytest.mark.skipif(
    not (_TOOLS and importlib.util.find_spec("sounddevice")),
    reason="needs the live extra, and Debian's jackd2 and libportaudio2",
)


def call(callback, heard, speakers, status=0):
    """As PortAudio calls it, on [frame, channel]."""
    pointer, long = ctypes.c_void_p, ctypes.c_ulong
    function = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, long, pointer, long, pointer)(
        callback.address
    )
    played = np.full((len(heard), speakers), np.nan, np.float32)
    assert function(heard.ctypes.data, played.ctypes.data, len(heard), None, status, callback.data) == 0
    return played


def channels_last():
    """Stereo as [time, channel], with a knob, and a level in front of the audio."""
    g = Graph()
    x = g.input("x", ("T", 2)) * g.input("gain", ())
    g.output("level", g.reduce("max", g.window(x, 0, 4, 4), [1]))
    g.output("y", x + g.pad(g.flip(x, 1), 0, 3, -3))
    return g


@pytest.mark.parametrize(("channels", "rate"), [(1, None), (2, None), (2, 44100)])
def test_the_callback_equals_the_adapter_on_any_blocks(channels, rate):
    program, rng = pulsejit.compile(amp(channels=channels), 48, rate=48000), np.random.default_rng(0)
    callback, adapter = Callback(program.adapter(rate=rate), 2), program.adapter(rate=rate)
    for frames in (1, 0, 47, 48, 32, 1024, 2500, 7):
        heard = rng.standard_normal((frames, channels), np.float32)
        expected = np.broadcast_to(adapter.process(heard.T[None])[0][0].T, (frames, 2))
        np.testing.assert_array_equal(call(callback, heard, 2), expected)
    # Numba's wrapper takes the GIL only if the function inside it returns an error.
    inner = callback.function.inspect_llvm().split("\ndefine ")[1]
    assert set(re.findall(r"ret i32 (\S+)", inner)) == {"0"}
    assert not re.search(r"@(NRT_|Py|numba_)", inner)


def test_fixed_blocks_a_knob_and_dropouts():
    program, rng = pulsejit.compile(channels_last(), 16), np.random.default_rng(0)
    driven, adapter = program.adapter(8), program.adapter(8)
    callback = Callback(driven, 2)
    for gain, status, frames in ((1, _PRIMING, 8), (2, _OUTPUT_UNDERFLOW, 8), (3, 0, 2056)):
        heard, driven.stream.inputs[1][...] = rng.standard_normal((frames, 2), np.float32), gain
        np.testing.assert_array_equal(call(callback, heard, 2, status), adapter.process(heard, gain)[1])
    assert callback.counters[DROPOUTS] == 1
    assert not call(callback, heard[:5], 2).any()
    assert callback.counters[DROPOUTS] == 2


def test_the_callback_takes_nan_as_zero_and_falls_silent_at_a_bad_index():
    adapter = pulsejit.compile(looked_up(), 2).adapter(2)
    callback = Callback(adapter, 1)
    assert call(callback, np.float32([[1], [np.nan]]), 1).tolist() == [[10], [30]]
    assert (adapter.replaced_samples, adapter.stream.fault) == (1, None)
    for samples in ([[1], [4]], [[1], [1]]):
        assert not call(callback, np.float32(samples), 1).any()
    assert "table of 3" in adapter.stream.fault


@needs_jack
def test_on_a_real_jack_server(tmp_path):
    # A synchronous server waits for its clients, so a busy machine loses no samples.
    with jack_server(256, "--sync", "--timeout", "5000") as variables:
        command = [sys.executable, Path(__file__).parents[1] / "helpers" / "jack_session.py"]
        variables = variables | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, timeout=200
        )
    assert result.returncode == 0, result.stderr


@needs_jack
def test_the_command_ends_with_a_message_when_the_server_does(tmp_path):
    amp().save(tmp_path / "amp.nnef")
    command = [sys.executable, "-m", "pulsejit", "live", tmp_path / "amp.nnef", "--device", DEVICE]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with jack_server(256) as variables:
        process = subprocess.Popen(command, env=os.environ | variables, **pipes)
        started = process.stdout.readline()
    try:
        _, message = process.communicate(timeout=30)
    finally:
        process.kill()
    assert "live at" in started and "the audio device stopped" in message
    assert process.returncode == 1


_OUTLIVES_ITS_SERVER = """
import atexit, sys, time, pulsejit
atexit.register(print, "farewell")
from pulsejit.audio.live import Live
live = Live(pulsejit.compile(sys.argv[1]), sys.argv[2])
with live:
    if sys.argv[3] == "playing":
        print("ready", flush=True)
        while live.active:
            time.sleep(0.02)
print("ready", flush=True)
sys.stdin.read()
sys.exit(7)
"""


@needs_jack
@pytest.mark.parametrize("when", ["playing", "afterwards"])
def test_a_program_exits_cleanly_after_its_server_has_gone(when, tmp_path):
    amp().save(tmp_path / "amp.nnef")
    command = [sys.executable, "-c", _OUTLIVES_ITS_SERVER, tmp_path / "amp.nnef", DEVICE, when]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with jack_server(256) as variables:
        process = subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)
        process.stdout.readline()
    try:
        said, complaints = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode == 7 and "farewell" in said, complaints


def test_what_cannot_be_played_is_refused_before_any_device_is_touched(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    mono, g = pulsejit.compile(amp(), 48, rate=48000), Graph()
    g.output("level", g.pool("max", g.input("x", (1, 1, "T")), [4], strides=4))
    for message, program, options in [
        (r'pip install "\.\[live\]"', mono, {}),
        ("not a whole number of Hz", mono, {"rate": 44100.5}),
        ("rate=-1", mono, {"rate": -1}),
        ("block=0", mono, {"block": 0}),
        ("one streamed float32 input", pulsejit.compile(many_ports(), 4), {}),
        ("nothing to play", pulsejit.compile(g), {}),
        ("takes 40 frames", pulsejit.compile(table_limited(), 4), {}),
    ]:
        with pytest.raises(UsageError, match=message):
            Live(program, **options)
