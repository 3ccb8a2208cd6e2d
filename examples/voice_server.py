"""A WebSocket server that denoises each caller's voice and reports when they speak.

python examples/voice_server.py gtcrn.onnx silero_vad.onnx

It needs `pip install websockets`. A caller connects to ws://127.0.0.1:8765/?rate=8000, with its own sample rate,
and sends binary messages of mono little-endian int16, of any length up to `LONGEST_MESSAGE`. It receives:

    {"latency": 480}                      first: by how many of its samples the audio is late
    binary                                for each message: as many samples, denoised
    {"speech": true, "seconds": 1.216}    when speech starts or ends, with the time in its own audio

Both models are one program, and each caller has an adapter of it. One process keeps one core busy.
"""

import argparse
import asyncio
import json
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qs, urlsplit

import numpy as np
from websockets import CloseCode, ConnectionClosed
from websockets.asyncio.server import ServerConnection, serve

import pulsejit
from pulsejit import audio

RATES = ("8000", "16000", "24000", "44100", "48000")
LONGEST_MESSAGE = 96000  # in bytes. The other callers wait while one message is processed.
STARTS, ENDS = 0.5, 0.35  # two thresholds, so that a score near one of them does not flicker


def denoiser_and_detector(denoiser_path: str, detector_path: str) -> pulsejit.Program:
    """From a noisy wave to the clean one, and the probability of speech in each of the detector's hops."""
    denoiser, detector = (
        pulsejit.load(path, infer=True, front_end=True) for path in (denoiser_path, detector_path)
    )
    graph = pulsejit.Graph()
    clean, *_ = graph.call(denoiser, graph.input("noisy", (1, "T")))
    score, *_ = graph.call(detector, audio.resample(clean, denoiser.rate, detector.rate))
    graph.output("clean", clean)
    graph.output("speech", score)
    return pulsejit.compile(graph, rate=denoiser.rate)


class Caller:
    def __init__(self, program: pulsejit.Program, rate: int) -> None:
        self.adapter, self.scores_per_second = program.adapter(rate=rate), program.outputs[1].rate
        self.hop, self.speaking = -self.adapter.latencies[1], False

    def replies(self, message: bytes) -> list[bytes | str]:
        clean, scores = self.adapter.process(np.frombuffer(message, "<i2")[None])
        replies: list[bytes | str] = [clean.tobytes()]
        for score in scores.ravel().tolist():  # a short message may bring none
            if self.speaking != (score >= (ENDS if self.speaking else STARTS)):
                self.speaking = not self.speaking
                replies.append(
                    json.dumps({"speech": self.speaking, "seconds": self.hop / self.scores_per_second})
                )
            self.hop += 1
        return replies


async def answer(program: pulsejit.Program, connection: ServerConnection) -> None:
    rate = parse_qs(urlsplit(connection.request.path).query).get("rate", [""])[0]
    if rate not in RATES:
        return await connection.close(CloseCode.POLICY_VIOLATION, f"give ?rate= as one of {', '.join(RATES)}")
    caller = Caller(program, int(rate))
    with suppress(ConnectionClosed):  # a caller may hang up at any time
        await connection.send(json.dumps({"latency": caller.adapter.latency}))
        async for message in connection:
            if isinstance(message, str) or len(message) % 2:
                return await connection.close(
                    CloseCode.UNSUPPORTED_DATA, "send binary messages of whole int16s"
                )
            for reply in caller.replies(message):
                await connection.send(reply)
            await asyncio.sleep(0)  # a caller with a backlog takes turns with the others


async def listen(program: pulsejit.Program, host: str, port: int) -> None:
    program.adapter()  # the first may compile the resampler, which no caller should wait for
    async with serve(
        partial(answer, program), host, port, compression=None, max_size=LONGEST_MESSAGE
    ) as server:
        print(f"listening on ws://{host}:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Denoise callers over WebSockets, and report their speech.")
    parser.add_argument("denoiser")
    parser.add_argument("detector")
    parser.add_argument(
        "--host", default="127.0.0.1", help="there is no authentication (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=8765, help="0 takes a free one (default: %(default)s)")
    arguments = parser.parse_args()
    with suppress(KeyboardInterrupt):
        asyncio.run(
            listen(
                denoiser_and_detector(arguments.denoiser, arguments.detector), arguments.host, arguments.port
            )
        )
