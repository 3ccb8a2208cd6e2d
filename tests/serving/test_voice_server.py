"""examples/voice_server.py, run as a program and called on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers.support import SHARED, needs_shared

websockets = pytest.importorskip("websockets", reason="needs the websockets package")
pytestmark = needs_shared

SERVER = Path(__file__).resolve().parents[2] / "examples" / "voice_server.py"
MODELS = [SHARED / "models" / "trained" / name for name in ("gtcrn.onnx", "silero_vad.onnx")]


@pytest.fixture(scope="module")
def dial():
    from websockets.sync.client import connect

    command = [sys.executable, SERVER, *MODELS, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("ws://127.0.0.1:")
            yield lambda query: connect(f"{url}/{query}", proxy=None)
        finally:
            process.kill()


def recording(name, rate):
    return soxr.resample(soundfile.read(SHARED / "audio" / name)[0], 16000, rate, "VHQ")


def exchange(connection, pcm, events):
    """Send a packet and return its audio. The events of earlier packets come before that."""
    connection.send(pcm.astype("<i2").tobytes())
    while isinstance(reply := connection.recv(30), str):
        events.append(json.loads(reply))
    return np.frombuffer(reply, "<i2")


def test_callers_at_two_rates_get_clean_audio_and_their_speech(dial):
    with dial("?rate=8000") as narrow, dial("?rate=48000") as wide:
        calls = {8000: narrow, 48000: wide}
        noisy = {rate: np.pad(recording("noisy_16k.wav", rate) * 32768, (0, 2 * rate)) for rate in calls}
        heard, events = {rate: [] for rate in calls}, {rate: [] for rate in calls}
        for pair in zip(*(np.array_split(np.rint(noisy[rate]), 307) for rate in calls)):
            for rate, packet in zip(calls, pair):
                heard[rate].append(exchange(calls[rate], packet, events[rate]))
                assert len(heard[rate][-1]) == len(packet)

    # A telephone's band lacks half of what the authors' denoiser heard, so it comes less near to their file.
    for rate, least_db in ((8000, 15), (48000, 30)):
        (greeting, *changes), expected = events[rate], recording("noisy_16k.gtcrn.wav", rate)
        error = np.concatenate(heard[rate])[greeting["latency"] :][: len(expected)] / 32768 - expected
        assert 20 * np.log10(expected.std() / error.std()) > least_db
        assert [change["speech"] for change in changes] == [True, False] * (len(changes) // 2)
        times = np.array([change["seconds"] for change in changes])
        assert (times[1::2] - times[::2]).sum() > 4 and 0 < times[0] < times[-1] < len(expected) / rate + 0.3


@pytest.mark.parametrize(
    ("query", "message", "code"),
    [
        ("", None, 1008),
        ("?rate=fast", None, 1008),
        ("?rate=8000", "text", 1003),
        ("?rate=8000", b"odd", 1003),
        ("?rate=8000", bytes(96002), 1009),
    ],
    ids=["no rate", "bad rate", "text", "odd", "long"],
)
def test_a_bad_caller_is_told_why_and_the_others_carry_on(dial, query, message, code):
    with dial("?rate=8000") as good, dial(query) as bad:
        with pytest.raises(websockets.ConnectionClosed) as closed:
            if message:
                bad.send(message)
            while bad.recv(30):
                pass
        assert closed.value.rcvd.code == code
        assert [len(exchange(good, np.zeros(size), [])) for size in (0, 160)] == [0, 160]
