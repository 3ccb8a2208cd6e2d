"""Addresses for every buffer. Scratch buffers whose lives do not overlap share memory."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

from pulsejit.artifact.abi import ALIGNMENT
from pulsejit.lower.expressions import Buffer
from pulsejit.lower.steps import Loop

# Kernels load whole vectors, so they read up to this far beyond either end of a buffer. They never write there.
OVERREACH = 256


def _bytes(buffer: Buffer) -> int:
    return -(-buffer.size * buffer.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def lay_out(buffers: Iterable[Buffer], start: int) -> int:
    """Place buffers one after another; returns the end."""
    for buffer in buffers:
        buffer.address, start = start, start + _bytes(buffer)
    return start


def _lives(steps: Sequence[Any]) -> dict[Buffer, tuple[int, int]]:
    """For each scratch buffer, the first and the last moment at which it matters."""
    uses: dict[Buffer, list[tuple[tuple[Loop, ...], int]]] = {}
    spans: dict[Loop, tuple[int, int]] = {}

    def visit(steps: Sequence[Any], path: tuple[Loop, ...], now: int) -> int:
        for step in steps:
            if isinstance(step, Loop):
                spans[step] = (now, now := visit(step.body, (*path, step), now + 1))
            else:
                for buffer in sorted(step.reads | step.writes, key=lambda buffer: buffer.serial):
                    uses.setdefault(buffer, []).append((path, now))
            now += 1
        return now

    visit(steps, (), 0)
    lives = {}
    for buffer, found in uses.items():
        # A buffer that is also used outside a loop lives through all of that loop.
        shared = sum(len(set(level)) == 1 for level in zip(*(path for path, _ in found)))
        moments = [m for path, now in found for m in (spans[path[shared]] if len(path) > shared else [now])]
        if buffer.scratch:
            lives[buffer] = (min(moments), max(moments))
    return lives


def place_scratch(steps: Sequence[Any], start: int) -> int:
    """Give each buffer the lowest gap that is free for its life; returns the end of the highest."""
    live: list[tuple[int, int, int]] = []  # address, end and last moment, by address
    end = start
    for buffer, (first, last) in sorted(_lives(steps).items(), key=lambda item: item[1][0]):
        live = [entry for entry in live if entry[2] >= first]
        buffer.address = start
        for address, stop, _ in live:
            if buffer.address + _bytes(buffer) <= address:
                break
            buffer.address = max(buffer.address, stop)
        bisect.insort(live, (buffer.address, buffer.address + _bytes(buffer), last))
        end = max(end, buffer.address + _bytes(buffer))
    return end
