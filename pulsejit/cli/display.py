"""Text for people: progress, tables and units."""

import math
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """A line of standard error that each call rewrites, gone at the end. Only a terminal gets it."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            # The cursor goes back to the margin, so whatever is printed next replaces the line.
            line = text[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}\r", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        show("")


def table(rows: Sequence[Sequence[object]]) -> str:
    """Columns aligned to the left, two spaces apart."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:g} B"


def duration(frames: float, milliseconds: float | None) -> str:
    count = f"{round(frames, 2):.10g} {'frame' if frames == 1 else 'frames'}"
    return count if milliseconds is None else f"{count} ({milliseconds:.4g} ms)"


def rounding(snr: float, formats: Mapping[str, str]) -> str:
    """What --snr chose."""
    measured = f"the error is {snr:.1f} dB below the output" if math.isfinite(snr) else "there is no error"
    return f"on the sample, {measured}" + (
        f"\n{table([('product', 'format'), *formats.items()])}" if formats else ""
    )
