"""Writing outputs as CSV: a header, then a row for each frame, with its time and its values."""

import csv
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from pulsejit.artifact.artifact import Port
from pulsejit.runtime import port_layout

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run a cell that starts with one


class TableSink:
    """The ports have equally many frames. Without a `rate`, the first column counts frames."""

    def __init__(self, file: TextIO, ports: Sequence[Port], streams: int, rate: float | None) -> None:
        self.writer, self.ports, self.rate, self.rows = csv.writer(file, lineterminator="\n"), ports, rate, 0
        # An output with less delay is ahead of the others, and its frames wait here for theirs.
        self.waiting = [np.zeros((0, streams * port_layout.channels(port)), port.dtype) for port in ports]
        titles = [title for port in ports for title in _titles(port, streams)]
        self.writer.writerow(["time" if rate else "frame", *titles])

    def write(self, results: Sequence[Sequence[np.ndarray]]) -> None:
        """Takes, for each port, an array for each stream."""
        blocks = [
            np.vstack([waiting, np.hstack([port_layout.to_audio(port, array) for array in arrays])])
            for port, waiting, arrays in zip(self.ports, self.waiting, results)
        ]
        count = min(map(len, blocks))
        self.waiting = [block[count:] for block in blocks]
        frames = np.arange(self.rows, self.rows + count)[:, None]
        self.rows += count
        times = np.round(frames / self.rate, 9) if self.rate else frames
        values = [
            block[:count].astype(np.uint8) if block.dtype == bool else block[:count] for block in blocks
        ]
        # NumPy writes the fewest digits that read back as the same number.
        self.writer.writerows(np.hstack([column.astype(str) for column in (times, *values)]).tolist())


def _titles(port: Port, streams: int) -> list[str]:
    name = f"'{port.name}" if port.name.startswith(_FORMULA_STARTS) else port.name
    width = port_layout.channels(port)
    values = [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
    return values if streams == 1 else [f"{value}_channel{n + 1}" for n in range(streams) for value in values]
