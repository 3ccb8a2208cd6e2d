"""Joining each map to the nest that produced its input, and dropping stores that nobody reads.

    t[i] = sum(w[i, k] * x[k])
    y[i] = tanh(t[i])               becomes       y[i] = tanh(sum(w[i, k] * x[k]))

The joined nest first stores both results. If nothing else reads `t`, that store then goes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pulsejit.artifact.machine import Machine
from pulsejit.lower import costs, tiling
from pulsejit.lower.expressions import Buffer, Load, loads, parts, rewritten, tables
from pulsejit.lower.statements import Loop, Nest, Statement, leaves

_NEVER = -1  # a position before every statement


def fuse(statements: Sequence[Statement[Nest]], machine: Machine) -> list[Statement[Nest]]:
    joined = _joined(statements, machine)
    readers = Counter(buffer for statement in leaves(joined) for buffer in statement.reads)
    return _without_dead_stores(joined, readers)


class _Order:
    """Where each buffer was last used, as a position among the statements so far."""

    def __init__(self) -> None:
        self._written: dict[Buffer, int] = {}
        self._touched: dict[Buffer, int] = {}
        self._touched_before: dict[tuple[Buffer, int], int] = {}  # the first piece of each concatenation

    def record(self, statement: Statement[Nest], position: int) -> None:
        for buffer in statement.writes:
            self._written[buffer] = max(position, self._written.get(buffer, _NEVER))
        for buffer in statement.reads | statement.writes:
            self._touched[buffer] = max(position, self._touched.get(buffer, _NEVER))

    def last_writer(self, buffers: Iterable[Buffer]) -> int:
        return max((self._written.get(buffer, _NEVER) for buffer in buffers), default=_NEVER)

    def earliest(self, nest: Nest) -> int:
        """The position that `nest` cannot move ahead of, since that uses a buffer which it writes.

        The pieces of one concatenation write different places, so they do not hold each other back.
        """
        earliest = 0
        for buffer in nest.writes:
            touched = self._touched.get(buffer, _NEVER)
            if nest.concatenation is not None:
                touched = self._touched_before.setdefault((buffer, nest.concatenation), touched)
            earliest = max(earliest, touched)
        return earliest


def _joined(statements: Sequence[Statement[Nest]], machine: Machine) -> list[Statement[Nest]]:
    done: list[Statement[Nest]] = []
    order = _Order()
    for statement in statements:
        if isinstance(statement, Loop):
            statement.body = _joined(statement.body, machine)
        elif isinstance(statement, Nest):
            earliest, position = order.earliest(statement), order.last_writer(statement.reads)
            producer = done[position] if position >= earliest and statement.fold is None else None
            if isinstance(producer, Nest) and (both := _one_nest(producer, statement, machine)):
                done[position] = both
                order.record(statement, position)
                continue
        order.record(statement, len(done))
        done.append(statement)
    return done


def _axis_that_walks(link: Load, extents: Sequence[int], stride: int, count: int) -> tuple[int, int] | None:
    """The axis of `link`, and how many of its indices at a time, that walks `count` elements `stride` apart."""
    for axis, (own, extent) in enumerate(zip(link.strides, extents)):
        if own > 0 and stride > 0 and stride % own == 0 and extent % (stride // own * count) == 0:
            return axis, stride // own
    return None


def _in_loops_of(first: Nest, second: Nest) -> Nest | None:
    """`second` with the loops of `first`, so that it reads each element as `first` stores it."""
    link = next(load for load in second.loads if load.buffer in first.writes)
    start = (link.buffer, link.offset, link.shifts)
    target = next((t for t in first.targets if (t.buffer, t.offset, t.shifts) == start), None)
    if target is None or first.size != second.size:
        return None
    sources = []
    for stride, extent in zip(target.strides, first.extents):
        if (source := _axis_that_walks(link, second.extents, stride, extent)) is None:
            return None
        sources.append(source)
    return second.with_axes(first.extents, lambda strides: [strides[axis] * hop for axis, hop in sources])


def _conflict(first: Nest, second: Nest) -> bool:
    """For nests with the same loops: whether one touches what the other stores, other than in that very place."""
    folded = {load.buffer for load in loads([first.fold] if first.fold else [])}
    if second.writes & (first.writes | folded) or (first.writes | second.writes) & tables(
        first.values + second.values
    ):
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
    values = first.values + rewritten(moved.values, lambda load: stored.get(load, load), lambda table: table)
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    both = Nest(first.extents, first.targets + moved.targets, values, origins)
    if len(parts(values)) > costs.LARGEST_FUSED_NEST:
        return None
    apart = tiling.choose(first, machine).cycles + tiling.choose(second, machine).cycles
    return both if tiling.choose(both, machine).cycles <= apart else None


def _without_dead_stores(
    statements: Sequence[Statement[Nest]], readers: Counter[Buffer]
) -> list[Statement[Nest]]:
    """From the last statement back, since dropping a store may leave what it read with no reader."""
    needed: list[Statement[Nest]] = []
    for statement in reversed(statements):
        if isinstance(statement, Loop):
            statement.body = _without_dead_stores(statement.body, readers)
            if statement.body:
                needed.append(statement)
        elif isinstance(statement, Nest):
            live = [i for i, t in enumerate(statement.targets) if readers[t.buffer] or not t.buffer.scratch]
            targets, values = (
                tuple(statement.targets[i] for i in live),
                tuple(statement.values[i] for i in live),
            )
            rest = replace(statement, targets=targets, values=values)
            readers.subtract(statement.reads - rest.reads)
            if live:
                needed.append(rest)
        else:
            needed.append(statement)
    return needed[::-1]
