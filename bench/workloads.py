"""The models that are timed, in the form of the shared `trained.json`."""

import itertools
import json
from pathlib import Path

from helpers.support import SHARED, options_of, random_inputs, shared_models

import pulsejit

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


def named(name):
    return next(entry for entry in shared() + captures() + own_models() if entry["name"] == name)


def compiled(entry, **options):
    return pulsejit.compile(entry["path"], **{"pulse": entry.get("pulse"), **options_of(entry), **options})


def one_pulse(entry, program):
    arrays = random_inputs(entry, program.pulse)
    return [arrays[port.name] for port in program.inputs]


def stepper(entry, **options):
    """`stream.step(x)`, as users call it."""
    program = compiled(entry, **options)
    stream, arrays = program.stream(), one_pulse(entry, program)
    step = stream.step
    if program.longest:  # a table of positions runs out, so its last step also resets the stream
        steps, last = itertools.count(1), program.longest[0] // program.pulse
        return lambda: step(*arrays) if next(steps) % last else (step(*arrays), stream.reset())
    if len(arrays) == 1:
        (x,) = arrays
        return lambda: step(x)
    return lambda: step(*arrays)
