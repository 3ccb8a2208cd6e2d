"""`pulsejit demo`: a small amplifier, written for whole signals and then streamed."""

from argparse import Namespace

import numpy as np

from pulsejit import api
from pulsejit.cli import comparing, display, measuring
from pulsejit.errors import Error
from pulsejit.graph import Graph

_RATE, _PULSE, _CHANNELS, _TAPS = 48000, 64, 16, 3
_DILATIONS = (1, 2, 4, 8, 16, 32, 64, 128)
_SMOOTHING = np.hanning(33) / np.hanning(33).sum()  # centred, so it looks 16 samples ahead


def _amplifier(spread: np.ndarray, layers: np.ndarray, mix: np.ndarray) -> Graph:
    graph = Graph()
    x = graph.conv(graph.input("audio", (1, 1, "T")), spread[:, None, None])
    for weights, dilation in zip(layers, _DILATIONS):
        x = x + graph.map(
            "tanh", graph.conv(x, weights, dilations=dilation, pads=[((_TAPS - 1) * dilation, 0)])
        )
    reach = len(_SMOOTHING) // 2
    graph.output("out", graph.conv(graph.conv(x, mix[None, :, None]), [[_SMOOTHING]], pads=[(reach, reach)]))
    return graph


def _in_numpy(spread: np.ndarray, layers: np.ndarray, mix: np.ndarray, audio: np.ndarray) -> np.ndarray:
    """The same amplifier, sharing no code with pulsejit."""
    x = np.outer(spread, audio)
    for weights, dilation in zip(layers, _DILATIONS):
        past = np.pad(x, ((0, 0), ((_TAPS - 1) * dilation, 0)))
        x = x + np.tanh(
            sum(weights[..., tap] @ past[:, tap * dilation :][:, : len(audio)] for tap in range(_TAPS))
        )
    return np.convolve(mix @ x, _SMOOTHING, "same")


def main(arguments: Namespace) -> None:
    rng = np.random.default_rng(0)
    weights = (
        rng.normal(0, 1, _CHANNELS),
        rng.normal(0, 0.1, (len(_DILATIONS), _CHANNELS, _CHANNELS, _TAPS)),
        rng.normal(0, 0.1, _CHANNELS),
    )
    with display.status() as show:
        program = api.compile(_amplifier(*weights), _PULSE, rate=_RATE, progress=show)
    seconds = np.arange(_RATE) / _RATE
    audio = (np.sin(2 * np.pi * 110 * seconds) * np.exp(-3 * seconds)).astype(np.float32)
    (streamed,) = comparing.streamed(program, [audio[None, None]], rng)
    found = comparing.compare(streamed[0, 0], _in_numpy(*weights, audio))
    if not found.agrees:
        raise Error(f"the streamed demo differs from NumPy: {found}")
    (port,) = program.outputs
    rows = [
        ("model", f"{len(_DILATIONS)} dilated convolutions of {_CHANNELS} channels, then a centred filter"),
        ("check", f"ok: one second, pushed in uneven blocks, equals NumPy's whole-signal output ({found})"),
        ("pulse", display.duration(program.pulse, measuring.pulse_ms(program))),
        ("delay", f"{display.duration(port.delay, port.delay_ms)}: how far the model looks ahead"),
        ("state", display.size(program.state_bytes)),
        *measuring.summary_rows(measuring.summary(program, measuring.step_times(program, 0.25))),
    ]
    print(display.table(rows))
