"""The user's sample as a program's input, and the error between two programs' outputs for it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soxr

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.audio_files.sndfile import Reader
from pulsejit.compiler.snr.budget import Feeds
from pulsejit.errors import UsageError
from pulsejit.runtime import arguments, port_layout
from pulsejit.runtime.stream import Stream

_READ_FRAMES = 1 << 16


@dataclass(frozen=True)
class Passage:
    """An array per input for each block of one signal, or for each call of a model with no time axis."""

    ports: Sequence[Port]
    blocks: Sequence[Sequence[np.ndarray]]
    ends: bool = True  # whether the signal is flushed after them

    @property
    def _clock(self) -> int | None:
        """The first input that streams."""
        return next((index for index, port in enumerate(self.ports) if port.frames), None)

    def _energies(self, block: Sequence[np.ndarray]) -> np.ndarray:
        """Of the input in each of a block's whole steps."""
        if self._clock is None:
            return np.array([sum(np.square(x, dtype=float).sum() for x in block)])
        port, x = self.ports[self._clock], block[self._clock]
        steps = port.frames_in(x) // port.frames
        frames = np.moveaxis(port.cut(x, 0, steps * port.frames), port.axis or 0, 0)
        return np.square(frames, dtype=float).reshape(steps, math.prod(port.shape)).sum(1)

    def loudest(self, steps: int) -> "Passage":
        """The part of that many steps that has most energy. A recording's start is often silent."""
        energies = [self._energies(block) for block in self.blocks]
        totals = np.cumsum(np.nan_to_num(np.concatenate([[0], *energies]), posinf=0))
        if steps >= len(totals) - 1:
            return self
        start, blocks = int(np.argmax(totals[steps:] - totals[:-steps])), []
        for block, its_energies in zip(self.blocks, energies):
            first, stop = max(start, 0), min(start + steps, len(its_energies))
            if first < stop:
                blocks.append(
                    [p.cut(x, first * p.frames, stop * p.frames) for p, x in zip(self.ports, block)]
                )
            start -= len(its_energies)
        return Passage(self.ports, blocks, ends=False)

    def scaled(self, gain: float) -> "Passage":
        """With its signals louder or quieter, and its knobs as they are."""

        def is_signal(port: Port, x: np.ndarray) -> bool:
            is_knob = port.has_initial or x.size == 1 if self._clock is None else not port.frames
            return port.dtype.kind == "f" and not is_knob

        blocks = [
            [x * gain if is_signal(port, x) else x for port, x in zip(self.ports, b)] for b in self.blocks
        ]
        return replace(self, blocks=blocks)

    def through(self, stream: Stream) -> list[np.ndarray]:
        """All of each output, flat. The stream starts afresh; any inputs beyond `ports` are knobs, and stay."""
        stream.reset()
        knobs = [knob.copy() for knob in stream.inputs[len(self.ports) :]]
        made: list[Sequence[np.ndarray | None]]
        if self._clock is None:
            made = [[output.copy() for output in stream.step(*block, *knobs)] for block in self.blocks]
        else:
            made = [stream.push(*block, *knobs) for block in self.blocks]
            made += [stream.flush()] if self.ends else []
        return [np.concatenate([[], *(x.ravel() for x in parts if x is not None)]) for parts in zip(*made)]


def passage_of(sample: Path | Sequence[Feeds], artifact: Artifact) -> Passage:
    ports = artifact.inputs
    knobs = {port.name: artifact.initial_value(port) for port in ports if port.has_initial}
    calls = [_audio(sample, artifact)] if isinstance(sample, Path) else sample
    if not artifact.streamed and len(calls) == 1:
        calls = _unstacked(calls[0], arguments.required(ports))
    try:
        blocks = [arguments.checked(ports, [feeds], knobs, any_length=True) for feeds in calls]
    except UsageError as error:
        raise UsageError(f"sample= does not fit the model: {error}") from error
    return Passage(ports, blocks)


def _unstacked(feeds: Feeds, ports: Sequence[Port]) -> Sequence[Feeds]:
    """A NumPy file holds the calls of a model along a first axis that its inputs lack."""
    named = feeds if isinstance(feeds, Mapping) else {port.name: feeds for port in ports[:1]}
    ranks = {port.name: len(port.shape) for port in ports}
    stacks = {
        name: x for name, x in named.items() if isinstance(x, np.ndarray) and x.ndim - 1 == ranks.get(name)
    }
    return [{**named, **dict(zip(stacks, call))} for call in zip(*stacks.values())] or [feeds]


def _audio(path: Path, artifact: Artifact) -> Feeds:
    """At the model's rate. A model of one channel hears the file's channels one after another."""
    ports = arguments.required(artifact.inputs)
    if len(ports) != 1 or not port_layout.carries_audio(ports[0]):
        raise UsageError(
            f"sample= is audio, but the model takes {' and '.join(map(port_layout.described, ports))}; "
            "give a dict of arrays by input name, or add the model's front end with front_end= or stft="
        )
    (port,), wanted = ports, port_layout.channels(ports[0])
    with closing(Reader(str(path))) as reader:
        blocks = [reader.read(_READ_FRAMES)]
        while len(blocks[-1]):
            blocks.append(reader.read(_READ_FRAMES))
    audio, rate = np.concatenate(blocks), reader.rate
    if wanted not in (1, audio.shape[1]):
        raise UsageError(
            f"the sample {path} has {audio.shape[1]} channel(s), unlike input {port_layout.described(port)}"
        )
    audio = soxr.resample(audio, rate, port.rate) if port.rate not in (None, rate) else audio
    return {port.name: port_layout.to_port(port, audio.T.reshape(-1, 1) if wanted == 1 else audio)}


def relative_errors(actual: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> np.ndarray:
    """For each output, the energy of its error over its own. Values that are not finite must be the same ones."""
    return np.array([_relative_error(*pair) for pair in zip(actual, exact, strict=True)])


def _relative_error(actual: np.ndarray, exact: np.ndarray) -> float:
    finite = np.isfinite(exact)
    if not np.array_equal(actual[~finite], exact[~finite], equal_nan=True):
        return np.inf
    with np.errstate(all="ignore"):
        error = np.square(actual[finite] - exact[finite]).sum()
        ratio = error / np.square(exact[finite]).sum() if error else 0.0
    return np.inf if np.isnan(ratio) else float(ratio)
