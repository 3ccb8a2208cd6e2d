"""Streaming a file through a model, in constant memory."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from tqdm import tqdm

from pulsejit import api
from pulsejit.artifact import Port
from pulsejit.audio import layout, sinks, sizing
from pulsejit.audio.sources import Source, open_source
from pulsejit.errors import UsageError
from pulsejit.files import replacing, require_writable
from pulsejit.runtime import lengths
from pulsejit.runtime.program import Program

_BLOCK_BYTES = 1 << 19  # on the widest port: Python's share of the time is small, and the block stays cached
_LOWEST_RATE, _MOST_CHANNELS = 1000, 32  # past these, an output is features
_COMPILER_OPTIONS = ("lanes", "cpu", "target", "width", "profile", "progress")


def _to_stderr(message: str) -> None:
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
    source, output = os.fspath(source), os.fspath(output)
    if pcm not in layout.PCM or channels < 1:
        raise UsageError(
            f"raw PCM has one or more channels of {', '.join(layout.PCM)}, not {channels} of {pcm}"
        )
    kind = sinks.format_of(output)
    if kind != layout.PIPE:
        require_writable(output, source, model)
    try:
        with ExitStack() as files:
            reader = open_source(source, files, sample_rate, channels, pcm)
            program = model if isinstance(model, Program) else _compiled(model, pulse, options)
            if not any(port.frames for port in program.inputs):
                raise UsageError("no input has a time axis to feed a file along; name it with axes=")
            reader.fit(program, notify)
            if kind != "NPZ" and len(program.outputs) > 1:
                kept = program.outputs[0].name
                notify(f"only the first output, {kept!r}, is written; a .npz file holds them all")
            passage = _Passage(program, reader, bool(options.get("axes")), notify)
            path = None if kind == layout.PIPE else files.enter_context(replacing(output))
            if path and kind in sinks.ARRAY_FORMATS:
                _write_arrays(passage, path, kind, files)
            else:
                _write_audio(passage, path, kind, files, pcm, sample_rate)
    except soundfile.LibsndfileError as error:
        raise UsageError(f"cannot write {output}: {error.error_string}") from error


def _compiled(model: Any, pulse: int | None, options: dict[str, Any]) -> Program:
    if pulse is None:
        options.get("progress", lambda stage: None)("choosing a pulse")
        pulse = sizing.fast_pulse(model, **{k: v for k, v in options.items() if k not in _COMPILER_OPTIONS})
    return api.compile(model, pulse, **options)


class _Passage:
    """A source going through one stream for each of its channels. `fed` and `made` count frames by port."""

    def __init__(self, program: Program, source: Source, padded: bool, notify: Callable[[str], Any]) -> None:
        """`padded` says that the program itself pads the end, as one streamed by hand does its last call."""
        self.program, self.source, self.padded, self.notify = program, source, padded, notify
        self.first = next(port for port in program.inputs if port.frames)
        self.fed = {port: 0 for port in program.inputs if port.frames}
        self.made = {port: 0 for port in program.outputs if port.frames}

    def __iter__(self) -> Iterator[list[Sequence[Any]]]:
        """For each output, what each stream gave."""
        program, source = self.program, self.source
        streams = [program.stream() for _ in range(source.streams)]
        pulses = max(1, _BLOCK_BYTES // max(port.nbytes for port in (*self.fed, *self.made)))
        with tqdm(total=source.length, unit=" frames", unit_scale=True, leave=False, disable=None) as bar:
            for block in source.blocks(pulses):
                for port, array in zip(program.inputs, block[0]):
                    if port.frames:
                        self.fed[port] += array.shape[port.axis or 0]
                yield self._counted([stream.push(*arrays) for stream, arrays in zip(streams, block)])
                bar.update(source.position - bar.n)
        if silence := self._silence(block[0]):
            yield self._counted([stream.push(*silence) for stream in streams], cropped=True)
        yield self._counted([stream.flush() for stream in streams], cropped=self.padded or bool(silence))

    def _silence(self, last: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The inputs that extend the signal to a length that the model accepts; None if it has one."""
        program = self.program
        if not any(self.fed.values()) and not any(port.final for port in program.outputs):
            return None
        length = lengths.signal_length(program.artifact, list(self.fed.values()))
        accepted = sizing.accepted_length(program, length)
        if accepted == length:
            return None
        missing = {port: port.total_frames(accepted) - count for port, count in self.fed.items()}
        self.notify(
            f"the model does not take {self.fed[self.first]} frames, so {missing[self.first]} of silence "
            "were added at the end, and the output cropped to match"
        )
        return [
            np.zeros(port.with_frames(missing[port]), port.dtype) if port.frames else array
            for port, array in zip(program.inputs, last)
        ]

    def _counted(self, results: Sequence[Sequence[Any]], cropped: bool = False) -> list[Sequence[Any]]:
        """Results by stream as results by output. If `cropped`, none lasts longer than the input."""
        outputs: list[Sequence[Any]] = []
        for port, arrays in zip(self.program.outputs, zip(*results)):
            if port.frames and cropped:
                room = -(-self.fed[self.first] * port.frames // self.first.frames) - self.made[port]
                arrays = tuple(layout.frames_of(port, array, 0, max(room, 0)) for array in arrays)
            if port.frames:
                self.made[port] += arrays[0].shape[port.axis]
            outputs.append(arrays)
        return outputs


def _write_arrays(passage: _Passage, path: Path, kind: str, files: ExitStack) -> None:
    ports = passage.program.outputs[: None if kind == "NPZ" else 1]
    spools = [sinks.ArraySink(port, passage.source.streams, path.parent, files) for port in ports]
    for outputs in passage:
        for spool, arrays in zip(spools, outputs):
            spool.write(arrays)
    sinks.save_arrays(spools, path, kind)


def _write_audio(
    passage: _Passage, path: Path | None, kind: str, files: ExitStack, pcm: str, sample_rate: float | None
) -> None:
    source, first, port = passage.source, passage.first, passage.program.outputs[0]
    model_rate, rate = _rates(source, first, port, sample_rate)
    width = layout.channels(port)
    if not width or (path and (width > _MOST_CHANNELS or (rate and rate < _LOWEST_RATE))):
        pace = f", at {rate:g} frames per second" if rate else ""
        raise UsageError(f"output {layout.described(port)}{pace}, is not audio; write it to a .npy file")
    sink: sinks.AudioSink
    if path is None:
        sink = sinks.Pipe(pcm, width * source.streams, model_rate, rate)
    elif model_rate and rate:
        if not math.isclose(rate, round(rate)):
            passage.notify(f"the output's rate of {rate:.8g} Hz is stored as {round(rate)} Hz")
        sink = sinks.AudioFile(path, kind, files, width * source.streams, model_rate, rate)
    else:
        raise UsageError("neither the model nor the input has a rate to write audio at; give --sample-rate")
    for arrays, *_ in passage:
        parts = [layout.to_audio(port, array) for array in arrays]
        sink.write(parts[0] if len(parts) == 1 else np.hstack(parts))
    sink.finish(source.position if passage.made[port] == passage.fed[first] else None, passage.notify)


def _rates(source: Source, first: Port, port: Port, given: float | None) -> tuple[float | None, float | None]:
    """The rate at which `port` gives frames, and the rate to store them at."""
    model_rate = port.rate or (source.rate * port.frames / first.frames if source.rate else given)
    # A model that keeps its input's rate hands the audio back at the rate it came in.
    return model_rate, source.rate if source.rate and port.frames == first.frames else model_rate
