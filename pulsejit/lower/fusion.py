"""Joining each map to the nest that produced its input, and dropping stores that nobody reads."""

from collections import Counter
from dataclasses import replace
from typing import Any

from pulsejit.artifact.machine import Machine
from pulsejit.lower import tiling
from pulsejit.lower.expressions import Buffer, Load, Lookup, loads, parts, rewritten
from pulsejit.lower.steps import Loop, Nest, leaves

_LARGEST = 96  # subexpressions in one nest


def fuse(steps: list[Any], machine: Machine) -> list[Any]:
    steps = _joined(steps, machine)
    readers = Counter(buffer for step in leaves(steps) for buffer in step.reads)
    return _without_dead_stores(steps, readers)


def _joined(steps: list[Any], machine: Machine) -> list[Any]:
    done: list[Any] = []
    written: dict[Buffer, int] = {}  # by which of `done` each buffer was last written, and last touched
    touched: dict[Buffer, int] = {}
    barriers: dict[Any, int] = {}  # the last touch of a buffer before the first piece of a concatenation
    for step in steps:
        at, whole = len(done), getattr(step, "whole", None) or step
        barrier = max((barriers.setdefault((b, whole), touched.get(b, -1)) for b in step.writes), default=-1)
        if isinstance(step, Loop):
            step.body = _joined(step.body, machine)
        elif isinstance(step, Nest) and step.fold is None:
            producer = max((written.get(buffer, -1) for buffer in step.reads), default=-1)
            candidate = producer >= max(0, barrier) and isinstance(done[producer], Nest)
            if candidate and (both := _one_nest(done[producer], step, machine)):
                at, done[producer] = producer, both
        if at == len(done):
            done.append(step)
        for last, buffers in ((written, step.writes), (touched, step.reads | step.writes)):
            last.update({buffer: max(at, last.get(buffer, -1)) for buffer in buffers})
    return done


def _stride_along(step: int, extent: int, link: Load, extents: tuple[int, ...]) -> tuple[int, int] | None:
    """The axis of `link`, and how many of its steps at a time, that walks `extent` elements `step` apart."""
    for axis, (own, length) in enumerate(zip(link.strides, extents)):
        if own > 0 and step > 0 and step % own == 0 and length % (step // own * extent) == 0:
            return axis, step // own
    return None


def _in_loops_of(first: Nest, second: Nest) -> Nest | None:
    """`second` with the loops of `first`, so that it reads each element as `first` stores it."""
    link = next(load for load in second.loads if load.buffer in first.writes)
    start = (link.buffer, link.offset, link.shift)
    target = next((t for t in first.targets if (t.buffer, t.offset, t.shift) == start), None)
    if target is None or first.size != second.size:
        return None
    sources = []
    for step, extent in zip(target.strides, first.extents):
        if (source := _stride_along(step, extent, link, second.extents)) is None:
            return None
        sources.append(source)
    return second.respaced(first.extents, lambda strides: [strides[axis] * n for axis, n in sources])


def _conflict(first: Nest, second: Nest) -> bool:
    """For nests with the same loops: whether one touches what the other stores, other than in that very place."""
    tables = {part.table.buffer for part in parts(first.values + second.values) if isinstance(part, Lookup)}
    folded = {load.buffer for load in loads([first.fold] if first.fold else [])}
    if second.writes & (first.writes | folded) or (first.writes | second.writes) & tables:
        return True
    return any(
        load.buffer in writer.writes and load not in writer.targets
        for reader, writer in ((first, second), (second, first))
        for load in reader.loads
    )


def _one_nest(first: Nest, second: Nest, machine: Machine) -> Nest | None:
    """Both as one, if `second` reads each element just where `first` stores it and gains by that."""
    moved = _in_loops_of(first, second)
    if moved is None or _conflict(first, moved):
        return None
    stored = dict(zip(first.targets, first.values))
    values = first.values + tuple(rewritten(moved.values, lambda load: stored.get(load, load)))
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    both = Nest(first.extents, first.targets + moved.targets, values, origins)
    if len(parts(values)) > _LARGEST:
        return None
    apart = tiling.choose(first, machine).cost + tiling.choose(second, machine).cost
    return both if tiling.choose(both, machine).cost <= apart else None


def _without_dead_stores(steps: list[Any], readers: Counter[Buffer]) -> list[Any]:
    kept: list[Any] = []
    for step in reversed(steps):
        if isinstance(step, Loop):
            step.body = _without_dead_stores(step.body, readers)
            if step.body:
                kept.append(step)
        elif isinstance(step, Nest):
            live = [i for i, t in enumerate(step.targets) if readers[t.buffer] or not t.buffer.scratch]
            new = replace(
                step, targets=tuple(step.targets[i] for i in live), values=tuple(step.values[i] for i in live)
            )
            readers.subtract(step.reads - new.reads)
            if live:
                kept.append(new)
        else:
            kept.append(step)
    return kept[::-1]
