"""The loop nests. `i, j, k` run over tiles of results, and `a, b, c` over what each result combines."""

from typing import Any

from pulsejit_kernels.intrinsics import (
    SLOTS,
    add,
    call,
    divide,
    fetch,
    fma,
    integer,
    kernel,
    pointer,
    stack_vectors,
    zero,
)


@kernel(*[pointer] * 2, *[integer] * 3)
def sweep(frame: Any, tile: Any, outer: int, middle: int, inner: int) -> None:
    """A fused map, a copy or a fill: `tile` loads, computes and stores one tile."""
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                call(tile, (frame, i, j, k))


@kernel(*[pointer] * 4, *[integer] * 10)
def contract(
    frame: Any, left: Any, right: Any, finish: Any, outer: int, middle: int, inner: int,
    first: int, second: int, third: int, rows: int, vectors: int, chains: int, group: int,
) -> None:  # fmt: skip
    """Sums of products, `rows` by `vectors` at a time: matmul, einsum, dense and per-channel convolution.

    Either side may be a broadcast scalar or a vector, so swapping them changes the axis that is
    vectorised. A small tile keeps `chains` partial sums. `finish` takes `group` rows at a time.
    """
    tile, sums = stack_vectors(), stack_vectors()
    size = rows * vectors
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                # Loops over SLOTS are unrolled when the library is built; unused slots then fold away.
                for slot in range(SLOTS):
                    tile[slot] = zero()
                for a in range(first):
                    for b in range(second):
                        for c in range(third):
                            for slot in range(SLOTS):
                                if slot < size * chains:
                                    chain, within = divide(slot, size)
                                    row, column = divide(within, vectors)
                                    place = (frame, i, j, k, a, b, c, chain, row, column)
                                    tile[slot] = fma(fetch(left, place), fetch(right, place), tile[slot])
                for slot in range(SLOTS):
                    if slot < size:
                        sums[slot] = tile[slot]
                    elif slot < size * chains:
                        _, within = divide(slot, size)
                        sums[within] = add(sums[within], tile[slot])
                for part in range(rows // group):
                    call(finish, (frame, i, j, k, part * group, sums))


@kernel(*[pointer] * 6, *[integer] * 6)
def reduce(
    frame: Any, totals: Any, start: Any, combine: Any, remainder: Any, finish: Any,
    outer: int, middle: int, inner: int, first: int, second: int, third: int,
) -> None:  # fmt: skip
    """Any reduction of any dtype: pools, norms and dot products. `remainder` takes a last, partial vector."""
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                call(start, (totals,))
                for a in range(first):
                    for b in range(second):
                        for c in range(third):
                            call(combine, (frame, totals, i, j, k, a, b, c))
                        call(remainder, (frame, totals, i, j, k, a, b, third))
                call(finish, (frame, totals, i, j, k))
