"""What test_live.py runs against its JACK server. A script, as PortAudio finds devices once per process."""

import ctypes
import ctypes.util
import sys
import threading
import time

import numpy as np
import pytest
import soxr

import pulsejit
from helpers.embedded_models import amp, signals_for, with_knobs
from helpers.jack_server import DEVICE, RATE
from helpers.manual import code_of
from helpers.support import assert_law
from pulsejit import UsageError
from pulsejit.audio.live import Live

_POINTER = ctypes.c_void_p
_INPUT, _OUTPUT, _NO_START_SERVER = 1, 2, 1


class Patch:
    """A second JACK client. It plays `signal` into PortAudio's input, and records its two outputs."""

    def __init__(self, signal):
        jack = self.jack = ctypes.CDLL(ctypes.util.find_library("jack"))
        jack.jack_client_open.restype = jack.jack_port_register.restype = _POINTER
        jack.jack_port_get_buffer.restype = ctypes.POINTER(ctypes.c_float)
        self.client = _POINTER(jack.jack_client_open(b"patch", _NO_START_SERVER, None))
        assert self.client
        jack.jack_port_register.argtypes = [_POINTER, *[ctypes.c_char_p] * 2, *[ctypes.c_ulong] * 2]
        self.ports = [
            _POINTER(jack.jack_port_register(self.client, name, b"32 bit float mono audio", kind, 0))
            for name, kind in ((b"play", _OUTPUT), (b"left", _INPUT), (b"right", _INPUT))
        ]
        self.signal, self.recorded, self.at = signal, np.zeros((2, len(signal)), np.float32), None
        self.finished = threading.Event()
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint32, _POINTER)(self.process)
        jack.jack_set_process_callback(self.client, self.callback, None)
        assert jack.jack_activate(self.client) == 0

    def process(self, frames, _):
        buffers = (self.jack.jack_port_get_buffer(port, frames) for port in self.ports)
        play, *heard = (np.ctypeslib.as_array(buffer, (frames,)) for buffer in buffers)
        play[:] = 0
        if self.at is not None and self.at + frames > len(self.signal):
            self.finished.set()
        elif self.at is not None:
            span = slice(self.at, self.at + frames)
            play[:], self.recorded[:, span], self.at = self.signal[span], heard, span.stop
        return 0

    def record(self):
        self.jack.jack_get_ports.restype = ctypes.POINTER(ctypes.c_char_p)
        sink = self.jack.jack_get_ports(self.client, b"PortAudio", None, ctypes.c_ulong(_INPUT))[0]
        left, right = self.jack.jack_get_ports(self.client, b"PortAudio", None, ctypes.c_ulong(_OUTPUT))[:2]
        for pair in ((b"patch:play", sink), (left, b"patch:left"), (right, b"patch:right")):
            assert self.jack.jack_connect(self.client, *pair) == 0
        self.at = 0
        assert self.finished.wait(60)
        self.jack.jack_client_close(self.client)
        return self.recorded


def the_samples_are_right(block):
    program = pulsejit.compile(amp(), 48)
    signal = np.pad(signals_for(program, 4096)[0].ravel(), 6144)
    with Live(program, DEVICE, block) as live:
        assert (live.rate, live.channels, live.active) == (RATE, (1, 2), True)
        left, right = Patch(signal).record()
        assert live.load > 0 and live.dropouts >= 0
        assert live.latency_ms > 1000 * live.latency / RATE
    assert not live.active and live.frames >= len(signal)
    (expected,) = program.adapter().process(signal.reshape(1, 1, -1))
    expected = expected.ravel()[5120:11264]
    start = np.correlate(left - left[4096], expected - expected[0], "valid").argmax()
    assert_law([channel[start : start + len(expected)] for channel in (left, right)], [expected] * 2)


def a_model_of_another_rate_is_resampled():
    """A filter does the same wherever a signal starts, so the recording can be compared with soxr's."""
    g, taps = pulsejit.Graph(), np.float32([0.5, -0.3, 0.2])
    g.output("y", g.conv(g.input("x", (1, 1, "T")), taps[None, None], pads=[(2, 0)]))
    wave = np.pad(soxr.resample(np.random.default_rng(0).normal(0, 0.1, 1000), 12000, 16000), 2048)
    wave = soxr.resample(soxr.resample(wave, 16000, 12000), 12000, 16000)  # smooths its two ends
    signal = soxr.resample(wave, 16000, RATE, "VHQ").astype(np.float32)
    expected = soxr.resample(np.convolve(wave, taps[::-1]), 16000, RATE, "VHQ")[5120:11264]
    with Live(pulsejit.compile(g, 48, rate=16000), DEVICE) as live:
        assert live.rate == RATE and live.latency > 3 * 47
        left, _ = Patch(signal).record()
    start = np.correlate(left, expected, "valid").argmax()
    assert_law([left[start : start + len(expected)]], [expected.astype(np.float32)])


def audio_goes_on_while_the_gil_is_held():
    with Live(pulsejit.compile(amp(), 48), DEVICE) as live:
        sys.setswitchinterval(1000)  # no other thread can ask for the GIL, and calls through PyDLL keep it
        sleep, target, deadline = ctypes.PyDLL(None).usleep, live.frames + 4800, time.monotonic() + 60
        while live.frames < target and time.monotonic() < deadline:
            sleep(1000)
        assert live.frames >= target


def knobs_keep_their_values():
    live = Live(pulsejit.compile(with_knobs(), 48), DEVICE)
    assert live.unset_knobs == ["offset"]
    live.knobs["offset"][...] = 0.25
    with live:
        assert {name: knob.item() for name, knob in live.knobs.items()} == {"gain": 0.5, "offset": 0.25}
    assert not live.unset_knobs


def errors_are_clear():
    mono = pulsejit.compile(amp(), 48)
    for message, program, device in [
        ("audio input 'no such card'.*'system'", mono, "no such card"),
        ("audio output 999", mono, (DEVICE, 999)),
        ("has 3 channels, but device 'system' has 2", pulsejit.compile(amp(channels=3), 48), DEVICE),
    ]:
        with pytest.raises(UsageError, match=message), Live(program, device):
            pass
    with pytest.raises(UsageError, match=r"48000 Hz\) at 16000 Hz"), Live(mono, DEVICE, rate=16000):
        pass


if __name__ == "__main__":
    for size in (None, 100):
        the_samples_are_right(size)
    a_model_of_another_rate_is_resampled()
    audio_goes_on_while_the_gil_is_held()
    exec(code_of("docs/embedding.md", "Live(").replace('"USB"', repr(DEVICE)), {})
    knobs_keep_their_values()
    errors_are_clear()
