"""The fragments that pulsejit writes for ops that NNEF lacks. Their bodies are for other readers.

`pulsejit_window_3(x, axis = 2, ...)` is the op Window, with those fields.
"""

import dataclasses
import re
from collections.abc import Callable

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import OWN_PREFIX, Interpreter, operation
from pulsejit.formats.nnef.stored import STORED_OPS
from pulsejit.formats.nnef.values import Value
from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import Fact, State
from pulsejit.graph.scan import Scan


@operation(OWN_PREFIX)
def own(nnef: Interpreter, name: str, unnamed: list[Value], fields: dict[str, Value]) -> Value:
    kind = re.sub(r"_[0-9]+$", "", name.removeprefix(OWN_PREFIX))
    if kind == "settle":  # the reader keeps the property, and so needs no silence spelled out
        return unnamed[0]
    inputs = nnef.convert(unnamed, list[Wire])
    if kind in _SPECIAL:
        return _SPECIAL[kind](nnef, *inputs, **fields)
    if kind not in STORED_OPS:
        raise ModelError(f"the operation {name!r} is not supported")
    return nnef.graph.add(nnef.instance(STORED_OPS[kind], fields), *inputs)


def _state(nnef: Interpreter, initial: Wire) -> Wire:
    if initial.value is None:
        raise ModelError("the initial value of a state is not a constant")
    return nnef.graph.state(initial.value)


def _feedback(nnef: Interpreter, state: Wire, value: Wire) -> Wire:
    if not isinstance(state.op, State) or state.fact != value.fact:
        raise ModelError(f"cannot feed {value.fact} back to {state.name!r}, {state.fact}")
    nnef.graph.feedback[state] = value
    return value


def _scan(
    nnef: Interpreter, *inputs: Wire, body: Value, carries: Value, scanned: Value, reverse: Value
) -> Value:
    fragment = nnef.fragment(nnef.convert(body, str))
    op = Scan(Graph(), nnef.convert(carries, int), nnef.convert(scanned, int), nnef.convert(reverse, bool))
    if min(op.carries, op.scanned) < 0:
        raise ModelError(f"{op} has a negative count")
    carried, frames, full = op.split([Fact(wire.dtype, wire.shape) for wire in inputs])
    facts = [*carried, *(fact.spliced(0, 1) for fact in frames), *full]
    inner = nnef.body(fragment, dict(zip(fragment.parameters, facts, strict=True)), fragment.results)
    results = nnef.graph.add(dataclasses.replace(op, body=inner), *inputs)
    return results[0] if len(results) == 1 else results


_SPECIAL: dict[str, Callable[..., Value]] = {"state": _state, "feedback": _feedback, "scan": _scan}
