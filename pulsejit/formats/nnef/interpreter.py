"""Running the assignments of a document, which wires a graph."""

import inspect
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming, guarded
from pulsejit.formats.nnef import expressions
from pulsejit.formats.nnef.container import Files
from pulsejit.formats.nnef.expressions import Expression
from pulsejit.formats.nnef.syntax import Assignment, Document, Fragment, Target
from pulsejit.formats.nnef.values import Budget, Value, Values, described, hints, is_dim
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import tidy
from pulsejit.graph.op import Const, Fact

Scope = MutableMapping[str, Value]
_Function = TypeVar("_Function", bound=Callable[..., Value])

OPERATIONS: dict[str, Callable[..., Value]] = {}
OWN_PREFIX = "pulsejit_"  # fragments that the operation of this name wires, whatever their bodies say

_CONSTANTS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}
_BINARY = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "&&": "and", "||": "or"}
_BINARY |= {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_GENERIC = "?"  # as a key of a fragment's scope, the type that it was called with
_SYMBOL_SOURCES = ("external", "tract_core_external", "tract_pulse_pulse_pad", "tract_pulse_mask")


def operation(*names: str) -> Callable[[_Function], _Function]:
    """Define NNEF operations by a function, whose annotations say how its arguments are converted."""

    def register(function: _Function) -> _Function:
        OPERATIONS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


@dataclass
class Source:
    """What the graph and the bodies of its loops share."""

    document: Document
    files: Files
    budget: Budget
    symbols: dict[str, Dim]
    tract: bool  # where tract and the specification differ, tract's meaning holds
    own: bool  # written by pulsejit, so each operation is one node, to be kept as it is
    pulsed: bool = False
    ports: dict[str, str] = field(default_factory=dict)  # the names of inputs, by their identifiers
    tensors: dict[str, Const] = field(default_factory=dict)
    depth: int = 0


class Interpreter(Values):
    def __init__(self, source: Source, nested: bool = False) -> None:
        super().__init__(Graph(), source.budget)
        self.source, self.nested = source, nested
        self.target = ""  # the tensor of the outermost body that is being assigned
        self.generic: str | None = None  # the `<type>` of the operation being called; "?" if it is not known
        self._declaring = False  # inside a call of _SYMBOL_SOURCES, where unknown names are new symbols

    def _run(self, assignment: Assignment, scope: Scope, outermost: bool) -> None:
        if outermost:
            self.target = _first_name(assignment.target)
        naming = self.graph.named(self.target) if outermost else nullcontext()
        with blaming(f"line {assignment.line}"), naming, guarded():
            _unpack(assignment.target, self.evaluate(assignment.value, scope), scope)

    def results(self, fragment: Fragment, scope: Scope, outermost: bool = False) -> list[Value]:
        if fragment.body is None:
            raise ModelError(f"the operation {fragment.name!r} is declared but has no body")
        self.source.depth += 1
        limits.require("the nesting of fragments", self.source.depth, 2 * limits.NESTING)
        for assignment in fragment.body:
            self._run(assignment, scope, outermost)
        self.source.depth -= 1
        if missing := [name for name in fragment.results if name not in scope]:
            raise ModelError(f"{fragment.name!r} never assigns its result {missing[0]!r}")
        return [scope[name] for name in fragment.results]

    def fragment(self, name: str) -> Fragment:
        if name not in self.source.document.fragments:
            raise ModelError(f"there is no fragment {name!r}")
        return self.source.document.fragments[name]

    def body(self, fragment: Fragment, given: Mapping[str, Fact], results: Sequence[str]) -> Graph:
        """A fragment as a graph. Its inputs are those of `given`, in order, that are not constants."""
        inner = Interpreter(self.source, nested=True)
        graph = inner.graph
        scope: Scope = {
            name: graph.input(name, f.shape, f.dtype) if f.value is None else graph.const(f.value, f.dtype)
            for name, f in given.items()
        }
        values = dict(zip(fragment.results, inner.results(fragment, scope, outermost=True)))
        for index, name in enumerate(results):
            graph.output(f"out{index}", inner.tensor(values[name]))
        if any(node.op.stateful for node in graph.nodes):
            raise ModelError(f"the loop body {fragment.name!r} keeps a state of its own")
        return graph

    def evaluate(self, expression: Expression, scope: Scope) -> Value:
        self.budget.spend()
        match expression:
            case expressions.Literal(value):
                return value
            case expressions.Variable(name):
                return self._variable(scope, name)
            case expressions.Invocation():
                return self._call(scope, expression)
            case expressions.Array(items):
                return [self.evaluate(item, scope) for item in items]
            case expressions.Group(items):
                return tuple(self.evaluate(item, scope) for item in items)
            case expressions.Choice(chosen, condition, otherwise):
                return self.evaluate(chosen if self._holds(condition, scope) else otherwise, scope)
            case expressions.Item(sequence, index):
                return self._item(self.evaluate(sequence, scope), self._integer(index, scope))
            case expressions.Span(sequence, start, stop):
                whole = self.evaluate(sequence, scope)
                ends = slice(*(None if end is None else self._integer(end, scope) for end in (start, stop)))
                return whole[ends] if isinstance(whole, str) else self.items(whole)[ends]
            case expressions.Comprehension():
                return self._comprehension(scope, expression)
            case expressions.Membership(item, sequence):
                sought = self.plain(self.evaluate(item, scope))
                return sought in [self.plain(value) for value in self.items(self.evaluate(sequence, scope))]
            case expressions.Unary(sign, operand):
                return self._unary(scope, sign, operand)
            case expressions.Binary(left, sign, right):
                return self._binary(scope, left, sign, right)

    def _holds(self, condition: Expression, scope: Scope) -> bool:
        return self.convert(self.evaluate(condition, scope), bool)

    def _integer(self, expression: Expression, scope: Scope) -> int:
        return self.convert(self.evaluate(expression, scope), int)

    def _variable(self, scope: Scope, name: str) -> Value:
        for names in (scope, _CONSTANTS, self.source.symbols):
            if name in names:
                return names[name]
        if not self._declaring:
            raise ModelError(f"{name!r} is not defined")
        return self.source.symbols.setdefault(name, dims.symbol(name))

    def _item(self, value: Value, position: int) -> Value:
        if isinstance(value, Wire):
            return self.lengths.simplified(self.graph.index(value, 0, position))
        if not isinstance(value, list | tuple | str) or not -len(value) <= position < len(value):
            raise ModelError(f"{described(value)} has no item {position}")
        return value[position]

    def _comprehension(self, scope: Scope, loop: expressions.Comprehension) -> list[Value]:
        sequences = [self.items(self.evaluate(sequence, scope)) for sequence in loop.sequences.values()]
        results = []
        for values in zip(*sequences, strict=True):
            inner = ChainMap(dict(zip(loop.sequences, values)), scope)
            if loop.test is None or self._holds(loop.test, inner):
                results.append(self.evaluate(loop.item, inner))
        return results

    def _unary(self, scope: Scope, sign: str, operand: Expression) -> Value:
        match operand:
            case expressions.Binary(expressions.Literal(base), "^", _) if sign == "-" and self.source.tract:
                raise ModelError(f"tract reads -{base} ^ x as (-{base}) ^ x, unlike NNEF: add parentheses")
        value = self.evaluate(operand, scope)
        if sign == "+":
            return value
        if sign == "-" and (is_dim(value) or isinstance(value, float)):
            return -value
        return self.apply("neg" if sign == "-" else "not", value)

    def _binary(self, scope: Scope, left: Expression, sign: str, right: Expression) -> Value:
        a, b = self.evaluate(left, scope), self.evaluate(right, scope)
        # To tract an array is a tensor, on which operators work element by element.
        result = None
        if isinstance(a, str) or (isinstance(a, list | tuple) and not self.source.tract):
            result = self._on_sequence(a, sign, b)
        return self.apply(_BINARY[sign], a, b) if result is None else result

    def _on_sequence(self, a: str | Sequence[Value], sign: str, b: Value) -> Value | None:
        """Compare, join or repeat; None if the operator does none of these."""
        if isinstance(b, Wire) and b.rank == 0 and b.value is not None:
            b = b.value.item()
        if sign in ("==", "!=") and type(a) is type(b):
            return (self.plain(a) == self.plain(b)) == (sign == "==")
        if sign == "+" and isinstance(b, type(a)):
            self.budget.spend(len(a) + len(b))
            return operator.add(a, b)
        if sign == "*" and type(b) is int:
            self.budget.spend(len(a) * max(b, 0))
            return operator.mul(a, b)
        return None

    def _call(self, scope: Scope, call: expressions.Invocation) -> Value:
        name, generic = call.name, call.generic
        outer, self._declaring = self._declaring, self._declaring or name in _SYMBOL_SOURCES
        unnamed, named = self._arguments(scope, call)
        self._declaring = outer
        self.generic = str(scope.get(_GENERIC, _GENERIC)) if generic == _GENERIC else generic
        if self.source.own and name.startswith(OWN_PREFIX):
            return OPERATIONS[OWN_PREFIX](self, name, unnamed, named)
        fragment = self.source.document.fragments.get(name)
        if fragment is None or (fragment.body is None and name in OPERATIONS):
            return self.apply(name, *unnamed, **named)
        return self._expand(fragment, self._bound(name, list(fragment.parameters), unnamed, named))

    def _arguments(self, scope: Scope, call: expressions.Invocation) -> tuple[list[Value], dict[str, Value]]:
        unnamed, named = [], {}
        for key, expression in call.arguments:
            if key in named:
                raise ModelError(f"{call.name} is given the argument {key!r} twice")
            if key is None:
                unnamed.append(self.evaluate(expression, scope))
            else:
                named[key] = self.evaluate(expression, scope)
        return unnamed, named

    def _expand(self, fragment: Fragment, scope: Scope) -> Value:
        """Call a fragment whose given arguments are in `scope`."""
        scope[_GENERIC] = self.generic or fragment.default_generic or _GENERIC
        for key, default in fragment.parameters.items():
            if key not in scope:
                if default is None:
                    raise ModelError(f"{fragment.name} needs the argument {key!r}")
                scope[key] = self.evaluate(default, {})
        results = self.results(fragment, scope)
        return results[0] if len(results) == 1 else tuple(results)

    def _bound(self, name: str, keys: list[str], unnamed: Sequence[Value], named: dict[str, Value]) -> Scope:
        # tract ignores unknown arguments, and exporters rely on it; but on its own operations
        # they come from a later version, and mean something.
        lenient = self.source.tract and not (name.startswith("tract_") and name in OPERATIONS)
        if len(unnamed) > len(keys):
            raise ModelError(f"{name} takes {len(keys)} arguments, not {len(unnamed)}")
        if not lenient and (unknown := [key for key in named if key not in keys]):
            raise ModelError(f"{name} has no argument {unknown[0]!r}")
        if not self.source.tract and (repeated := [key for key in keys[: len(unnamed)] if key in named]):
            raise ModelError(f"{name} is given the argument {repeated[0]!r} twice")
        return dict(zip(keys, unnamed)) | {key: value for key, value in named.items() if key in keys}

    def refuse_for_tract(self, argument: str) -> None:
        """For a standard argument that tract drops, so that a file for tract has two meanings."""
        if self.source.tract:
            raise ModelError(f"tract ignores {argument}, unlike NNEF: remove it, or spell out its effect")

    def apply(self, name: str, /, *unnamed: Value, **named: Value) -> Value:
        """Call a built-in operation."""
        if name not in OPERATIONS or name == OWN_PREFIX:
            raise ModelError(f"the operation {name!r} is not supported")
        function = OPERATIONS[name]
        # A parameter whose name is a keyword of Python ends in an underscore.
        _, *listed = inspect.signature(function).parameters.values()
        parameters = {parameter.name.removesuffix("_"): parameter for parameter in listed}
        given, converted = self._bound(name, list(parameters), unnamed, named), {}
        for key, parameter in parameters.items():
            if key in given:
                with blaming(f"argument {key!r} of {name}"):
                    converted[parameter.name] = self.convert(given[key], hints(function)[parameter.name])
            elif parameter.default is parameter.empty:
                raise ModelError(f"{name} needs the argument {key!r}")
        with np.errstate(all="ignore"):
            result = function(self, **converted)
        if isinstance(result, Wire) and not self.source.own:
            return self.lengths.simplified(result)
        return tidy(result) if is_dim(result) else result


def _first_name(target: Target) -> str:
    return target if isinstance(target, str) else _first_name(target[0])


def _unpack(target: Target, value: Value, scope: Scope) -> None:
    if isinstance(target, str):
        scope[target] = value
    elif len(target) == 1 and isinstance(value, Wire):
        _unpack(target[0], value, scope)
    elif not isinstance(value, list | tuple) or len(value) != len(target):
        raise ModelError(f"cannot assign {described(value)} to {len(target)} names")
    else:
        for inner, item in zip(target, value):
            _unpack(inner, item, scope)
