"""Integer formulas as instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from pulsejit.artifact import formula
from pulsejit.codegen.library import I64, integer


class _Variables(dict[str, Any]):
    """Loads a variable at each of its uses."""

    def __init__(self, load: Callable[[str], Any]) -> None:
        self.load = load

    def __missing__(self, name: str) -> Any:
        return self.load(name)


def compute(b: ir.IRBuilder, value: formula.Formula, variable: Callable[[str], Any]) -> Any:
    """`value` as an int64, where `variable` loads a name. The operands of "%" must not be negative."""

    def floordiv(x: Any, y: Any) -> Any:
        y = b.select(b.icmp_signed("==", y, I64(0)), I64(1), y)
        truncated = b.sdiv(x, y)
        rounded_up = b.icmp_signed("<", b.mul(b.srem(x, y), y), I64(0))
        return b.sub(truncated, b.zext(rounded_up, I64))

    def pick(comparison: str) -> Callable[..., Any]:
        return lambda x, y: b.select(b.icmp_signed(comparison, x, y), x, y)

    def on_integers(emit: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, y: emit(integer(x), integer(y))

    emitters = {"+": b.add, "*": b.mul, "//": floordiv, "%": b.urem, "min": pick("<"), "max": pick(">")}
    operators = {name: on_integers(emit) for name, emit in emitters.items()}
    return integer(formula.evaluate(value, _Variables(variable), operators))
