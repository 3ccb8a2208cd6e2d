"""Every number by which lowering chooses between two ways of computing the same thing. None affects a result's
value beyond rounding.

A *hardware* number describes current x86 and ARM cores in round terms. A *tuned* one has no derivation: it stands
where the benchmark models run well, so judge a change to it with `python -m bench.compare`.
"""

from typing import NamedTuple

# The processor. All are hardware numbers.
MULTIPLY_ADDS_PER_CYCLE = 2  # vectors
MULTIPLY_ADD_CYCLES = 4  # until the result can be used
SUMS_IN_FLIGHT = MULTIPLY_ADDS_PER_CYCLE * MULTIPLY_ADD_CYCLES  # independent sums that keep the units busy
LOADS_PER_CYCLE = 2  # vectors
LEVEL_ONE_BYTES = 32 << 10
LEVEL_TWO_BYTES = 256 << 10
CONFLICT_BYTES = 1024  # rows that are a multiple of this apart compete for a few cache sets

# Maps, in cycles. All are tuned.
CALL_CYCLES = 12.0  # to enter and leave a kernel
INSTRUCTIONS_PER_CYCLE = 2.5  # of pointwise vector arithmetic
SHUFFLED_LOAD_CYCLES = 1.5  # a vector whose elements are reversed or two apart
TRANSPOSED_ELEMENTS_PER_CYCLE = (
    4  # when a tile is loaded along its rows; other strides take a cycle per element
)
STORE_CYCLES = 1  # a whole vector
SCATTERED_STORE_CYCLES = 1.5  # per element
LOOKUP_CYCLES = 2  # per index
LATER_READS_CYCLES = 2.0  # per vector of a stored tensor, which discourages layouts with half-empty vectors

# Products and reductions, in cycles. All are tuned.
LOAD_PRESSURE_CYCLES = (
    0.08  # per operand of an iteration: of two tiles at the limit, the one that loads less wins
)
ITERATION_CYCLES = 0.3  # the innermost loop's counter and branch
FEW_SUMS_CYCLES = 0.25  # more per iteration, when no sum is spare to cover a late load
TILE_CYCLES = 6  # to start and finish a tile
FAR_WEIGHTS_CYCLES = 1.3  # per vector of weights that the nearest cache cannot hold
SECOND_PASS_CYCLES = 0.7  # per such vector, when a last, shorter run of rows reads it again
UNALIGNED_FACTOR = 1.04  # vectors of activations may straddle cache lines, unlike those of weights
COMBINE_CYCLES = 0.5  # to take a vector into a reduction's totals
ACROSS_VECTOR_CYCLES = 5  # to combine the elements of a dot's totals
SHARED_ITERATION_CYCLES = 0.5  # as ITERATION_CYCLES, when the rows of a tile are lanes
SHARED_LEAST_CYCLES = 4.5  # no such iteration is quicker
NEAR_WEIGHTS_BYTES = LEVEL_ONE_BYTES // 2  # weights up to this size count as held by the nearest cache
FETCH_AHEAD_BYTES = 1536  # how far ahead a product asks for weights that the nearest cache cannot hold
FETCH_AHEAD_USES = 2  # of each weight; with more, the asking only takes slots from the loads
FETCH_FROM_MEMORY_BYTES = 6144  # how far ahead, for a model that no cache holds ...
FETCH_FROM_MEMORY_USES = (
    64  # ... whose weights take longer to come, and so are asked for up to this many uses
)

# Narrow numbers, in cycles unless named otherwise. Most are estimates from counts of instructions.
NARROW_WEIGHTS_USES = 8  # of each weight by one product; with more, the multiply-adds hide their fetching
FETCHING_CYCLES = 1.85  # per vector of weights, from the second and third caches; measured on Zen 5
UNHIDDEN_SHARE = 0.25  # of fetching or computing, whichever is quicker, that the other does not hide
WIDENING_CYCLES = 0.75  # to load, widen and use a vector of narrow weights
INT16_PRODUCT_CYCLES = 0.52  # per vector of multiply-adds on words of two int16
BFLOAT16_PRODUCT_CYCLES = 0.55  # of two bfloat16
INT8_PRODUCT_CYCLES = 0.52  # of four bytes
PACKING_CYCLES = 1.0  # per vector of a signal's floats
UNPACKING_CYCLES = 0.5  # per vector of results
PACKING_WAIT_CYCLES = 40  # before a product of words can start
MEASURING_CYCLES = 0.6  # per vector of a signal's floats, to find its scales
SCALE_CYCLES = 5  # to finish each scale
RUN_CYCLES = 1.0  # per vector of sums and run of terms, to apply a scale
SCALING_WAIT_CYCLES = 70  # more before a product can start, if it waits for a scale
# A model with so many bytes of weights may have them in 24 bits. The cache keeps the originals too, hence the bound.
INT24_MODEL_BYTES = range(3 * LEVEL_TWO_BYTES, 192 << 20)
LEAST_SAVING_OF_PRODUCT = 0.1  # the share of a product's time that a format must save, to be worth any error
LEAST_SAVING_OF_STEP = 0.001  # and the share of all products' time

# The sizes of tiles. All are tuned.
MOST_ROWS = 16  # of a product
MOST_VECTORS = 6  # in a row of a tile
MOST_VECTORS_ALONE = 12  # in a product's tile of one row
MOST_CHAINED_SUMS = 12  # vectors, once a small tile's sums are split into chains
LIGHT_MAP_VECTORS = 2  # at least, in a map's tile
HEAVY_MAP_VECTORS = 4  # in the tile of a map that waits on its own arithmetic
HEAVY_MAP_INSTRUCTIONS = 12  # per vector; past this, a map does so
UNEVEN_TILE_VECTORS = 4  # where no size of tile divides the axis
DOT_VECTORS = 4  # totals that a dot keeps
LIGHT_EPILOGUE_INSTRUCTIONS = 6  # per vector; a longer one is looped over the tile's rows
EPILOGUE_VECTORS = 3  # in an iteration of that loop, which hide each other's latency

# What is stored, and what is fused. All are tuned.
RECOMPUTED_INSTRUCTIONS = 2  # per vector: no dearer than storing a value and loading it again
LARGEST_LAZY_EXPRESSION = 48  # subexpressions
LARGEST_FUSED_NEST = 96  # subexpressions
LARGEST_OPERAND_COPY = 1 << 22  # elements that a product may copy into a better layout
UNROLLED_OVERLAP_TERMS = 4  # up to this many, each term of an overlap-add is fused with what computes it

# Pools. All are tuned.
SHARED_WEIGHTS_BYTES = 8 << 10  # a smaller product is not worth sharing between lanes
USES_FROM_LEVEL_TWO = 2  # of each weight in a step; with this many, a stream does as well alone
USES_FROM_FURTHER = 7  # the same, for weights that the second level cannot hold
WAITING_LOOP_INSTRUCTIONS = 16  # in an iteration, which is one activation; a loop with more waits on them
LOOK_AHEAD_CYCLES = 1000  # the processor cannot overlap iterations longer than this


def narrow_weights_pay(wide_bytes: int, uses: float) -> bool:
    return wide_bytes > NEAR_WEIGHTS_BYTES and uses <= NARROW_WEIGHTS_USES


class LayoutTrial(NamedTuple):
    """Layouts are chosen greedily, tensor by tensor, so the whole graph is tried under each of a few biases."""

    channel_bias: (
        float  # multiplies the cost of a layout whose vectors do not run along the weights' channels
    )
    handicap: (
        float  # multiplies the whole estimate. Those are rough, so an unusual layout must win by a margin
    )


LAYOUT_TRIALS = (LayoutTrial(4.0, 1.0), LayoutTrial(1.05, 1.02), LayoutTrial(0.4, 1.04))  # tuned
