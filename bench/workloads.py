"""The models that are timed, in the form of the shared `trained.json`."""

import itertools
import json
from pathlib import Path

import numpy as np
import soundfile
from helpers.support import SHARED, options_of, random_inputs, shared_models

import pulsejit
from pulsejit.runtime import port_layout

_SAMPLE_STEPS = 200
_TAKING_MAGNITUDES = ("dtln_1",)  # negative ones can make its recurrence chaotic

OWN = Path(__file__).resolve().parents[1] / "build" / "models"  # written by `python -m bench.export_models`


def own_models():
    index = OWN / "models.json"
    entries = json.loads(index.read_text()) if index.exists() else []
    return [{**entry, "path": OWN / entry["file"]} for entry in entries]


def captures():
    ports = [{"name": "audio", "shape": [1, 1, "T"], "scale": 0.2}]
    return [
        {"name": path.name, "path": path, "symbol": "T", "pulse": 64, "expect": "stream", "inputs": ports}
        for path in sorted((SHARED / "models" / "nam").glob("*.nam"))
    ]


def shared():
    return shared_models("stream", "state")


def denoisers():
    """DeepFilterNet3 from wave to wave. Its sample is speech."""
    path = SHARED / "models" / "published" / "DeepFilterNet3_onnx.tar.gz"
    entry = {"name": "DeepFilterNet3", "path": path, "expect": "stream", "speech": "noisy_48k.wav"}
    return [entry] * path.exists()


def named(name):
    return next(
        entry for entry in shared() + captures() + denoisers() + own_models() if entry["name"] == name
    )


def speech(name, port, start=0, stop=None):
    audio, _ = soundfile.read(
        SHARED / "audio" / name, start=start, stop=stop, dtype="float32", always_2d=True
    )
    return [{port.name: port_layout.to_port(port, audio)}]


def sample(entry, program, seed=0):
    """For `snr=`: noise of the entry's scale, or half of its speech."""
    if "speech" in entry:
        half = soundfile.info(SHARED / "audio" / entry["speech"]).frames // 2
        return speech(entry["speech"], program.inputs[0], *((half, None) if seed else (0, half)))
    if entry["expect"] == "state":
        calls = [random_inputs(entry, seed=[seed, call]) for call in range(_SAMPLE_STEPS)]
        change = np.abs if entry["name"] in _TAKING_MAGNITUDES else np.asarray
        return [{name: change(x) for name, x in feeds.items()} for feeds in calls]
    length = _SAMPLE_STEPS * program.pulse
    return [random_inputs(entry, min(length, program.longest[0]) if program.longest else length, seed)]


def compiled(entry, **options):
    if "snr" in options:
        options["sample"] = sample(entry, compiled(entry, pulse=options.get("pulse", entry.get("pulse"))))
    return pulsejit.compile(entry["path"], **{"pulse": entry.get("pulse"), **options_of(entry), **options})


def one_pulse(entry, program):
    if "speech" in entry:
        (port,) = program.inputs
        return [speech(entry["speech"], port, 0, port.frames)[0][port.name]]
    arrays = random_inputs(entry, program.pulse)
    return [arrays[port.name] for port in program.inputs]


def stepper(entry, **options):
    return stepper_of(entry, compiled(entry, **options))


def stepper_of(entry, program):
    """`stream.step(x)`, as users call it."""
    stream, arrays = program.stream(), one_pulse(entry, program)
    step = stream.step
    if program.longest:  # a table of positions runs out, so its last step also resets the stream
        steps, last = itertools.count(1), program.longest[0] // program.pulse
        return lambda: step(*arrays) if next(steps) % last else (step(*arrays), stream.reset())
    if len(arrays) == 1:
        (x,) = arrays
        return lambda: step(x)
    return lambda: step(*arrays)
