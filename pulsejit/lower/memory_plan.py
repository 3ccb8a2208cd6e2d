"""Addresses for every buffer. Scratch buffers whose lives do not overlap share memory."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pulsejit.artifact.abi import ALIGNMENT
from pulsejit.lower.expressions import Buffer
from pulsejit.lower.statements import Loop, Nest, Statement

# Kernels load whole vectors, so they read up to this far beyond either end of a buffer. They never write there.
OVERREACH = 256


class _Span(NamedTuple):
    """From one moment to another. Each statement takes a moment, and a loop one more at either end."""

    first: int
    last: int


class _Use(NamedTuple):
    moment: int
    loops: tuple[Loop[Nest], ...]  # around the statement, outermost first


class _Placed(NamedTuple):
    address: int
    end: int
    last_moment: int


def _aligned_bytes(buffer: Buffer) -> int:
    return -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT


def lay_out(buffers: Iterable[Buffer], start: int) -> int:
    """Place buffers one after another; returns the end."""
    for buffer in buffers:
        buffer.address = start
        start += _aligned_bytes(buffer)
    return start


class _Timeline:
    """When each scratch buffer is used, and when each loop runs."""

    def __init__(self, statements: Sequence[Statement[Nest]]) -> None:
        self.uses: dict[Buffer, list[_Use]] = {}
        self._spans: dict[Loop[Nest], _Span] = {}
        self._now = 0
        self._visit(statements, ())

    def _visit(self, statements: Sequence[Statement[Nest]], loops: tuple[Loop[Nest], ...]) -> None:
        for statement in statements:
            if isinstance(statement, Loop):
                start = self._now
                self._now += 1
                self._visit(statement.body, (*loops, statement))
                self._spans[statement] = _Span(start, self._now)
            else:
                for buffer in sorted(statement.reads | statement.writes, key=lambda buffer: buffer.serial):
                    if buffer.scratch:
                        self.uses.setdefault(buffer, []).append(_Use(self._now, loops))
            self._now += 1

    def life(self, buffer: Buffer) -> _Span:
        """A buffer that is used both inside a loop and outside it lives through all of that loop."""
        uses = self.uses[buffer]
        around_all = sum(len(set(level)) == 1 for level in zip(*(use.loops for use in uses)))
        moments: list[int] = []
        for moment, loops in uses:
            moments += self._spans[loops[around_all]] if len(loops) > around_all else [moment]
        return _Span(min(moments), max(moments))


def place_scratch(statements: Sequence[Statement[Nest]], start: int) -> int:
    """Give each buffer the lowest gap that is free for its life; returns the end of the highest."""
    timeline = _Timeline(statements)
    lives = {buffer: timeline.life(buffer) for buffer in timeline.uses}
    live: list[_Placed] = []  # by address
    end = start
    for buffer in sorted(lives, key=lambda buffer: lives[buffer].first):
        live = [other for other in live if other.last_moment >= lives[buffer].first]
        address, size = start, _aligned_bytes(buffer)
        for other in live:
            if address + size <= other.address:
                break
            address = max(address, other.end)
        buffer.address = address
        bisect.insort(live, _Placed(address, address + size, lives[buffer].last))
        end = max(end, address + size)
    return end
