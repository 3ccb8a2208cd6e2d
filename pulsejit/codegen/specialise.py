"""One native function per distinct kernel: a library loop nest, its constant sizes, and its operand functions."""

from typing import Any

from llvmlite import ir

from pulsejit.codegen.library import I8, I64, POINTER, VOID, call_kernel, define, stack
from pulsejit.codegen.operands import LOOPS, Operands, loop_sizes
from pulsejit.codegen.products import Product
from pulsejit.codegen.reductions import Reduction
from pulsejit.codegen.tiles import Tile
from pulsejit.lower.calls import Kernel
from pulsejit.lower.expressions import fold_in


def specialised(module: ir.Module, kernel: Kernel, pointers: int, inline: bool) -> ir.Function:
    """`kernel(pointers...)`, or for a pool `kernel(table, tiles)` with a row of pointers per seat."""
    arguments = [POINTER, I64] if kernel.pooled else [POINTER] * pointers
    b = define(module, kernel.kind, VOID, arguments, "alwaysinline" if inline else "noinline")
    operands = Operands(module, kernel, pointers)
    sizes: list[Any] = loop_sizes(operands.loops)
    if kernel.pooled:
        table, sizes[-1] = b.function.args
    else:
        table = stack(b, POINTER, pointers)
        for slot, pointer in enumerate(b.function.args):
            b.store(pointer, b.gep(table, [I64(slot)], source_etype=POINTER))
    fold = fold_in(kernel.values)
    if fold is None:
        call_kernel(b, "sweep", table, _swept_tile(operands), *sizes)
    elif kernel.kind == "contract":
        product = Product(operands, fold)
        tile = (kernel.rows, product.vectors, kernel.chains, kernel.group)
        call_kernel(b, "contract", table, *product.functions(), *sizes, *loop_sizes(fold.extents), *tile)
    else:
        reduction = Reduction(operands, fold)
        totals = stack(b, I8, reduction.totals_bytes)
        call_kernel(b, "reduce", table, totals, *reduction.functions(), *sizes, *loop_sizes(fold.extents))
    b.ret_void()
    return b.function


def _swept_tile(operands: Operands) -> ir.Function:
    kernel = operands.kernel
    b, (table, *counters) = operands.start("tile", [POINTER, *[I64] * LOOPS])
    locate = operands.locator(b, table, counters)
    return operands.store_all(Tile(b, kernel.width, kernel.rows, kernel.lanes, locate))
