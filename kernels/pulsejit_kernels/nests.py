"""The loop nests. `i, j, k` run over tiles of results, and `a, b, c` over what each result combines.

Each passes its `table` of pointers on to its operand functions, which are generated for one model's tensors.
"""

from collections.abc import Callable

from pulsejit_kernels.language import SLOTS, Array, Pointer, Vector, divide, kernel, stack_vectors, zero

# side(table, i, j, k, run, a, b, c, chain, row, column) loads one vector of a factor.
_Side = Callable[[Pointer, int, int, int, int, int, int, int, int, int, int], Vector]
# combine(table, totals, i, j, k, a, b, c) takes one term into the totals.
_Combine = Callable[[Pointer, Pointer, int, int, int, int, int, int], None]


@kernel
def sweep(
    table: Pointer, tile: Callable[[Pointer, int, int, int], None], outer: int, middle: int, inner: int
) -> None:
    """A fused map, a copy or a fill: `tile` loads, computes and stores one tile."""
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                tile(table, i, j, k)


@kernel
def contract(
    table: Pointer, left: _Side, right: _Side,
    multiply_add: Callable[[Vector, Vector, Vector], Vector], add: Callable[[Vector, Vector], Vector],
    end_run: Callable[[Pointer, int, int, int, int, Array[Vector], Array[Vector]], None],
    finish: Callable[[Pointer, int, int, int, int, Array[Vector]], None],
    outer: int, middle: int, inner: int, runs: int, first: int, second: int, third: int,
    rows: int, vectors: int, chains: int, rows_per_finish: int,
) -> None:  # fmt: skip
    """Sums of products, `rows` by `vectors` at a time: matmul, einsum, dense and per-channel convolution.

    Either side may be a broadcast scalar or a vector, so swapping them changes the axis that is vectorised.
    A small tile keeps `chains` partial sums of each result, so that no multiply-add waits for the one before.
    A side widens what it loads, and `multiply_add` and `add` decide the type of the tile. Terms that share a scale
    form a run, and `end_run` takes the tile into the `sums`. A product with no scale is one run.
    """
    tile, sums = stack_vectors(), stack_vectors()
    size = rows * vectors
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                # Loops over SLOTS are unrolled when the library is built; unused slots then fold away.
                for slot in range(SLOTS):
                    sums[slot] = zero()
                for run in range(runs):
                    for slot in range(SLOTS):
                        tile[slot] = zero()
                    for a in range(first):
                        for b in range(second):
                            for c in range(third):
                                for slot in range(SLOTS):
                                    if slot < size * chains:
                                        chain, within = divide(slot, size)
                                        row, column = divide(within, vectors)
                                        place = (table, i, j, k, run, a, b, c, chain, row, column)
                                        tile[slot] = multiply_add(left(*place), right(*place), tile[slot])
                    for slot in range(SLOTS):
                        if size <= slot < size * chains:
                            _, within = divide(slot, size)
                            tile[within] = add(tile[within], tile[slot])
                    end_run(table, i, j, k, run, tile, sums)
                for part in range(rows // rows_per_finish):
                    finish(table, i, j, k, part * rows_per_finish, sums)


@kernel
def reduce(
    table: Pointer, totals: Pointer, start: Callable[[Pointer], None], combine: _Combine, remainder: _Combine,
    finish: Callable[[Pointer, Pointer, int, int, int], None],
    outer: int, middle: int, inner: int, first: int, second: int, third: int,
) -> None:  # fmt: skip
    """Any reduction of any dtype: pools, norms and dot products. `remainder` takes a last, partial vector."""
    for i in range(outer):
        for j in range(middle):
            for k in range(inner):
                start(totals)
                for a in range(first):
                    for b in range(second):
                        for c in range(third):
                            combine(table, totals, i, j, k, a, b, c)
                        remainder(table, totals, i, j, k, a, b, third)
                finish(table, totals, i, j, k)
