"""Runs a module on real tensors, and wires what it does to the signal into a graph.

PyTorch computes every call as usual. What the signal does not feed, such as a normalised weight or a window,
thus becomes a constant, whatever ops made it. Every other call also goes to its rule.
"""

import inspect
import types
from collections.abc import Callable, Collection, Sized
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pulsejit.errors import ModelError
from pulsejit.formats.torch import result_lists, shadows, sites, spelling, views
from pulsejit.formats.torch.answers import Answers
from pulsejit.formats.torch.call import COMPOSITES, LINEAR, ON_COMPLEX, RULES, Call, dtype_of
from pulsejit.formats.torch.examples import as_array, mapped, tensors_in
from pulsejit.formats.torch.iterations import CUTTING
from pulsejit.formats.torch.lengths import Number, Quantity, plain
from pulsejit.formats.torch.memory import Meaning, Memory, Parts, Value, View, each_part, share_storage
from pulsejit.formats.torch.readings import Reading
from pulsejit.formats.torch.rules import scalars
from pulsejit.formats.torch.sites import Refusal, Site
from pulsejit.formats.torch.spelling import Arguments, Keywords
from pulsejit.graph import Wire
from pulsejit.graph.elements import Elements

Function = Callable[..., Any]

_SIZES = {"shape", "size", "numel", "stride"}
_READING_DATA = {
    "item",
    "tolist",
    "equal",
    "allclose",
    "is_nonzero",
    "__bool__",
    "__int__",
    "__float__",
    "__complex__",
    "__index__",
}
_PRINTING = {"__repr__", "__format__", "__hash__"}
_WRITING_ARGUMENT = {
    "__setitem__": 0,
    "_lfilter_core_loop": 2,
}  # ops that return nothing, and which they write
_RESHAPING_IN_PLACE = {"squeeze_", "unsqueeze_", "transpose_", "t_"}
_TRACED_WHOLE = (torch.stft,)  # its rule pads with less latency than its Python does
_JOINING = {"cat", "stack"}  # these can take a result from every iteration of a loop
_TAKING_ONLY_A_TYPE = {"to", "type_as"}  # from any tensor but the first


@dataclass(frozen=True)
class Result:
    """A tensor that the module computed, kept to find where the graph parts from it."""

    op: str
    tensor: Tensor
    wire: Wire
    site: Site | None


class Tracer(TorchFunctionMode):
    def __init__(
        self, module: torch.nn.Module, answers: Answers, results: list[Result] | None = None
    ) -> None:
        super().__init__()
        self.graph, self.answers, self.memory, self._results = answers.loops.graph, answers, Memory(), results
        self.noises: list[Wire] = []  # in the order in which the module draws them
        self._paths = {id(part): path for path, part in module.named_modules()}
        self._inside: Function | None = None
        self._numbers: dict[Wire, Number] = {}

    def __torch_function__(
        self, function: Function, kinds: object, arguments: Arguments = (), keywords: Keywords | None = None
    ) -> object:
        """PyTorch calls this in place of each of its functions, with the tracer switched off meanwhile."""
        keywords, name = keywords or {}, spelling.name_of(function)
        if self.answers.has_readings:
            arguments, keywords = mapped(
                lambda x: plain(x) if isinstance(x, Reading) else x, [arguments, keywords]
            )
        if name in _JOINING and self.answers.loops.number is None and self.answers.loops.frames:
            self._before_joining(arguments[0] if arguments else keywords["tensors"])
        if name in _PRINTING or not self._follows_signal(name, arguments, keywords):
            result = function(*arguments, **keywords)
            if self.answers.loops.number is not None and isinstance(result, Tensor) and result.numel() == 1:
                self.answers.loops.note(result.item())
            if name == "__getitem__":
                self._note_view(result, function, arguments, keywords)
            return result
        source = inspect.unwrap(function)
        # PyTorch's Python functions are traced into, down to its native ones. Some of those report themselves
        # as the Python function that wraps them.
        if isinstance(source, types.FunctionType) and function not in (self._inside, *_TRACED_WHOLE):
            outer, self._inside = self._inside, function
            try:
                return self._traced(_undispatched(source), *arguments, **keywords)
            finally:
                self._inside = outer
        if name in _SIZES:
            return self._size(name, *arguments, **keywords)
        if name in _READING_DATA:
            return self._read(name, source, arguments, keywords)
        if name in CUTTING and (pieces := self._cut(name, arguments, keywords)) is not None:
            return pieces
        if name == "__set__" and function.__self__.__name__ == "data":  # type: ignore[attr-defined]
            value = self.value(arguments[1])
            self.memory.views.pop(arguments[0], None)
            source(*arguments)
            self.memory.bind(arguments[0], value)
            return None
        if name == "numpy":
            raise Refusal(
                "the signal leaves PyTorch for NumPy, where it cannot be followed", sites.current_site()
            )
        if name in _RESHAPING_IN_PLACE:
            reshaped = self._traced(getattr(arguments[0], name[:-1]), *arguments[1:], **keywords)
            self.memory.bind(arguments[0], self.value(reshaped))
            self.memory.views.pop(arguments[0], None)
            return source(*arguments, **keywords)
        if name in _WRITING_ARGUMENT or spelling.is_in_place(name) or keywords.get("out") is not None:
            return self._in_place(name, source, arguments, keywords)
        result = source(*mapped(plain, arguments), **mapped(plain, keywords))
        if tensors := tensors_in(result):
            operands = tensors_in([arguments, keywords])
            for tensor, meaning in zip(tensors, self._meanings(name, arguments, keywords, result)):
                if meaning is not None:
                    is_new = not any(share_storage(tensor, x) for x in operands)
                    self._bind(name, tensor, meaning, is_new)
            self._note_view(result, function, arguments, keywords)
        return result

    def value(self, tensor: Tensor) -> Value:
        """The wire of a tensor, or the two wires of a complex one."""
        if not self.memory.knows(tensor):
            dtype, array = dtype_of(tensor.dtype), as_array(tensor)
            if tensor.is_complex():
                return Parts(*(self.graph.const(array[..., part], dtype) for part in range(2)))
            return self.graph.const(array, dtype)
        meaning = self.memory.meaning(tensor)
        if meaning is None and (view := self.memory.views.get(tensor)):
            return self.value(self._traced(view.remake))
        if meaning is None:
            reason = (
                "a tensor is read after it was changed in place through a view that repeats or skips elements"
            )
            raise Refusal(f"{reason}: assign the result instead, as in `y = y * 2`", sites.current_site())
        if isinstance(meaning, ModelError):
            raise meaning
        return meaning

    def operand(self, tensor: Tensor) -> Value:
        """Its value, as seen from outside any loop that made it and has ended."""
        return each_part(self.answers.loops.afterwards, self.value(tensor))

    def length_of(self, items: Collection[object]) -> object:
        """`len` of a list, which follows the signal's length if the list holds the results of a loop."""
        self.answers.loops.note(len(items))
        if not self._holds_results(items):
            return len(items)
        count = self.answers.loops.count_of([next(iter(self._wires_in(item)), None) for item in items])
        return (
            self.answers.read(len(items), "length")
            if count is None
            else self.answers.number(count, len(items))
        )

    def require_no_later_cuts(self) -> None:
        for frame in self.answers.loops.frames:
            result_lists.require_no_later_cuts(frame, self._holds_results)

    def _before_joining(self, items: Sized) -> None:
        self.answers.loops.note_frames()
        self.require_no_later_cuts()
        if self._holds_results(items) and (frame := sites.current_frame()):
            result_lists.require_no_unnamed_cut(frame, len(items))

    def _holds_results(self, items: object) -> bool:
        return bool(self.answers.loops.frames) and self.answers.loops.spans_a_loop(self._wires_in(items))

    def _wires_in(self, items: object) -> list[Wire]:
        """One for each tensor that the signal feeds."""
        with torch._C.DisableTorchFunction():
            meanings = [self.memory.meaning(tensor) for tensor in tensors_in(items)]
        wires = [meaning.real if isinstance(meaning, Parts) else meaning for meaning in meanings]
        return [wire for wire in wires if isinstance(wire, Wire)]

    def _cut(self, name: str, arguments: Arguments, keywords: Keywords) -> object:
        _, arguments, keywords = spelling.usual(name, arguments, keywords)
        return self._traced(CUTTING[name], *arguments, **keywords)

    def _traced(self, function: Function, *arguments: object, **keywords: object) -> Any:
        with self:
            return function(*arguments, **keywords)

    def _follows_signal(self, name: str, arguments: Arguments, keywords: Keywords) -> bool:
        items: list[object] = []
        mapped(items.append, arguments[:1] if name in _TAKING_ONLY_A_TYPE else (arguments, keywords))
        return spelling.draws_noise(name, keywords) or any(
            isinstance(item, Quantity) or (isinstance(item, Tensor) and self.memory.knows(item))
            for item in items
        )

    def _size(self, name: str, input: Tensor, dim: int | None = None) -> object:
        value = self.value(input)
        sizes = [self.answers.extent(d) for d in (value.real if isinstance(value, Parts) else value).shape]
        if name == "stride" and not input.is_contiguous():
            sizes = self.answers.leak(list(input.stride()), "length")
        elif name in ("stride", "numel"):
            products = [1]
            for size in reversed(sizes):
                products.insert(0, products[0] * size)
            if name == "numel":
                return products[0]
            sizes = products[1:]
        return torch.Size(sizes) if dim is None else sizes[dim]

    def _read(self, name: str, function: Function, arguments: Arguments, keywords: Keywords) -> object:
        """Python asks for a tensor's contents."""
        result, first = function(*arguments, **keywords), arguments[0]
        wire = self.memory.meaning(first) if len(arguments) == 1 else None
        if isinstance(wire, Wire) and (number := self._number_in(wire, result)) is not None:
            if name in ("item", "tolist"):
                return mapped(lambda _: number, result)
            return type(result)(number)
        if isinstance(wire, Wire) and wire in self.graph.data_free():
            return (
                self.answers.test(wire, result)
                if isinstance(result, bool)
                else self.answers.leak(result, "length")
            )
        if isinstance(wire, Wire) and type(result) is int and not self.answers.has_signal:
            shadows.require_shadows(comparing=False)  # so that `int(count)` comes back here as `count.item()`
            if name == "item":
                return self.answers.count(wire, result)
        if name in ("item", "tolist") or isinstance(result, bool):
            return mapped(self.answers.read, result)
        return self.answers.let_out(result)

    def _number_in(self, wire: Wire, value: object) -> Number | None:
        """The one element of a wire, if that is a formula of the length, as in `lengths.max()`."""
        if wire in self._numbers:
            return self._numbers[wire]
        if type(value) is not int or wire not in self.graph.data_free():
            return None
        formula = Elements().at(wire, [0] * wire.rank)
        return None if formula is None else self.answers.number(formula, value)

    def _in_place(self, name: str, function: Function, arguments: Arguments, keywords: Keywords) -> object:
        """The op's meaning is found before PyTorch overwrites the operand that it needs."""
        others = {key: value for key, value in keywords.items() if key != "out"}
        target = (
            keywords["out"] if keywords.get("out") is not None else arguments[_WRITING_ARGUMENT.get(name, 0)]
        )
        (meaning,) = self._meanings(spelling.out_of_place(name), arguments, others, target)
        assert meaning is not None
        self._write(target, meaning)
        return function(*mapped(plain, arguments), **mapped(plain, keywords))

    def _write(self, tensor: Tensor, meaning: Meaning) -> None:
        """Give a tensor new contents, and so too the tensors that it is a part of."""
        changed = [(tensor, meaning)]
        while (view := self.memory.views.get(tensor)) and view.op in views.WRITABLE:
            tensor, contents = view.parent, changed[-1][1]
            changed.append((tensor, self._written_back(view, contents)))
        self.memory.note_write(tensor)
        for tensor, contents in changed:
            self.memory.bind(tensor, contents)

    def _written_back(self, view: View, contents: Meaning) -> Meaning:
        """What a view's parent holds once the view holds `contents`."""
        if isinstance(contents, ModelError):
            return contents
        if view.op == "__getitem__":
            index = view.settings[0] if isinstance(view.settings[0], tuple) else tuple(view.settings)
            (meaning,) = self._meanings("__setitem__", [view.parent, index, contents], {}, view.parent)
            assert meaning is not None
            return meaning
        try:
            return views.undone(view, contents, self.value(view.parent))
        except ModelError as error:
            return error

    def _note_view(
        self, result: object, function: Function, arguments: Arguments, keywords: Keywords
    ) -> None:
        parent = arguments[0] if arguments else None
        if not isinstance(result, Tensor) or not isinstance(parent, Tensor) or result is parent:
            return
        if share_storage(result, parent) and result not in self.memory.views:
            name, settings = spelling.name_of(function), [*arguments[1:], *keywords.values()]
            self.memory.views[result] = View(parent, lambda: function(*arguments, **keywords), name, settings)

    def _bind(self, name: str, tensor: Tensor, meaning: Meaning, is_new: bool) -> None:
        self.memory.bind(tensor, meaning, is_new)
        if self._results is not None and isinstance(meaning, Wire) and self.answers.loops.number is None:
            self._results.append(Result(name, tensor.clone(), meaning, sites.current_site()))

    def _meanings(
        self, name: str, arguments: Arguments, keywords: Keywords, result: object
    ) -> list[Meaning | None]:
        """What each tensor of a call's result stands for, with None for a constant."""
        tensors, site = tensors_in(result), sites.current_site()
        name, arguments, keywords = spelling.usual(name, arguments, keywords)
        try:
            values = self._apply(name, arguments, keywords, result, site)
            pairs = zip(values, tensors, strict=True)
            return [
                self._fitted(name, value, x) if isinstance(value, Wire | Parts) else value
                for value, x in pairs
            ]
        except Refusal as refusal:
            return [refusal] * len(tensors)
        except ModelError as error:
            return [Refusal(str(error.__cause__ or error), site)] * len(tensors)

    def _apply(
        self, name: str, arguments: Arguments, keywords: Keywords, result: object, site: Site | None
    ) -> list[Value | None]:
        is_complex = any(x.is_complex() for x in tensors_in([arguments, keywords, result])) or any(
            type(argument) is complex for argument in arguments
        )
        if composite := (ON_COMPLEX.get(name) if is_complex else None) or COMPOSITES.get(name):
            _require_arguments(name, composite, arguments, keywords)
            made = tensors_in(self._traced(composite, *arguments, **keywords))
            for theirs, ours in zip(tensors_in(result), made):  # the pieces of a split are views
                if share_storage(theirs, ours) and (view := self.memory.views.get(ours)):
                    self.memory.views.setdefault(theirs, view)
            return [self.value(tensor) for tensor in made]
        if name not in RULES or (is_complex and name not in LINEAR | spelling.TAKING_PARTS):
            raise ModelError(
                f"pulsejit has no rule for {name}{' of complex tensors' * is_complex}: write it with other ops"
            )
        call = Call(name, self.graph, self.answers, self._numbers, result)
        _require_arguments(name, RULES[name], [call, *arguments], keywords)
        path = self._path()
        with self.graph.named(f"{path}{name}", f"{path}{name} at {site}" if site else None):
            wire_of = self.value if name in _JOINING else self.operand
            arguments, keywords = mapped(
                lambda x: wire_of(x) if isinstance(x, Tensor) else x, [arguments, keywords]
            )
            if is_complex and name in LINEAR:
                real, imaginary = (_on_part(call, arguments, keywords, part) for part in range(2))
                return [real and Parts(real, imaginary)]  # None for a constant, such as `x.new_zeros(3)`
            if (number := scalars.computed(call, arguments, keywords)) is not None:
                return [scalars.as_tensor(call, number)]
            values = RULES[name](call, *arguments, **keywords)
            if spelling.draws_noise(name, keywords):
                self.noises.append(values)
            values = [None] * len(tensors_in(result)) if values is None else values
            return values if isinstance(values, list) else [values]

    def _fitted(self, name: str, value: Value, tensor: Tensor) -> Value:
        """`value` with the tensor's type, once it is seen to have its shape."""
        if isinstance(value, Parts):
            return Parts(*(self._fitted(name, part, tensor) for part in (value.real, value.imag)))  # type: ignore[arg-type]
        self.answers.loops.require_fixed_size(value)
        if (shape := tuple(map(self.answers.value_of, value.shape))) != tuple(tensor.shape):
            raise ModelError(
                f"{name} gives the shape {tuple(tensor.shape)} for this example, but {shape} by the formula for "
                "long signals: try a longer example"
            )
        return self.graph.cast(value, dtype_of(tensor.dtype))

    def _path(self) -> str:
        """The name of the submodule that is running, ready to go in front of an op's."""
        for frame in sites.running_frames():
            if frame.f_code.co_varnames[:1] == ("self",) and (
                path := self._paths.get(id(frame.f_locals["self"]))
            ):
                return f"{path}/"
        return ""


def _on_part(call: Call, arguments: Arguments, keywords: Keywords, part: int) -> Wire:
    """A linear rule on the real (0) or the imaginary (1) part of its complex operands."""

    def part_of(x: object) -> object:
        if isinstance(x, Parts | complex):
            return (x.real, x.imag)[part]
        is_real = isinstance(x, Wire) and x.dtype.kind == "f"
        return call.graph.full(x.shape, 0, x.dtype) if part and is_real else x  # type: ignore[attr-defined]

    arguments, keywords = mapped(part_of, [arguments, keywords])
    return RULES[call.name](call, *arguments, **keywords)


_signature = cache(inspect.signature)


def _require_arguments(name: str, rule: Function, arguments: Arguments, keywords: Keywords) -> None:
    try:
        _signature(rule).bind(*arguments, **keywords)
    except TypeError as error:
        raise ModelError(f"pulsejit's rule for {name} does not take these arguments: {error}") from None


def _undispatched(function: types.FunctionType) -> Function:
    """One of PyTorch's Python functions, without the test at its top that would hand it back to the tracer."""
    tests = [name for name in function.__code__.co_names if name.startswith("has_torch_function")]
    namespace = function.__globals__ | dict.fromkeys(tests, lambda *_: False)
    copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
