"""Graphs within a graph: calls, plain loops, and scans over chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.graph import dims
from pulsejit.graph.builder import Builder, axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.indices import only_if
from pulsejit.graph.op import as_tuple
from pulsejit.graph.pulsed import StepIndex, positions
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import Wire, WireLike

if TYPE_CHECKING:
    from pulsejit.graph.graph import Graph


@dataclass(frozen=True)
class Carried:
    """An input of `graph.scan` that one iteration hands to the next. `wire` is its starting value."""

    wire: Wire


@dataclass(frozen=True)
class Scanned:
    """An input of `graph.scan` whose `wire` is given `abs(chunk)` frames at a time, along `axis`.

    A negative `chunk` goes from the end to the start.
    """

    wire: Wire
    axis: int = 0
    chunk: int = 1


@dataclass(frozen=True)
class Yield:
    """Says what `graph.scan` does with one output of its body.

    With `axis`, the iterations' values are stacked along it, from its end if `backward`. With `last`, the last
    iteration's value is returned. With `carry`, it is the next value of a `Carried` input; these pair up in order.
    """

    axis: int | None = None  # stack the iterations along this axis
    backward: bool = False  # ... starting from its end
    last: bool = False  # expose the last iteration's value
    carry: bool = False


class Loops(Builder):
    def call(self, graph: "Graph", *inputs: Wire, name: str = "") -> tuple[Wire, ...]:
        """Wire a copy of another graph on `inputs`, whose extents bind its symbols."""
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"the graph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        values: dict[str, Dim] = {}
        for source, wire in zip(graph.inputs.values(), inputs):
            values |= dims.bindings(source.shape, wire.shape)
        graph = graph.concretize(values) if values else graph
        for (port, source), wire in zip(graph.inputs.items(), inputs):
            alike = (source.dtype, source.rank) == (wire.dtype, wire.rank)
            if not alike or not all(map(dims.may_match, source.shape, wire.shape)):
                raise ModelError(f"input {port!r} takes {source.fact}, not {wire.fact}")
            if port in graph.initial:
                for own, own_wire in self.inputs.items():
                    if own_wire is wire and own not in self.initial:
                        self.set_initial(own, graph.initial[port])
        wires = self.replay(graph, dict(zip(graph.inputs.values(), inputs)), prefix=name and f"{name}/")
        return tuple(wires[wire] for wire in graph.outputs.values())

    def loop(
        self, body: Callable[..., Wire | Sequence[Wire]], carries: Sequence[Wire], scanned: Sequence[Wire],
        full: Sequence[Wire] = (), reverse: bool = False,
    ) -> tuple[Wire, ...]:  # fmt: skip
        """Run `body` on each frame along axis 0 of the wires `scanned`, from the last frame if `reverse`.

        `carries` are the starting values of what one frame hands to the next, and every frame sees the wires `full`
        whole. `body(graph, *carries, *frames, *full)` returns the next carries, and then the outputs to stack. The
        result is the last carries, and then the stacked outputs.

        Example:

            def accumulate(body, total, frame):
                return total + frame, total  # the next carry, and this frame's output

            last, totals = graph.loop(accumulate, [graph.full([1], 0)], [graph.transpose(wave, (1, 0))])
        """
        inner = cast("Graph", type(self)())
        facts = [
            *(w.fact for w in carries),
            *(w.fact.spliced(0, 1) for w in scanned),
            *(w.fact for w in full),
        ]
        inputs = [inner.input(f"in{index}", fact.shape, fact.dtype) for index, fact in enumerate(facts)]
        with inner.named(*self._scope or ("loop",)):
            for index, wire in enumerate(as_tuple(body(inner, *inputs))):
                inner.output(f"out{index}", wire)
        self.take_requirements(inner)
        return self.add(Scan(inner, len(carries), len(scanned), reverse), *carries, *scanned, *full)

    def scan(
        self, body: "Graph", inputs: Sequence[Wire | Carried | Scanned], outputs: Sequence[Yield],
        skip: int = 0, reset_every_turn: bool = True,
    ) -> tuple[Wire, ...]:  # fmt: skip
        """Run the graph `body` over chunks. Returns, for each body output, its stack and its last value.

        Each of `inputs` is `Carried`, `Scanned`, or a plain wire that is passed whole. `outputs` has a `Yield` for
        each body output. A partial chunk is filled with zeros, and the stacks are cropped. The first `skip`
        iterations leave the carries alone and stack zeros. In a graph written for one pulse,
        a false `reset_every_turn` keeps the carries, and the count, from step to step.

        Example:

            body = pulsejit.Graph()
            body.output("y", body.softmax(body.input("chunk", (1, 8))))
            results = graph.scan(body, [pulsejit.Scanned(wave, axis=1, chunk=8)], [pulsejit.Yield(axis=1)])
        """
        scanned = [item for item in inputs if isinstance(item, Scanned)]
        carries = [item.wire for item in inputs if isinstance(item, Carried)]
        full = [item for item in inputs if isinstance(item, Wire)]
        if not scanned or any(item.chunk == 0 for item in scanned):
            raise ModelError("a Scan needs a Scanned input, and chunks that are not zero")
        if len(outputs) != len(body.outputs) or sum(item.carry for item in outputs) != len(carries):
            raise ModelError("a Scan needs a Yield per body output, and one with carry per Carried input")
        # Both lists hold numbers of body outputs. A last value is a carry that the body never reads.
        stacked = [i for i, item in enumerate(outputs) if item.axis is not None]
        carried = [i for i, item in enumerate(outputs) if item.carry]
        carried += [i for i, item in enumerate(outputs) if item.last and not item.carry]
        results = list(body.outputs.values())
        carries += [self.full(results[i].shape, 0, results[i].dtype) for i in carried[len(carries) :]]
        reverse = scanned[0].chunk < 0
        frames = [self._chunked(item, reverse) for item in scanned]
        if not reset_every_turn:
            states, carries = self._lasting(carries)
        if skip:
            frames.append(self._iteration(frames[0].shape[0], reverse, reset_every_turn) >= skip)

        def iterate(inner: "Graph", *wires: Wire) -> list[Wire]:
            old, chunks, whole = Scan(body, len(carries), len(frames)).split(wires)
            sources = {Carried: iter(old), Scanned: iter(chunks), Wire: iter(whole)}
            start = len(inner.nodes)
            values = inner.call(body, *(next(sources[type(item)]) for item in inputs))
            new = [values[i] for i in carried + stacked]
            if not skip:
                return new
            counts = chunks[-1]
            new = only_if(inner, counts, inner.nodes[start:], new)
            idle: list[WireLike] = [*old, *[0] * len(stacked)]
            return [inner.where(counts, *pair) for pair in zip(new, idle)]

        ends = self.loop(iterate, carries, frames, full, reverse)
        if not reset_every_turn:
            self.feedback.update(zip(states, ends))
        lasts, stacks = dict(zip(carried, ends)), dict(zip(stacked, ends[len(carried) :]))
        exposed = []
        for number, item in enumerate(outputs):
            if item.axis is not None:
                exposed.append(self._joined(stacks[number], item, scanned[0]))
            if item.last:
                exposed.append(lasts[number])
        return tuple(exposed)

    def _lasting(self, initial: Sequence[Wire]) -> tuple[list[Wire], list[Wire]]:
        """A State for each carry, and the carries as a step finds them: `initial` on the first."""
        states = [self.state(np.zeros(wire.shape, wire.dtype)) for wire in initial]
        started = self.add(StepIndex()) > 0
        return states, [self.where(started, *pair) for pair in zip(states, initial)]

    def _iteration(self, count: Dim, reverse: bool, reset_every_turn: bool) -> Wire:
        """For each chunk, how many iterations run before its own."""
        index = self.range(0, count) if reset_every_turn else positions(self, 0, 1, count, 0, count)
        return self.flip(index, 0) if reverse else index

    def _chunked(self, item: Scanned, reverse: bool) -> Wire:
        """[chunk number, ...], ordered for a loop that runs backward if `reverse`."""
        axis, size = axis_of(item.axis, item.wire.rank), abs(item.chunk)
        count = dims.ceildiv(item.wire.shape[axis], size)
        missing = count * size - item.wire.shape[axis]
        padded = self.pad(item.wire, axis, *((missing, 0) if item.chunk < 0 else (0, missing)))
        chunks = self.move_axis(self.split_axis(padded, axis, count, size), axis, 0)
        return chunks if (item.chunk < 0) == reverse else self.flip(chunks, 0)

    def _joined(self, stack: Wire, item: Yield, first: Scanned) -> Wire:
        axis, size = axis_of(item.axis or 0, stack.rank - 1), abs(first.chunk)
        stack = stack if item.backward == (first.chunk < 0) else self.flip(stack, 0)
        joined = self.merge_axes(self.move_axis(stack, 0, axis), axis)
        if stack.shape[axis + 1] != size:
            return joined
        length = first.wire.shape[first.axis]
        return self.slice(joined, axis, joined.shape[axis] - length if item.backward else 0, length)
