"""Callers per core of the voice server, beside onnxruntime with soxr: `python -m bench.callers`.

Both denoise with GTCRN and detect speech with Silero VAD, on int16 packets of 20 ms. "alone" counts that work.
"served" runs each inside examples/voice_server.py on loopback, and counts all the time of the server's thread.
"""

import argparse
import asyncio
import runpy
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile
import soxr
from helpers.support import SHARED, onnx_session
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from bench import timing

SERVER = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "voice_server.py")))
MODELS = [SHARED / "models" / "trained" / name for name in ("gtcrn.onnx", "silero_vad.onnx")]
RATE, SIZE, HOP, DETECTOR_HOP, CONTEXT = 16000, 512, 256, 512, 64
WINDOW = np.sqrt(np.hanning(SIZE + 1)[:-1]).astype(np.float32)
PACKETS_PER_SECOND = 50


class HandMadeAdapter:
    """What a user of onnxruntime writes: two resamplers, an STFT, and the states of both models."""

    latency, latencies = 0, (0, 0)  # the server only passes them on

    def __init__(self, denoiser, detector, rate):
        self.denoiser, self.detector = denoiser, detector
        self.inward, self.outward = (soxr.ResampleStream(*pair, 1) for pair in ((rate, RATE), (RATE, rate)))
        self.caches = {port.name: np.zeros(port.shape, np.float32) for port in denoiser.get_inputs()[1:]}
        self.state = np.zeros((2, 1, 128), np.float32)
        self.noisy, self.overlap = np.zeros((2, SIZE - HOP), np.float32)
        self.unscored = np.zeros(CONTEXT, np.float32)

    def denoised_hop(self):
        spectrum = np.fft.rfft(self.noisy[:SIZE] * WINDOW).view(np.float32).reshape(1, -1, 1, 2)
        enhanced, *caches = self.denoiser.run(None, {"mix": spectrum, **self.caches})
        frame = np.fft.irfft(enhanced.ravel().view(np.complex64)) * WINDOW
        hop = self.overlap + frame[:HOP]
        self.caches, self.noisy, self.overlap = dict(zip(self.caches, caches)), self.noisy[HOP:], frame[HOP:]
        return hop

    def process(self, pcm):
        self.noisy = np.concatenate([self.noisy, self.inward.resample_chunk(pcm[0] / np.float32(32768))])
        hops, scores = [np.empty(0, np.float32)], []
        while len(self.noisy) >= SIZE:
            hops.append(self.denoised_hop())
        clean = np.concatenate(hops)
        self.unscored = np.concatenate([self.unscored, clean])
        while len(self.unscored) >= CONTEXT + DETECTOR_HOP:
            feed = {"input": self.unscored[None, : CONTEXT + DETECTOR_HOP], "state": self.state}
            score, self.state = self.detector.run(None, {**feed, "sr": np.array(RATE)})
            scores.append(score.item())
            self.unscored = self.unscored[DETECTOR_HOP:]
        played = self.outward.resample_chunk(clean) * 32768
        return played.clip(-32768, 32767).astype(np.int16), np.array(scores)


def hand_made_program():
    adapter = partial(HandMadeAdapter, *map(onnx_session, MODELS))
    return SimpleNamespace(adapter=adapter, outputs=[None, SimpleNamespace(rate=RATE / DETECTOR_HOP)])


def packets_of(rate, seconds):
    wave, _ = soundfile.read(SHARED / "audio" / "noisy_16k.wav")
    pcm = np.resize((soxr.resample(wave, RATE, rate) * 32767).astype("<i2"), seconds * rate)
    return [packet.tobytes() for packet in pcm.reshape(seconds * PACKETS_PER_SECOND, -1)]


def seconds_alone(program, rate, packets, count):
    """The callers take turns, so that each finds the caches as the others left them."""
    callers, start = [SERVER.Caller(program, rate) for _ in range(count)], time.thread_time()
    for packet in packets:
        for caller in callers:
            caller.replies(packet)
    return time.thread_time() - start


async def call_all(url, packets, count):
    async def call():
        async with connect(url, proxy=None) as connection:
            for packet in packets:
                await connection.send(packet)
                while isinstance(await connection.recv(), str):
                    pass

    await asyncio.gather(*(call() for _ in range(count)))


async def seconds_served(program, rate, packets, count):
    async with serve(partial(SERVER.answer, program), "127.0.0.1", 0, compression=None) as server:
        url, start = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/?rate={rate}", time.thread_time()
        await asyncio.to_thread(asyncio.run, call_all(url, packets, count))
        return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=32, help="at once")
    parser.add_argument("--seconds", type=int, default=3, help="of audio from each")
    arguments = parser.parse_args()
    programs = {"pulsejit": SERVER.denoiser_and_detector(*MODELS), "onnxruntime, soxr": hand_made_program()}
    print(f"{timing.cpu()}\n\n| callers per core | Hz | alone | served |\n| --- | ---: | ---: | ---: |")
    for rate in (8000, 48000):
        for name, program in programs.items():
            work = (program, rate, packets_of(rate, arguments.seconds), arguments.callers)
            spent = seconds_alone(*work), asyncio.run(seconds_served(*work))
            alone, served = (arguments.callers * arguments.seconds / seconds for seconds in spent)
            print(f"| {name} | {rate} | {alone:.0f} | {served:.0f} |", flush=True)


if __name__ == "__main__":
    main()
