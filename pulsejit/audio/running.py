"""Streaming a file through a model, in constant memory."""

import math
import numbers
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pulsejit import api
from pulsejit.artifact.artifact import Port
from pulsejit.audio import layout, sizing, sndfile
from pulsejit.audio.arrays import ArraySink, save_arrays
from pulsejit.audio.passage import Passage
from pulsejit.audio.sinks import AudioSink, RawWriter
from pulsejit.audio.sources import Source, open_source
from pulsejit.compiler.options import require_rate
from pulsejit.errors import UsageError
from pulsejit.program import Program
from pulsejit.system.files import replacing, require_writable

_ARRAY_FORMATS = ("NPY", "NPZ")
_ALIASES = {"AIF": "AIFF", "OGA": "OGG"}
_LOWEST_RATE, _MOST_CHANNELS = 1000, 32  # past these, an output is features
_COMPILER_OPTIONS = ("lanes", "cpu", "target", "width", "profile", "progress")


def _to_stderr(message: str) -> None:
    if sys.stderr:
        tqdm.write(f"pulsejit: {message}", sys.stderr)


def run(
    model: Any, source: str | os.PathLike[str], output: str | os.PathLike[str], pulse: int | None = None, *,
    sample_rate: float | None = None, channels: int = 1, pcm: str = "f32",
    notify: Callable[[str], Any] = _to_stderr, **options: Any,
) -> None:  # fmt: skip
    """Write the model's whole-signal output for `source` to `output`, which appears only once complete.

    `model` is a `Program`, or what `compile` takes, with its `options`. Either file is audio, .npy, .npz, or
    "-" for raw PCM of `pcm` samples; `channels` counts those piped in. `sample_rate` is for audio that has
    no other rate. `notify` hears of every assumption, and of every change to the samples.
    """
    for name in (source, output):
        if not isinstance(name, str | os.PathLike) or "\0" in str(name):
            raise UsageError(f"run takes paths, not {name!r}")
    source, output = os.fspath(source), os.fspath(output)
    if pcm not in layout.PCM or not isinstance(channels, numbers.Integral) or channels < 1:
        raise UsageError(
            f"raw PCM has one or more channels of {', '.join(layout.PCM)}, not {channels} of {pcm}"
        )
    require_rate("sample_rate", sample_rate)
    kind = _format_of(output)
    for name, pipe, role in ((source, sys.stdin, "input"), (output, sys.stdout, "output")):
        if name == layout.PIPE and pipe is None:
            raise UsageError(f"standard {role} is closed; name a file in place of -")
    if output != layout.PIPE:
        require_writable(output, source, model)
    with ExitStack() as files:
        reader = open_source(source, files, sample_rate, channels, pcm)
        program = _program(model, pulse, options)
        if not program.artifact.streamed:
            raise UsageError("no input has a time axis to feed a file along; name it with axes=")
        reader.fit(program, notify)
        if sample_rate and (own := reader.rate or program.outputs[0].rate) not in (None, sample_rate):
            owner = source if reader.rate else "the model's output"
            notify(f"the sample rate of {sample_rate:g} Hz is not used: {owner} has its own, {own:g} Hz")
        if kind != "NPZ" and len(program.outputs) > 1:
            kept = program.outputs[0].name
            notify(f"only the first output, {kept!r}, is written; a .npz file holds them all")
        passage = Passage(program, reader, bool(options.get("axes")), notify)
        path = None if output == layout.PIPE else files.enter_context(replacing(output))
        if path and kind in _ARRAY_FORMATS:
            _write_arrays(passage, path, kind, files)
        else:
            _write_audio(passage, path, kind, files, pcm, sample_rate)


def _format_of(name: str) -> str:
    """What an output's name asks for: one of `_ARRAY_FORMATS`, or a format as libsndfile names it."""
    kind = "RAW" if name == layout.PIPE else Path(name).suffix[1:].upper()
    kind = _ALIASES.get(kind, kind)
    if kind not in {*_ARRAY_FORMATS, *sndfile.FORMATS}:
        raise UsageError(f"cannot tell what to write to {name}; end it in .wav, .flac, .ogg, .npy or .npz")
    return kind


def _program(model: Any, pulse: int | None, options: dict[str, Any]) -> Program:
    if isinstance(model, Program):
        if pulse not in (None, model.pulse):
            raise UsageError(f"the program is compiled for a pulse of {model.pulse}; leave out pulse=")
        # Only axes= still acts: it has the last call cropped.
        if given := [name for name, value in options.items() if value is not None and name != "axes"]:
            raise UsageError(f"the program is compiled already, so {given[0]}= can have no effect")
        return model
    if pulse is None:
        options.get("progress", lambda stage: None)("choosing a pulse")
        loading = {name: value for name, value in options.items() if name not in _COMPILER_OPTIONS}
        pulse = sizing.fast_pulse(model, **loading)
    return api.compile(model, pulse, **options)


def _write_arrays(passage: Passage, path: Path, kind: str, files: ExitStack) -> None:
    ports = passage.program.outputs[: None if kind == "NPZ" else 1]
    spools = [ArraySink(port, passage.source.streams, path.parent, files) for port in ports]
    for outputs in passage:
        for spool, arrays in zip(spools, outputs):
            spool.write(arrays)
    save_arrays(spools, path, kind)


def _write_audio(
    passage: Passage, path: Path | None, kind: str, files: ExitStack, pcm: str, sample_rate: float | None
) -> None:
    source, first, port = passage.source, passage.first, passage.program.outputs[0]
    model_rate, rate = _rates(source, first, port, sample_rate)
    width = layout.channels(port)
    features = width > _MOST_CHANNELS or (rate and rate < _LOWEST_RATE)
    if not layout.carries_audio(port) or (path and features):
        pace = f", at {rate:g} frames per second" if rate else ""
        raise UsageError(f"output {layout.described(port)}{pace}, is not audio; write it to a .npy file")
    channels = width * source.streams
    writer: RawWriter | sndfile.Writer
    if path is None:
        writer = RawWriter(sys.stdout.buffer, pcm, channels)
    elif kind == "RAW":
        writer = RawWriter(files.enter_context(path.open("wb")), pcm, channels)
    elif rate:
        if not math.isclose(rate, round(rate)):
            passage.notify(f"the output's rate of {rate:.8g} Hz is stored as {round(rate)} Hz")
        writer = files.enter_context(closing(sndfile.Writer(path, kind, channels, round(rate))))
    else:
        raise UsageError("neither the model nor the input has a rate to write audio at; give --sample-rate")
    sink = AudioSink(writer, model_rate, rate)
    for arrays, *_ in passage:
        parts = [layout.to_audio(port, array) for array in arrays]
        sink.write(parts[0] if len(parts) == 1 else np.hstack(parts))
    sink.finish(source.position if passage.made[port] == passage.fed[first] else None, passage.notify)


def _rates(source: Source, first: Port, port: Port, given: float | None) -> tuple[float | None, float | None]:
    """The rate at which `port` gives frames, and the rate to store them at."""
    model_rate = port.rate or (source.rate * port.frames / first.frames if source.rate else given)
    # A model that keeps its input's rate hands the audio back at the rate it came in.
    return model_rate, source.rate if source.rate and port.frames == first.frames else model_rate
