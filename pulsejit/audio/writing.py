"""One source through a program and into one file, of whichever format its name asks for."""

import math
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np

from pulsejit.artifact.artifact import Port
from pulsejit.audio import layout
from pulsejit.audio.arrays import ArraySink, save_arrays
from pulsejit.audio.passage import Notify, Passage
from pulsejit.audio.sinks import AudioSink, RawWriter
from pulsejit.audio.sources import Source
from pulsejit.audio.tables import TableSink
from pulsejit.audio_files import sndfile
from pulsejit.errors import UsageError
from pulsejit.program import Program
from pulsejit.runtime import port_layout
from pulsejit.runtime.audio_ports import holds_features
from pulsejit.system.files import replacing

_ARRAY_FORMATS = ("NPY", "NPZ")


def format_of(name: str) -> str:
    """What an output's name asks for: "CSV", one of `_ARRAY_FORMATS`, or a format as libsndfile names it."""
    kind = "RAW" if name == layout.PIPE else layout.kind_of(name)
    if kind not in {"CSV", *_ARRAY_FORMATS, *sndfile.FORMATS}:
        raise UsageError(
            f"cannot tell what to write to {name}; end it in .wav, .flac, .ogg, .csv, .npy or .npz"
        )
    return kind


@dataclass(frozen=True)
class Job:
    """What is the same for every file of a run. Any number of threads may write with it at once."""

    program: Program
    is_padded: bool  # the program itself pads the end, as one streamed by hand does its last call
    sample_rate: float | None
    pcm: str

    def usual_suffix(self) -> str:
        """Of a format that suits the first output."""
        port, first = self.program.outputs[0], self.program.artifact.streamed[0]
        width = port_layout.channels(port)
        if port.axis is None or holds_features(width):
            return ".npz"
        is_fast = not holds_features(width, port.rate) if port.rate else port.frames >= first.frames
        return ".wav" if is_fast and port_layout.carries_audio(port) else ".csv"

    def write(
        self, source: Source, name: str, output: str, notify: Notify, stop: Event | None = None
    ) -> None:
        """A job that is one of many has `stop`, which abandons it when set."""
        program, kind = self.program, format_of(output)
        source.fit(program, notify)
        if self.sample_rate and (own := source.rate or program.outputs[0].rate) not in (
            None,
            self.sample_rate,
        ):
            owner = name if source.rate else "the model's output"
            notify(f"the sample rate of {self.sample_rate:g} Hz is not used: {owner} has its own, {own:g} Hz")
        if kind not in ("NPZ", "CSV") and len(program.outputs) > 1:
            notify(
                f"only the first output, {program.outputs[0].name!r}, is written; a .npz file holds them all"
            )
        passage = Passage(program, source, self.is_padded, notify, stop)
        with ExitStack() as files:
            path = None if output == layout.PIPE else files.enter_context(replacing(output))
            if path and kind in _ARRAY_FORMATS:
                _write_arrays(passage, path, kind, files)
            elif path and kind == "CSV":
                self._write_table(passage, path)
            else:
                self._write_audio(passage, path, kind, files)

    def _write_table(self, passage: Passage, path: Path) -> None:
        """It holds the outputs that have as many frames as the first one with a time axis."""
        outputs = self.program.outputs
        first = next((port for port in outputs if port.frames), None)
        if first is None:
            raise UsageError("no output has a time axis to make rows of; write a .npy or .npz file")
        ports = [port for port in outputs if (port.frames, port.length) == (first.frames, first.length)]
        if others := [repr(port.name) for port in outputs if port not in ports]:
            passage.notify(
                f"the table leaves out {', '.join(others)}, with other frames; a .npz file holds them all"
            )
        rate, _ = self._rates(passage, first)
        if not rate:
            passage.notify(
                "the model has no rate, so the table counts frames in place of seconds; give --rate"
            )
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            table = TableSink(file, ports, passage.source.streams, rate)
            for results in passage:
                table.write([arrays for port, arrays in zip(outputs, results) if port in ports])

    def _write_audio(self, passage: Passage, path: Path | None, kind: str, files: ExitStack) -> None:
        source, first, port = passage.source, passage.first, self.program.outputs[0]
        model_rate, rate = self._rates(passage, port)
        width = port_layout.channels(port)
        if not port_layout.carries_audio(port) or (path and holds_features(width, rate)):
            pace = f", at {rate:g} frames per second" if rate else ""
            raise UsageError(
                f"output {port_layout.described(port)}{pace}, is not audio; write it to a .npy or .csv file"
            )
        channels = width * source.streams
        writer: RawWriter | sndfile.Writer
        if path is None:
            writer = RawWriter(sys.stdout.buffer, self.pcm, channels)
        elif kind == "RAW":
            writer = RawWriter(files.enter_context(path.open("wb")), self.pcm, channels)
        elif rate:
            if not math.isclose(rate, round(rate)):
                passage.notify(f"the output's rate of {rate:.8g} Hz is stored as {round(rate)} Hz")
            writer = files.enter_context(closing(sndfile.Writer(path, kind, channels, round(rate))))
        else:
            raise UsageError(
                "neither the model nor the input has a rate to write audio at; give --sample-rate"
            )
        sink = AudioSink(writer, model_rate, rate)
        for arrays, *_ in passage:
            parts = [port_layout.to_audio(port, array) for array in arrays]
            sink.write(parts[0] if len(parts) == 1 else np.hstack(parts))
        sink.finish(source.position if passage.made[port] == passage.fed[first] else None, passage.notify)

    def _rates(self, passage: Passage, port: Port) -> tuple[float | None, float | None]:
        """The rate at which `port` gives frames, and the rate to store them at as audio."""
        stored, first = passage.source.rate, passage.first
        model_rate = port.rate or (stored * port.frames / first.frames if stored else self.sample_rate)
        # A model that keeps its input's rate hands the audio back at the rate it came in.
        return model_rate, stored if stored and port.frames == first.frames else model_rate


def _write_arrays(passage: Passage, path: Path, kind: str, files: ExitStack) -> None:
    ports = passage.program.outputs[: None if kind == "NPZ" else 1]
    spools = [ArraySink(port, passage.source.streams, path.parent, files) for port in ports]
    for outputs in passage:
        for spool, arrays in zip(spools, outputs):
            spool.write(arrays)
    save_arrays(spools, path, kind)
