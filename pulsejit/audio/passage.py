"""A source going through a program, block by block, to the end of the signal."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from threading import Event

import numpy as np
from tqdm import tqdm

from pulsejit.audio import sizing
from pulsejit.audio.sources import Source
from pulsejit.program import Program
from pulsejit.runtime import lengths

Notify = Callable[[str], object]
Results = list[
    Sequence[np.ndarray]
]  # for each output, what each stream gave; a final output is None until the end
_BLOCK_BYTES = 1 << 19  # on the widest port: Python's share of the time is small, and the block stays cached


class Passage:
    """Runs the source's streams side by side. `fed` and `made` count frames by port."""

    def __init__(
        self, program: Program, source: Source, padded: bool, notify: Notify, stop: Event | None = None
    ) -> None:
        """`padded` says that the program itself pads the end, as one streamed by hand does its last call.

        A passage that runs beside others has `stop`, which abandons it when set, and shows no progress of its own.
        """
        self.stop = stop
        self.program, self.source, self.padded, self.notify = program, source, padded, notify
        self.first = program.artifact.streamed[0]
        self.fed = dict.fromkeys(program.artifact.streamed, 0)
        self.made = {port: 0 for port in program.outputs if port.frames}

    def __iter__(self) -> Iterator[Results]:
        program, source = self.program, self.source
        streams = [program.stream() for _ in range(source.streams)]
        pulses = max(1, _BLOCK_BYTES // max(port.nbytes for port in (*self.fed, *self.made)))
        is_quiet = True if self.stop else None  # None leaves it to whether there is a terminal
        with tqdm(total=source.length, unit=" frames", unit_scale=True, leave=False, disable=is_quiet) as bar:
            for block in source.blocks(pulses):
                if self.stop and self.stop.is_set():
                    raise CancelledError
                for port, array in zip(program.inputs, block[0]):
                    if port.frames:
                        self.fed[port] += port.frames_in(array)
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

    def _counted(self, results: Sequence[Sequence[np.ndarray | None]], cropped: bool = False) -> Results:
        """Results by stream as results by output. If `cropped`, none lasts longer than the input."""
        outputs: Results = []
        for port, arrays in zip(self.program.outputs, zip(*results)):
            if port.frames and cropped:
                room = -(-self.fed[self.first] * port.frames // self.first.frames) - self.made[port]
                arrays = tuple(port.cut(array, 0, max(room, 0)) for array in arrays)
            if port.frames:
                self.made[port] += port.frames_in(arrays[0])
            outputs.append(arrays)
        return outputs
