"""The pieces of LLVM IR that a library's functions are built from. Integers are int64."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from pulsejit.codegen.library import I8, I64, POINTER, VOID, declare

_NOT_VOLATILE = ir.IntType(1)(0)


def loop(
    b: ir.IRBuilder,
    start: Sequence[ir.Value],
    going: Callable[..., ir.Value],
    body: Callable[..., list[ir.Value]],
) -> list[ir.Value]:
    """Replace values by `body(*values)` while `going(*values)`, and return the last."""
    before, (test, inside, after) = b.block, (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    values = [b.phi(I64) for _ in start]
    b.cbranch(going(*values), inside, after)
    b.position_at_end(inside)
    for value, first, following in zip(values, start, body(*values)):
        value.add_incoming(first, before)
        value.add_incoming(following, b.block)
    b.branch(test)
    b.position_at_end(after)
    return values


def require(b: ir.IRBuilder, left: ir.Value, comparison: str, right: ir.Value) -> None:
    """Return -1 unless the comparison holds."""
    with b.if_then(b.not_(b.icmp_signed(comparison, left, right)), likely=False):
        b.ret(b.function.ftype.return_type(-1))


def copy(b: ir.IRBuilder, target: ir.Value, source: ir.Value, size: int) -> None:
    if size:
        memcpy = declare(b.module, "llvm.memcpy.p0.p0.i64", VOID, [POINTER, POINTER, I64, _NOT_VOLATILE.type])
        b.call(memcpy, [target, source, I64(size), _NOT_VOLATILE])


def clear(b: ir.IRBuilder, target: ir.Value, size: int) -> None:
    memset = declare(b.module, "llvm.memset.p0.i64", VOID, [POINTER, I8, I64, _NOT_VOLATILE.type])
    b.call(memset, [target, I8(0), I64(size), _NOT_VOLATILE])


def gcd(b: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    divisor, _ = loop(
        b, [left, right], lambda _, y: b.icmp_signed("!=", y, I64(0)), lambda x, y: [y, b.urem(x, y)]
    )
    return divisor
