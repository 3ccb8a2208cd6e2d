"""Attention with a bounded mask, rewritten so that no wire has two time axes.

The scores are a matrix with a row i for each query and a column j for each key. If the mask lets through only a
band around the diagonal, the matrix is cut into chunks of rows, each with the columns that its rows can see:

    x x . . . .        chunk 0: rows 0-1, columns -2 to 1
    x x . . . .
    x x x x . .        chunk 1: rows 2-3, columns 0 to 3
    x x x x . .
    . . x x x x        chunk 2: rows 4-5, columns 2 to 5
    . . x x x x

Only the number of chunks then grows with time, and so they stream.

clamps       takes the length out of masks that are clamped to it
heads        parts heads from rows, where a model has merged them
views        follows the rows and columns of a matrix upstream through ops
patterns     finds where a formula of i and j can change
forms        gives each data-free wire such a pattern
coordinates  picks the finitely many (i, j) that stand for all under a pattern, and evaluates wires there
estimates    says which scores are masked, and which weights are zero, whatever the data
ties         refuses a pattern that only exact arithmetic keeps to
band         turns that into a band around the diagonal, or refuses
relative     finds shifts by relative position, and the part of their table that a band reads
chunks       rebuilds wires as stacks of chunks that cover the band
rewrite      puts it together
"""

from pulsejit.passes.streamable.attention.rewrite import blockify

__all__ = ["blockify"]
