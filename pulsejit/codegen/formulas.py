"""Integer formulas as instructions."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from pulsejit.artifact.formula import Formula
from pulsejit.codegen.library import I64, define


def compute(b: ir.IRBuilder, formula: Formula, variable: Callable[[str], ir.Value]) -> ir.Value:
    """`formula` as an int64, where `variable` loads a name."""
    if isinstance(formula, int):
        return I64(formula)
    if isinstance(formula, str):
        return variable(formula)
    operator, x, y = formula[0], compute(b, formula[1], variable), compute(b, formula[2], variable)
    match operator:
        case "+":
            return b.add(x, y)
        case "*":
            return b.mul(x, y)
        case "//":
            return _floor_quotient(b, x, y)
        case "%":
            return b.sub(x, b.mul(_floor_quotient(b, x, y), y))
    return b.select(b.icmp_signed({"min": "<", "max": ">"}[operator], x, y), x, y)


def by_number(module: ir.Module, formulas: Sequence[Formula]) -> ir.Function:
    """A function `of(number, length)`, which gives one of these formulas of "length"."""
    b = define(module, "of_length", I64, [I64, I64])
    wanted, length = b.function.args
    cases = b.switch(wanted, otherwise := b.append_basic_block())
    for number, formula in enumerate(formulas):
        b.position_at_end(b.append_basic_block())
        cases.add_case(number, b.block)
        b.ret(compute(b, formula, lambda _: length))
    b.position_at_end(otherwise)
    b.ret(I64(0))
    return b.function


def _floor_quotient(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    """Rounded down, as in Python. Dividing by zero would trap, so that divides by one."""
    y = b.select(b.icmp_signed("==", y, I64(0)), I64(1), y)
    truncated = b.sdiv(x, y)
    rounded_up = b.icmp_signed("<", b.mul(b.srem(x, y), y), I64(0))
    return b.sub(truncated, b.zext(rounded_up, I64))
