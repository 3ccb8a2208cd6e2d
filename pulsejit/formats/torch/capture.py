"""Tracing a module until the graph holds for every signal, or else saying which line stands in the way.

One trace follows one path through the module's Python. What it was told on the way is in its `Answers`:

    if T > 100:        the graph takes the branch of long signals.
    if T % 4:          it takes the branch with a remainder, which as a rule serves for the other too.
    if x.max() > 1:    the module is traced again with the other answer, and must give the same graph, or raise.

`check` then compares graph and module at lengths that go the other way at each condition.
"""

import dis
import math
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile

import numpy as np
from torch import Tensor

from pulsejit.errors import Error, ModelError, UsageError
from pulsejit.formats.torch import shadows, sites
from pulsejit.formats.torch.answers import Answers, Leak
from pulsejit.formats.torch.call import dtype_of
from pulsejit.formats.torch.counters import with_fixed_sizes
from pulsejit.formats.torch.examples import Subject, tensors_in
from pulsejit.formats.torch.lengths import TIME, over
from pulsejit.formats.torch.loops import Clamping, Lessons, TooLong, TooShort
from pulsejit.formats.torch.memory import Parts
from pulsejit.formats.torch.sites import Refusal, Site
from pulsejit.formats.torch.tracer import Result, Tracer
from pulsejit.graph import Graph, Wire, dims, dsp

Overruled = Set[Site | Leak | None]
_MOST_TRACES = 64  # for each of the three searches
_MOST_DOUBLINGS = 5
_MOST_ITERATIONS = 64  # an example that gives a loop more is cut
_ENOUGH_ITERATIONS = 24  # to about this many

_LEAKS = {
    "data": (
        "Python reads the signal's data here and acts on it, so the graph would keep the example's choice for "
        "ever: keep the value in a tensor, and choose with torch.where"
    ),
    "length": (
        "the signal's length becomes a plain number here, so the graph would keep the example's length for ever: "
        "compute with + - * / // %, math.ceil, math.floor, int, min and max, or with tensors"
    ),
}


@dataclass(frozen=True)
class Trace:
    graph: Graph
    answers: Answers
    noises: Sequence[Wire]


class Objection(Refusal):
    """The module itself raised, with `raise` or `assert`."""


class Capture:
    def __init__(self, subject: Subject, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        self.subject, self._input_names, self._output_names = subject, input_names, output_names
        self._shadowed: list[shadows.Shadows] = []
        self._lessons = Lessons()

    def general_trace(self) -> Trace:
        """Where a loop has many iterations, a part of the example is traced, unless that is refused."""
        self._lessons.most_iterations = _MOST_ITERATIONS
        try:
            return self._general_from(self.subject.length)
        except TooLong as loop:
            shorter = self.subject.length * _ENOUGH_ITERATIONS // loop.iterations + 1
        finally:
            self._lessons.most_iterations = math.inf
        if self.subject.length:
            with suppress(Refusal):
                return self._general_from(shorter)
        return self._general_from(self.subject.length)

    def _general_from(self, length: int) -> Trace:
        trace = self._for_long_signals(self._first_trace(length))
        trace = self._with_remainders(trace) if self.subject.length else trace
        self._require_no_leaks(trace)
        return trace

    def trace(
        self,
        length: int,
        overruled: Overruled,
        tensors: Sequence[Tensor] = (),
        results: list[Result] | None = None,
    ) -> Trace:
        """On `tensors`, which are by default the example at that length. Fills `results` if it is given."""
        while True:
            tracer = Tracer(self.subject.module, Answers(Graph(), length, overruled, self._lessons), results)
            try:
                with self.subject.prepared(tensors or self.subject.at_length(length)) as (inputs, call):
                    self._declare_inputs(tracer, inputs)
                    self._declare_outputs(tracer, self._run(tracer, call))
                counters = tracer.answers.counters
                graph = with_fixed_sizes(tracer.graph, counters) if counters else tracer.graph
                return Trace(graph, tracer.answers, tracer.noises)
            except shadows.Shadows as needed:
                self._shadowed.append(needed.with_traceback(None))
            except Clamping as loop:
                self._lessons.clamping.add(loop.site)

    def _run(self, tracer: Tracer, call: Callable[[], object]) -> object:
        loops, debugger = tracer.answers.loops, sys.gettrace()
        try:
            with shadows.shadowing(self._shadowed, tracer.length_of), tracer:
                returned = call()
                shadows.require_len(loops.frames)  # now with the functions that were given the results
            loops.require_none_running()
            tracer.require_no_later_cuts()
            return returned
        except Error:
            raise
        except Exception as error:  # a module may raise anything
            site = sites.site_of(error)
            raised = site and dis.opname[site.code.co_code[site.instruction]] == "RAISE_VARARGS"
            reason = f"the module cannot be traced with its length left free: {type(error).__name__}: {error}"
            raise (Objection if raised else Refusal)(reason, site) from error
        finally:
            sys.settrace(debugger)

    def _declare_inputs(self, tracer: Tracer, inputs: Sequence[Tensor]) -> None:
        for name, tensor, axis in zip(self._input_names, inputs, self.subject.axes):
            shape: list[dims.Dim] = [*tensor.shape, *[2] * tensor.is_complex()]
            if axis is not None:
                shape[axis] = tensor.shape[axis] // tracer.answers.length * dims.symbol(TIME)
            wire = tracer.graph.input(name, shape, dtype_of(tensor.dtype))
            tracer.memory.bind(tensor, Parts(*dsp.parts(wire)) if tensor.is_complex() else wire, is_new=True)

    def _declare_outputs(self, tracer: Tracer, returned: object) -> None:
        tensors = tensors_in(returned)
        if not tensors:
            raise ModelError(f"the module returns no tensor, but {type(returned).__name__}")
        names = usual_names(returned, self._output_names)
        for name, tensor in zip(names, tensors):
            value = tracer.operand(tensor)
            wire = dsp.from_parts(value.real, value.imag) if isinstance(value, Parts) else value
            tracer.graph.output(name, wire)

    def _first_trace(self, length: int) -> Trace:
        """At that length, or at a multiple if it is too short for a loop."""
        for _ in range(_MOST_DOUBLINGS):
            try:
                return self.trace(length, frozenset())
            except TooShort:
                if not self.subject.runs(self.subject.at_length(length := 2 * length)):
                    raise
        return self.trace(length, frozenset())

    def _for_long_signals(self, trace: Trace) -> Trace:
        """Overrule each condition that the example is too short for, unless the module forbids long signals."""
        tried: set[Site | None] = set()
        for _ in range(_MOST_TRACES):
            short = (c.site for c in trace.answers.conditions if c.when_long not in (None, c.outcome))
            if not (untried := [site for site in short if site not in tried]):
                return trace
            tried.add(site := untried[0])
            try:
                trace = self.trace(trace.answers.length, {*trace.answers.overruled, site})
            except Objection:
                continue
            except Refusal as refusal:
                reason = "a longer signal goes the other way here, and that way fails on this example"
                raise Refusal(
                    f"{reason}: try a longer example. The failure is that {refusal}\nThe test is", site
                ) from None
        raise ModelError(f"more than {_MOST_TRACES} tests of the length go another way for a longer example")

    def _with_remainders(self, trace: Trace) -> Trace:
        """Move to a length at which none of the remainders that the module tests is zero, if it runs at one."""
        for _ in range(_MOST_TRACES):
            answers = trace.answers
            remainders = [c.remainder for c in answers.conditions if c.remainder is not None]
            lengths = answers.length + np.arange(
                min(max(map(dims.period, [1, *remainders])), dims.MOST_SAMPLES)
            )
            for remainder in remainders:
                leaving_some = lengths[over(remainder, lengths) != 0]
                lengths = leaving_some if leaving_some.size else lengths
            length = int(lengths[0])
            if length == answers.length or not self.subject.runs(self.subject.at_length(length)):
                break
            trace = self.trace(length, answers.overruled)
        return trace

    def _require_no_leaks(self, trace: Trace) -> None:
        """A leak is harmless if it only feeds a message or an assertion. Truths are tried in every combination."""
        length = trace.answers.length if self.subject.length else 0
        pending = [(leak, trace.answers) for leak in trace.answers.leaks]
        fingerprint = trace.graph.fingerprint() if pending else None
        assertions: set[Site | None] = set()
        traces = 0
        _require_nothing_let_out(trace.answers)
        for leak, answers in pending:
            for probe in range(0 if leak.site in assertions else answers.leaks[leak]):
                traces += not probe
                try:
                    other = self.trace(length, {*answers.overruled, replace(leak, probe=probe)})
                except Refusal as refusal:
                    if isinstance(refusal, Objection) and (leak.source == "data" or leak.is_truth):
                        if leak.site and leak.site.leads_to(refusal.site):
                            assertions.add(leak.site)
                    elif not probe:  # the far values may well be ones that no length gives
                        raise Refusal(_LEAKS[leak.source], leak.site) from None
                    continue
                _require_nothing_let_out(other.answers)
                if other.graph.fingerprint() != fingerprint or traces > _MOST_TRACES:
                    raise Refusal(_LEAKS[leak.source], leak.site)
                later = [*dropwhile(leak.__ne__, other.answers.leaks)][1:]
                pending += [
                    (new, other.answers)
                    for new in later
                    if new not in answers.leaks or (new.is_truth and leak.is_truth)
                ]


def _require_nothing_let_out(answers: Answers) -> None:
    if answers.let_out_at:
        raise Refusal(_LEAKS["data"], answers.let_out_at[0])


def usual_names(returned: object, given: Sequence[str]) -> list[str]:
    """After those given, a dict's keys if each holds one tensor; otherwise "output", "output1" and so on."""
    names = [f"output{index or ''}" for index in range(len(tensors_in(returned)))]
    if len(given) > len(names):
        raise UsageError(f"output_names= has {len(given)} names for {len(names)} outputs")
    if isinstance(returned, Mapping):
        counts = {str(key): len(tensors_in(item)) for key, item in returned.items()}
        if max(counts.values()) == 1:
            names = [name for name, count in counts.items() if count]
    return [*given, *names[len(given) :]]
