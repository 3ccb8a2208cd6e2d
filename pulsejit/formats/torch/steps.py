"""Modules that are called on one chunk after another, as in `y, lengths, state = infer(chunk, lengths, state)`.

Two habits of theirs have no place in a graph, so the module is put inside a function that does without them:

    lengths       Every chunk of a stream is full, so this is a constant.
    state=None    One call shows what the state looks like. Its tensors become ports, which start as zeros. Unless
                  zeros are proved to act as None does, each call runs both ways and keeps the one that applies.

A module of whole signals that computes sizes from its lengths is wrapped likewise, and is given the signal's own.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats import port_names
from pulsejit.formats.torch.capture import Capture, usual_names
from pulsejit.formats.torch.examples import Subject, mapped, tensors_in, with_tensors

Place = int | str  # of an item in what the module returns
_MOST_MISSES = 200  # in the search for a chunk


@dataclass(frozen=True)
class State:
    parameter: str
    place: Place
    zeros: object  # nested as the module returns it


@dataclass(frozen=True)
class Step:
    """`arguments` are the example's, by the names of the module's parameters."""

    subject: Subject
    arguments: Mapping[str, object]
    lengths: Sequence[str] = ()
    states: Sequence[State] = ()

    @classmethod
    def of(cls, subject: Subject, finding_states: bool) -> "Step":
        step = cls(subject, subject.arguments_by_name())
        unset = [name for name, value in step.arguments.items() if value is None and finding_states]
        states = [*filter(None, map(step._state, unset))]
        if len({state.place for state in states}) < len(states):
            raise _undecided(states[0].parameter)
        return replace(step, lengths=[*subject.lengths()], states=states)

    def as_subject(self, input_names: Sequence[str]) -> tuple[Subject, list[str], list[str]]:
        """With the names of its inputs, given those of the example's tensors, and of its last outputs."""
        given, kept = self._without_lengths()
        lengths = [self.arguments[name] for name in self.lengths]
        kept_names = [input_names[place] for place in kept]
        zeros = [state.zeros for state in self.states]

        def call(given: Mapping[str, object], states: Sequence[object]) -> list[object]:
            constants = dict(zip(self.lengths, mapped(_copied, lengths)))
            fed = {state.parameter: value for state, value in zip(self.states, states)}
            return self._parted(self.subject.call_by_name({**given, **constants, **fed}))

        def both_ways(given: Mapping[str, object], states: Sequence[object], started: Tensor) -> object:
            first, later = call(mapped(_copied, given), [None] * len(zeros)), call(given, states)
            pairs = zip(tensors_in(later), tensors_in(first), strict=True)
            results, following = with_tensors(later, [torch.where(started > 0, *pair) for pair in pairs])
            return results, following, torch.ones_like(started)

        def fingerprint(states: Sequence[object]) -> str:
            subject = self.subject.in_calls(lambda given: call(given, mapped(_copied, states)), [given])
            return Capture(subject, kept_names, ()).general_trace().graph.fingerprint()

        if not zeros or fingerprint([None] * len(zeros)) == fingerprint(zeros):
            subject = self.subject.in_calls(call, [given, zeros])
        else:
            subject = self.subject.in_calls(both_ways, [given, zeros, torch.zeros(())])
        states = [f"state_{number}" for number in range(1, len(subject.tensors) - len(kept_names) + 1)]
        return subject, [*kept_names, *states], [f"next_{name}" for name in states]

    def lengths_are_the_signals(self) -> bool:
        """Whether there are lengths, and each is the length of the example's time axis."""
        axis = self.subject.axes[0]
        return axis is not None and 0 < len(self.lengths) == len(self.subject.lengths_along(axis))

    def with_signal_lengths(self, input_names: Sequence[str]) -> tuple[Subject, list[str]]:
        """For a module of whole signals: its lengths become the signal's own. With the names of the other inputs."""
        given, kept = self._without_lengths()
        axis = self.subject.axes[0]
        assert axis is not None

        def call(given: Mapping[str, object]) -> object:
            length = tensors_in(given)[0].shape[axis]
            forms = {name: torch.as_tensor(self.arguments[name]) for name in self.lengths}
            lengths = {name: torch.full(form.shape, length, dtype=form.dtype) for name, form in forms.items()}
            return self.subject.call_by_name({**given, **lengths})

        subject = self.subject.in_calls(call, [given])
        subject.axes, subject.length = [self.subject.axes[place] for place in kept], self.subject.length
        return subject, [input_names[place] for place in kept]

    def _without_lengths(self) -> tuple[dict[str, object], list[int]]:
        """The other arguments, and the places of their tensors among the example's."""
        given = {name: value for name, value in self.arguments.items() if name not in self.lengths}
        places = {id(tensor): place for place, tensor in enumerate(tensors_in(self.subject.example))}
        return given, [places[id(tensor)] for tensor in tensors_in(given)]

    def output_names(self, given: Sequence[str]) -> list[str]:
        """Of the results that are not states."""
        with self.subject.prepared(self.subject.tensors) as (_, call):
            results, _ = self._parted(call())
        return usual_names(results, given)

    def _parted(self, returned: object) -> list[object]:
        """The results, and the next states."""
        if not self.states:
            return [returned, []]
        items = _items(returned)
        following = [items.pop(state.place) for state in self.states]
        return [items if isinstance(returned, Mapping) else [*items.values()], following]

    def _returned(self, **changes: object) -> dict[Place, object]:
        """Empty if the module does not run."""
        arguments = mapped(_copied, {**self.arguments, **changes})
        try:
            with self.subject.borrowed():
                return _items(self.subject.call_by_name(arguments))
        except Exception:  # a module may raise anything
            return {}

    def _state(self, parameter: str) -> State | None:
        """The returned item that the module takes back as `parameter`. The first item is its result."""
        first = self._returned()
        places = [place for place in [*first][1:] if tensors_in(first[place])]
        seconds = {place: self._returned(**{parameter: first[place]}) for place in places}
        taken = [place for place in places if place in seconds[place]]
        if not taken and not (places and port_names.is_memory(parameter)):
            return None
        is_nested = len(taken) == 1 and not isinstance(first[taken[0]], Tensor)
        if len(taken) != 1 or not (port_names.is_memory(parameter) or is_nested):
            raise _undecided(parameter)
        (place,) = taken
        value, leaves = first[place], list[object]()
        mapped(leaves.append, value)
        if not all(isinstance(leaf, Tensor | None) for leaf in leaves):
            raise ModelError(f"the state `{parameter}` must hold only tensors, in lists, tuples and dicts")
        if (before := mapped(_form, value)) != (after := mapped(_form, seconds[place][place])):
            raise ModelError(
                f"the state `{parameter}` must keep its size, but is {before} after one call and {after} after "
                "two: give each cache its full size from the start"
            )
        return State(parameter, place, with_tensors(value, [*map(torch.zeros_like, tensors_in(value))]))


class Chunking(NamedTuple):
    """How to call a method so that it gives the frames of the whole signal."""

    method: str
    example: tuple[Tensor | None, ...]
    axis: int
    advance: int

    def __str__(self) -> str:
        chunk, *lengths = tensors_in(self.example)
        example = [
            f"torch.zeros{tuple(chunk.shape)}",
            *(f"torch.tensor({x.tolist()})" for x in lengths),
            "None",
        ]
        options = f'axes={{"input": {self.axis}}}, advance={{"input": {self.advance}}}'
        return f"pulsejit.from_torch(module.{self.method}, ({', '.join(example)}), {options})"


def chunkings(subject: Subject) -> Iterator[Chunking]:
    """One for each method that takes the example's arguments and then a state, and that gives the same frames."""
    axis, others = subject.axes[0], subject.tensors[1:]
    if (
        axis is None
        or len(subject.tensors) != len(subject.example)
        or any(map(torch.is_floating_point, others))
    ):
        return
    for name, function in inspect.getmembers(type(subject.module), inspect.isfunction):
        parameters = [*inspect.signature(function).parameters][1:]
        takes_state = len(parameters) == len(subject.example) + 1 and port_names.is_memory(parameters[-1])
        if takes_state and not name.startswith("_") and (chunking := _chunking(subject, name, axis)):
            yield chunking


def _chunking(subject: Subject, name: str, axis: int) -> Chunking | None:
    """The smallest chunk with which two calls give the first frames of the whole example."""
    signal, *others = subject.tensors
    whole, method, misses = subject.run(subject.tensors)[0], getattr(subject.module, name), 0

    def matches(size: int, advance: int, lengths: Sequence[Tensor]) -> bool:
        first, *_, state = _items(method(signal.narrow(axis, 0, size).clone(), *lengths, None)).values()
        second = tensors_in(method(signal.narrow(axis, advance, size).clone(), *lengths, state))[0]
        frames = torch.cat([*tensors_in(first), second], axis)
        expected = whole.narrow(axis, 0, frames.shape[axis])
        return frames.numel() > 0 and torch.allclose(frames, expected, atol=1e-4)

    with subject.borrowed():
        for size in range(1, subject.length):
            lengths = [torch.full_like(x, size) for x in others]
            with suppress(Exception):  # a module may raise anything, for a size that it does not take
                for advance in range(min(size, subject.length - size), 0, -1):
                    if matches(size, advance, lengths):
                        chunk = torch.zeros_like(signal.narrow(axis, 0, size))
                        return Chunking(name, (chunk, *lengths, None), axis, advance)
                    if (misses := misses + 1) > _MOST_MISSES:
                        return None
    return None


def _undecided(parameter: str) -> ModelError:
    return ModelError(
        f"the module does not show whether, or from which of its results, `{parameter}` is fed back as state: "
        "put its starting value in the example, in place of None, or give state={} if it is no state"
    )


def _items(returned: object) -> dict[Place, object]:
    if isinstance(returned, Mapping):
        return dict(returned)
    return dict(enumerate(returned if isinstance(returned, list | tuple) else [returned]))


def _copied(item: object) -> object:
    return item.clone() if isinstance(item, Tensor) else item


def _form(item: object) -> object:
    return f"{item.dtype}{list(item.shape)}".removeprefix("torch.") if isinstance(item, Tensor) else item
