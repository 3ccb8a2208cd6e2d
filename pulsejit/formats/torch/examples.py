"""A module with its example: which axes are time, and how to run it on signals of other lengths."""

import copy
import dataclasses
import inspect
import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import UsageError
from pulsejit.formats import port_names
from pulsejit.formats.torch import sites
from pulsejit.graph import Wire

TimeAxes = Sequence[int | None]
_MOST_GUESSES = 32
_LENGTHS = re.compile(r"(^|_)[a-z]?len(gth)?s?$")


def mapped(function: Callable[[Any], object], value: Any) -> Any:
    """`value` with `function` applied to everything inside its lists, tuples, dicts and slices."""
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return (
            items
            if isinstance(value, list)
            else type(value)(*items)
            if hasattr(value, "_fields")
            else tuple(items)
        )
    if isinstance(value, Mapping):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value)


def tensors_in(value: object) -> list[Tensor]:
    """The tensors in a value, however they are nested, in order."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Wire):
        value = vars(value)
    if isinstance(value, Mapping | list | tuple | deque):
        items = value.values() if isinstance(value, Mapping) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def with_tensors(value: object, tensors: Sequence[Tensor]) -> Any:
    """`value` with these tensors in the places of its own."""
    remaining = iter(tensors)
    return mapped(lambda item: next(remaining) if isinstance(item, Tensor) else item, value)


def as_array(tensor: Tensor) -> np.ndarray:
    """A copy in NumPy. Complex numbers become a last axis of (real, imaginary)."""
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.numpy(force=True).copy()


class Subject:
    """A module and its example. A time axis of the example is `length` long, or a multiple of that."""

    def __init__(
        self,
        module: torch.nn.Module,
        method: Callable[..., object],
        example: object,
        time_axis: int | TimeAxes | None,
    ) -> None:
        self.module, self._method = module, method  # the module itself, for its `forward` and its hooks
        try:
            self.example = _as_tensors(example if isinstance(example, tuple | list | Mapping) else [example])
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"the example must be a tensor, an array or a tuple of them: {error}") from error
        self.tensors = [tensor.detach().cpu() for tensor in tensors_in(self.example)]
        if not self.tensors:
            raise UsageError("the example holds no tensor")
        # A tensor that is given twice becomes two, so that each argument is known by its identity.
        self.example = with_tensors(self.example, self.tensors)
        try:
            self.run(self.tensors)
        except Exception as error:  # a module may raise anything
            raise UsageError(
                f"the module cannot run on the example: {type(error).__name__}: {error}"
            ) from error
        self.axes = self._guessed_axes() if time_axis is None else self._given_axes(time_axis)
        self.length = math.gcd(
            *(x.shape[axis] for x, axis in zip(self.tensors, self.axes) if axis is not None)
        )

    @contextmanager
    def prepared(self, tensors: Sequence[Tensor]) -> Iterator[tuple[list[Tensor], Callable[[], object]]]:
        """Copies of `tensors`, and a function that calls the module on them in the example's place."""
        copies = [tensor.clone() for tensor in tensors]
        given = with_tensors(self.example, copies)
        arguments, keywords = ([], given) if isinstance(given, dict) else (given, {})
        with self.borrowed():
            yield copies, lambda: sites.call(self._method, arguments, keywords)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Meanwhile the module is in eval mode, and can be run without a lasting change."""
        with torch.no_grad(), torch.random.fork_rng([]), _left_as_it_was(self.module):
            self.module.eval()
            yield

    def arguments_by_name(self) -> dict[str, object]:
        """The example, and None for each state that it leaves at that default. Empty if they have no names."""
        method = self.module.forward if self._method is self.module else self._method
        try:
            parameters = inspect.signature(method)
        except ValueError:  # one of PyTorch's built-in functions
            return {}
        named = parameters.parameters.values()
        if any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in named):
            return {}
        given = (
            self.example if isinstance(self.example, dict) else dict(zip(parameters.parameters, self.example))
        )
        unset = [each.name for each in named if each.default is None and port_names.is_memory(each.name)]
        return given | {name: None for name in unset if name not in given}

    def lengths(self) -> dict[str, Tensor]:
        """The arguments which say that each signal of the batch fills the first tensor, by name."""
        return {
            name: value
            for name, value in self.arguments_by_name().items()
            if _LENGTHS.search(name) and isinstance(value, Tensor) and not value.is_floating_point()
            if value.ndim <= 1 and any(bool((value == extent).all()) for extent in self.tensors[0].shape)
        }

    def lengths_along(self, axis: int) -> dict[str, Tensor]:
        """Those of `lengths` that equal the first tensor's extent on this axis."""
        return {name: x for name, x in self.lengths().items() if (x == self.tensors[0].shape[axis]).all()}

    def relative_lengths(self) -> list[int]:
        """The places in `tensors` of the floats that are named like lengths and are 1, as SpeechBrain's `wav_lens`."""
        named = {id(value) for name, value in self.arguments_by_name().items() if _LENGTHS.search(name)}
        return [
            place
            for place, x in enumerate(tensors_in(self.example))
            if id(x) in named and x.is_floating_point() and x.ndim <= 1 and bool((x == 1).all())
        ]

    def call_by_name(self, arguments: Mapping[str, object]) -> object:
        return self._method(**arguments)

    def in_calls(self, method: Callable[..., object], example: list[object]) -> "Subject":
        """Another way to call the module, on tensors of fixed sizes."""
        other = copy.copy(self)
        other._method, other.example = method, example
        other.tensors = [tensor.detach().cpu() for tensor in tensors_in(example)]
        other.axes, other.length = [None] * len(other.tensors), 0
        return other

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        with self.prepared(tensors) as (_, call):
            return tensors_in(call())

    def runs(self, tensors: Sequence[Tensor]) -> bool:
        try:
            self.run(tensors)
        except Exception:  # a module may raise anything
            return False
        return True

    def at_length(self, length: int) -> list[Tensor]:
        """The example, cut or repeated to another length."""
        return self._resized(self.axes, lambda extent: extent // self.length * length)

    def _resized(self, axes: TimeAxes, resize: Callable[[int], int]) -> list[Tensor]:
        """The example with other extents along `axes`. Lengths that were the first tensor's stay so."""
        pairs = zip(self.tensors, axes)
        tensors = [x if axis is None else _repeated(x, axis, resize(x.shape[axis])) for x, axis in pairs]
        if (axis := axes[0]) is not None:
            lengths = {*map(id, self.lengths_along(axis).values())}
            for place, x in enumerate(tensors_in(self.example)):
                if id(x) in lengths:
                    tensors[place] = torch.full(x.shape, tensors[0].shape[axis]).to(x.dtype)
        return tensors

    def has_another_growing_axis(self) -> bool:
        """Whether the first tensor's time might be another axis than the one that was guessed."""
        others = (
            axis for axis, extent in enumerate(self.tensors[0].shape) if extent > 1 and axis != self.axes[0]
        )
        return any(self._lets_grow([axis, *self.axes[1:]]) for axis in others)

    def _lets_grow(self, axes: TimeAxes) -> bool:
        """Channels are fixed by weights, so time is among the axes along which the module runs when doubled."""
        return self.runs(self._resized(axes, lambda extent: 2 * extent))

    def _first_that_grows(self, choices: Sequence[TimeAxes]) -> TimeAxes | None:
        """Of the ways to pick one of its `choices` for each tensor."""
        ways = itertools.islice(itertools.product(*choices), _MOST_GUESSES)
        return next((axes for axes in ways if self._lets_grow(axes)), None)

    def _guessed_axes(self) -> TimeAxes:
        """The first tensor's longest axis that can grow, and in the others one of that length or of a multiple."""
        first, *others = self.tensors
        for length, axis in sorted(((n, axis) for axis, n in enumerate(first.shape) if n > 1), reverse=True):
            choices: list[TimeAxes] = [[axis]]
            for x in others:
                equal = [axis for axis, n in enumerate(x.shape) if n == length]
                in_step = [
                    axis for axis, n in enumerate(x.shape) if 1 < n != length and math.gcd(n, length) > 1
                ]
                choices.append([*equal, None, *in_step])
            if axes := self._first_that_grows(choices):
                return axes
        return [None] * len(self.tensors)  # a module of one step, which takes and returns its state

    def _given_axes(self, time_axis: int | TimeAxes) -> TimeAxes:
        def fits(axis: object, x: Tensor) -> bool:
            return isinstance(axis, int) and -x.ndim <= axis < x.ndim and x.shape[axis] > 1

        if isinstance(time_axis, Sequence):
            axes = time_axis
        else:  # one axis for all, but not for the knobs and states, which lack it or cannot grow along it
            choices: list[TimeAxes] = [
                [time_axis, None] if fits(time_axis, x) else [None] for x in self.tensors
            ]
            first = next((index for index, choice in enumerate(choices) if len(choice) > 1), None)
            choices = [choice[:1] if index == first else choice for index, choice in enumerate(choices)]
            axes = self._first_that_grows(choices) or [choice[0] for choice in choices]
        is_misplaced = not isinstance(time_axis, Sequence) and all(axis is None for axis in axes)
        timed = [(axis, x) for axis, x in zip(axes, self.tensors) if axis is not None]
        if len(axes) != len(self.tensors) or is_misplaced or not all(fits(*pair) for pair in timed):
            raise UsageError(
                f"time_axis={time_axis!r} must name an axis longer than 1 of the examples, "
                f"whose shapes are {[tuple(x.shape) for x in self.tensors]}"
            )
        return [None if axis is None else axis % x.ndim for axis, x in zip(axes, self.tensors)]


def _as_tensors(arguments: Sequence[object] | Mapping[str, object]) -> Any:
    """Numbers, lists of numbers and arrays become tensors. Flags, text and None stay as they are."""

    def is_numbers(value: object) -> bool:
        if isinstance(value, list | tuple):
            return bool(value) and all(map(is_numbers, value))
        return isinstance(value, int | float | np.number) and not isinstance(value, bool)

    def converted(value: object) -> object:
        if is_numbers(value):
            return torch.as_tensor(value)
        return mapped(lambda item: torch.tensor(item) if isinstance(item, np.ndarray) else item, value)

    if isinstance(arguments, Mapping):
        return {name: converted(value) for name, value in arguments.items()}
    return [*map(converted, arguments)]


def _repeated(x: Tensor, axis: int, extent: int) -> Tensor:
    return x.index_select(axis, torch.arange(extent) % x.shape[axis])


@contextmanager
def _left_as_it_was(module: torch.nn.Module) -> Iterator[None]:
    """Undoes whatever a run stores in the module: its mode, a cache, or a tensor that it updates in place.

    Meanwhile the module has copies of its tensors, on the processor.
    """

    def stand_in(value: object) -> object:
        if isinstance(value, torch.nn.Parameter):
            return (
                value
                if value.is_meta
                else torch.nn.Parameter(value.detach().to("cpu", copy=True), value.requires_grad)
            )
        if isinstance(value, Tensor) and not value.is_meta:
            return value.detach().to("cpu", copy=True)
        if type(value) is list:
            return value.copy()
        return {key: stand_in(item) for key, item in value.items()} if type(value) is dict else value

    saved = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        for attributes, originals in saved:
            attributes.update({name: stand_in(value) for name, value in originals.items()})
        yield
    finally:
        for attributes, originals in saved:
            attributes.clear()
            attributes.update(originals)
