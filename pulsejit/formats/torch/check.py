"""The module is the oracle: a graph is accepted only after it has been seen to give what the module gives."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pulsejit.errors import Error, ModelError
from pulsejit.formats.torch import spelling
from pulsejit.formats.torch.answers import Condition
from pulsejit.formats.torch.capture import Capture, Trace
from pulsejit.formats.torch.examples import Subject, as_array
from pulsejit.formats.torch.lengths import TIME, at
from pulsejit.formats.torch.sites import Refusal, Site
from pulsejit.formats.torch.spelling import Arguments, Keywords
from pulsejit.formats.torch.tracer import Result
from pulsejit.graph import Graph, Node, dims
from pulsejit.graph.evaluation import Evaluator
from pulsejit.graph.movement import Pad
from pulsejit.graph.op import Const
from pulsejit.graph.scan import Scan
from pulsejit.graph.wires import has_op

_TOLERANCE = 3e-4  # the law's, as a share of the output's peak
_LEAST_PEAK = 0.1  # a lower peak counts as this
_PASSAGES = (1, 0, 8, 1, 0.01)  # the levels of a test signal: the example's, silent, loud and quiet
_CHOOSING = {"argmax", "argmin", "round", "floor", "ceil", "trunc", "sign", "lt", "le", "gt", "ge"}
_NUDGES = 3  # how often a signal is changed to see how rounding shows in the output
_NUDGE = 1e-6  # and by how much
_SLACK = 10  # how much further off than those nudged outputs the graph's may be
_MOST_ITERATIONS = 1000  # of all loops together, for a signal whose length is free to choose
_LONG_LOOP, _LONG_SIGNAL = 300, 1 << 17  # in iterations, and in elements
_COUNTS = (1, 2, 5, 12, 27, 5000)  # for the counters in a state
_MOST_TRIES = 4  # to find a length that the module runs at


def check(capture: Capture, trace: Trace) -> None:
    """Compare at the example, at two other lengths, and on the other side of each test of the length."""
    checker, length = _Checker(capture, trace), capture.subject.length
    checker.compare(length, capture.subject.tensors)
    if not length:  # nothing streams
        checker.compare_at_one_of([length])
        for turn in range(len(_COUNTS) if trace.answers.counters else 0):
            checker.compare(length, _with_counts(capture.subject, trace, turn))
        return
    # NumPy runs a recurrence slowly, so one over single samples is compared on shorter signals from here on.
    loops = (node for node in trace.graph.live_nodes() if has_op(node, Scan))
    iterations = sum(at(node.inputs[node.op.carries].shape[0], length) for node in loops)
    usual = length // (1 + iterations // _MOST_ITERATIONS) or 1
    checker.compare_at_one_of([usual * 2 // 3 | 1, length // 2, length])
    checker.compare_at_one_of([(usual + usual // 4 + 2) | 1, 2 * length, 3 * length])
    # What Python does with the list of a loop's results is not all seen, and a cut shows only in a longer list.
    traced = trace.answers.loops.most_iterations
    if traced and not any(map(_has_matrix, trace.graph.live_nodes())):
        signals = zip(capture.subject.tensors, capture.subject.axes)
        affordable = _LONG_SIGNAL * length // max(1, *(x.numel() for x, axis in signals if axis is not None))
        if (longer := min(math.ceil(_LONG_LOOP / traced) * trace.answers.length, affordable)) > length:
            checker.compare_at_one_of([longer])
    for condition in sorted(trace.answers.conditions, key=lambda c: c.contrary.max(initial=0), reverse=True):
        checker.try_other_way(condition)


def _has_matrix(node: Node) -> bool:
    """Whether a tensor grows with the square of the length, so that a long signal would be slow to compare."""
    return any(sum(map(dims.grows, wire.shape)) > 1 for wire in node.outputs)


class _Checker:
    def __init__(self, capture: Capture, trace: Trace) -> None:
        self.capture, self.subject, self.trace, self.graph = capture, capture.subject, trace, trace.graph
        self.compared: list[int] = []
        self.tried: set[bytes] = set()  # the contrary lengths of each condition, since layers repeat theirs
        self.shortest = 0  # the least length that the graph has been made to require

    def try_other_way(self, condition: Condition) -> None:
        lengths = condition.contrary[condition.contrary >= self.shortest]
        if not lengths.size or np.isin(lengths, self.compared).any() or lengths.tobytes() in self.tried:
            return
        self.tried.add(lengths.tobytes())
        if condition.when_long == condition.outcome and _too_short(self.graph, longest := int(lengths[-1])):
            # The other branch is for signals that do not fill the first frame, and a stream refuses those.
            if any(output.size for output in self._expected(longest, self.subject.at_length(longest)) or ()):
                self.shortest = longest + 1
                reason = f"the module treats a signal of {longest} frames or fewer in another way, at {condition.site}"
                self.graph.require(dims.symbol(TIME) - self.shortest, reason)
            return
        nearest = lengths[np.argsort(abs(lengths - self.subject.length), kind="stable")]
        self.compare_at_one_of(nearest[:_MOST_TRIES].tolist())

    def compare_at_one_of(self, lengths: Sequence[int]) -> None:
        """At the first that the module runs at."""
        for length in lengths:
            too_short = length < self.subject.length and _too_short(self.graph, length)
            if not too_short and self.compare(length, _test_signal(self.subject, length)):
                return

    def compare(self, length: int, tensors: Sequence[Tensor]) -> bool:
        """Raises if the graph differs from the module. False if the module does not run on this signal."""
        if (expected := self._expected(length, tensors)) is None:
            return False
        try:
            actual = self.graph.run(*map(as_array, tensors))
        except Error as failure:
            raise self._refusal(length, tensors, f"the graph cannot run ({failure})") from None
        if len(actual) != len(expected):
            raise self._refusal(length, tensors, f"the module has {len(expected)} outputs, not {len(actual)}")
        for index, (name, ours, theirs) in enumerate(zip(self.graph.outputs, actual, expected)):
            if ours.shape != theirs.shape:
                fault = f"{name!r} has the shape {theirs.shape} in the module but {ours.shape} in the graph"
                raise self._refusal(length, tensors, fault)
            if (error := _error(ours, theirs)) <= _TOLERANCE:
                continue
            if not (
                self._is_rounding(length, tensors, index, ours, theirs)
                or self._is_tie(length, tensors, name, theirs)
            ):
                raise self._refusal(
                    length, tensors, f"{name!r} differs from the module's by {error:.2g} of its peak"
                )
        self.compared.append(length)
        return True

    def _expected(self, length: int, tensors: Sequence[Tensor]) -> list[np.ndarray] | None:
        noises = self.graph.evaluator(self.trace.noises, {TIME: length})({}) if self.trace.noises else []
        try:
            with _Drawing(iter(noises)):
                outputs = self.subject.run(tensors)
        except Exception:  # a module may raise anything
            return None
        return [*map(as_array, outputs)]

    def _is_rounding(
        self, length: int, tensors: Sequence[Tensor], index: int, ours: np.ndarray, theirs: np.ndarray
    ) -> bool:
        """Whether the module's own output moves as much when its input moves in the last digits.

        It does where it takes the phase or the logarithm of a bin near zero.
        """
        random = torch.Generator().manual_seed(0)

        def nudged(x: Tensor) -> Tensor:
            if not (x.is_floating_point() or x.is_complex()):
                return x
            return x + x * _NUDGE * torch.randn(x.shape, generator=random)

        # The mean must match as well as the peak, so that a few such frames do not excuse a fault in all of them.
        ours_off, allowed = _differences(ours, theirs), np.zeros(2)
        for _ in range(_NUDGES):
            if nearby := self._expected(length, [*map(nudged, tensors)]):
                theirs_off = _differences(nearby[index], theirs)
                allowed = np.maximum(
                    allowed, [_SLACK * theirs_off.max(), _SLACK * theirs_off.mean() + _TOLERANCE]
                )
            if (allowed >= [ours_off.max(), ours_off.mean()]).all():
                return True
        return False

    def _is_tie(self, length: int, tensors: Sequence[Tensor], output: str, theirs: np.ndarray) -> bool:
        """Whether the graph equals the module, step by step, once it is given the module's own choices.

        Rounding decides between two codes that are equally near, and all that follows hangs on that choice.
        """
        results: list[Result] = []
        try:
            graph = self._retraced(length, tensors, results)
            choices = {r.wire: as_array(r.tensor) for r in results if r.op in _CHOOSING}
            if not choices or graph.fingerprint() != self.graph.fingerprint():
                return False
            targets = [graph.outputs[output], *(result.wire for result in results)]
            feeds = dict(zip(graph.inputs.values(), map(as_array, tensors))) | choices
            arrays = Evaluator(graph.ancestors(targets, stop=choices), targets, {TIME: length})(feeds)
        except ModelError:
            return False
        return max(map(_error, arrays, [theirs, *(as_array(r.tensor) for r in results)])) <= _TOLERANCE

    def _retraced(self, length: int, tensors: Sequence[Tensor], results: list[Result]) -> Graph:
        """The graph of a trace on this signal. Fills `results` with what the module computed on the way."""
        graph = self.capture.trace(length, self.trace.answers.overruled, tensors, results).graph
        results[:] = [result for result in results if result.wire.graph is graph]
        return graph

    def _refusal(self, length: int, tensors: Sequence[Tensor], fault: str) -> Refusal:
        shapes = ", ".join(str(tuple(x.shape)) for x in tensors)
        for condition in self.trace.answers.conditions:
            if length in condition.contrary:
                return Refusal(
                    "the module tests the signal's length here, and a stream cannot know which way that will go. "
                    f"On an input of {shapes}, {fault}: do the same for every length, or choose with a setting",
                    condition.site,
                )
        return Refusal(
            f"the trace does not equal the module: on an input of {shapes}, {fault}. The fault is in the trace, not "
            "in the model. It cannot follow NumPy, C++ or TorchScript, nor a value that is kept between calls "
            "outside the module, so write this part with plain PyTorch ops",
            self._first_difference(length, tensors),
        )

    def _first_difference(self, length: int, tensors: Sequence[Tensor]) -> Site | None:
        """The first line whose result is not what the graph computes for it."""
        results: list[Result] = []
        try:
            graph = self._retraced(length, tensors, results)
            feeds = dict(zip(graph.inputs.values(), map(as_array, tensors)))
            arrays = graph.evaluator([result.wire for result in results], {TIME: length})(feeds)
        except ModelError:
            return None
        differing = (
            r.site for r, ours in zip(results, arrays) if _error(ours, as_array(r.tensor)) > _TOLERANCE
        )
        # If each step is right, the two traces were given different constants. Their first shows where.
        changed = (
            ours.origin for ours, theirs in zip(graph.nodes, self.graph.nodes) if _differ(ours, theirs)
        )
        origin = next(changed, None)
        return next(differing, None) or next((r.site for r in results if r.wire.node.origin == origin), None)


def _differ(a: Node, b: Node) -> bool:
    facts = ([(wire.dtype, wire.shape) for wire in node.outputs] for node in (a, b))
    return a.name != b.name or operator.ne(*facts) or (isinstance(a.op, Const) and a.op != b.op)


class _Drawing(TorchFunctionMode):
    """Makes the module draw the graph's noise in place of its own."""

    def __init__(self, noises: Iterator[np.ndarray]) -> None:
        super().__init__()
        self.noises = noises

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        kinds: object,
        arguments: Arguments = (),
        keywords: Keywords | None = None,
    ) -> object:
        result = function(*arguments, **keywords or {})
        is_noise = spelling.draws_noise(spelling.name_of(function), keywords or {})
        return torch.tensor(next(self.noises)).to(result) if is_noise else result


def _too_short(graph: Graph, length: int) -> bool:
    """Whether a signal of this length leaves a tensor empty, or has less than a padding reflects."""
    for node in graph.live_nodes():
        if isinstance(op := node.op, Pad) and op.mode == "reflect":
            widest = max(at(op.before, length), at(op.after, length))
            if widest >= at(node.inputs[0].shape[op.axis], length):
                return True
        if any(
            at(extent, length) <= 0 and dims.grows(extent) for wire in node.outputs for extent in wire.shape
        ):
            return True
    return False


def _test_signal(subject: Subject, length: int) -> list[Tensor]:
    """Noise in passages of several levels. Codes are the example's, and so are its knobs and states."""
    random, tensors = torch.Generator().manual_seed(length), subject.at_length(length)
    for index, (x, axis) in enumerate(zip(tensors, subject.axes)):
        if (axis is None and length) or not (x.is_floating_point() or x.is_complex()):
            continue
        noise = torch.randn(x.shape, generator=random, dtype=x.dtype) * (
            float(x.abs().square().mean().sqrt()) or 0.1
        )
        if not x.is_complex() and x.any() and x.min() >= 0:  # magnitudes, which may go into a logarithm
            noise = noise.abs()
        if axis is not None:
            levels = torch.tensor(_PASSAGES)[torch.arange(x.shape[axis]) * len(_PASSAGES) // x.shape[axis]]
            noise = (noise.movedim(axis, -1) * levels).movedim(-1, axis).contiguous() + 0  # silence has no -0
        tensors[index] = noise
    return tensors


def _with_counts(subject: Subject, trace: Trace, turn: int) -> list[Tensor]:
    """A test signal in which neighbouring counters differ, so that one cannot be taken for another."""
    tensors = dict(zip(trace.graph.inputs, _test_signal(subject, 0)))
    for place, counter in enumerate(trace.answers.counters, turn):
        tensors[counter.input] = torch.full_like(tensors[counter.input], _COUNTS[place % len(_COUNTS)])
    return list(tensors.values())


def _differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of each element, as a share of the peak. Infinite where only one of the two is a number."""
    if actual.shape != expected.shape:
        return np.array([np.inf])
    actual, expected = actual.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    peak = np.abs(expected[finite]).max(initial=_LEAST_PEAK)
    with np.errstate(invalid="ignore"):
        return np.where(
            np.isfinite(actual) != finite, np.inf, np.where(finite, abs(actual - expected) / peak, 0)
        )


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    return _differences(actual, expected).max(initial=0)
