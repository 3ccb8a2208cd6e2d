"""One native function per distinct kernel: a library loop nest, its constant sizes, and its operand functions."""

from llvmlite import ir
from pulsejit_kernels import nests

from pulsejit.codegen.library import I8, I64, POINTER, VOID, call_kernel, define, pointer_slot, stack
from pulsejit.codegen.operands import LOOPS, Operands, loop_sizes
from pulsejit.codegen.products import Product
from pulsejit.codegen.reductions import Reduction
from pulsejit.codegen.tiles import Tile
from pulsejit.lower.calls import Kernel
from pulsejit.lower.expressions import fold_in
from pulsejit.lower.tiling import Kind


def specialised(module: ir.Module, kernel: Kernel, pointers: int, inline: bool) -> ir.Function:
    """`kernel(pointers...)`, or for a pool `kernel(table, tiles)` with the pointers of every lane in its table."""
    arguments = [POINTER, I64] if kernel.shared else [POINTER] * pointers
    b = define(module, kernel.kind.value, VOID, arguments, "alwaysinline" if inline else "noinline")
    operands = Operands(module, kernel, pointers)
    sizes: list[int | ir.Value] = [*loop_sizes(operands.loops)]
    if kernel.shared:
        table, sizes[-1] = b.function.args
    else:
        table = stack(b, POINTER, pointers)
        for slot, pointer in enumerate(b.function.args):
            b.store(pointer, pointer_slot(b, table, slot))
    fold = fold_in(kernel.values)
    if fold is None:
        call_kernel(b, nests.sweep, table, _swept_tile(operands), *sizes)
    elif kernel.kind == Kind.CONTRACT:
        product = Product(operands, fold)
        tile = (kernel.rows, product.vectors, kernel.chains, kernel.rows_per_finish)
        call_kernel(b, nests.contract, table, *product.functions(), *sizes, *product.depth_sizes(), *tile)
    else:
        reduction = Reduction(operands, fold)
        totals = stack(b, I8, reduction.totals_bytes)
        call_kernel(b, nests.reduce, table, totals, *reduction.functions(), *sizes, *loop_sizes(fold.extents))
    b.ret_void()
    return b.function


def _swept_tile(operands: Operands) -> ir.Function:
    kernel = operands.kernel
    b, (table, *counters) = operands.start("tile", [POINTER, *[I64] * LOOPS])
    locate = operands.locator(b, table, counters)
    return operands.store_all(Tile(b, kernel.width, kernel.rows, kernel.elements, locate))
