"""Attention with a bounded mask, rewritten so that no wire has two time axes.

clamps    takes the length out of masks that are clamped to it
views     follows the rows and columns of a matrix over time through ops
forms     says how a data-free wire depends on its coordinates
samples   evaluates such wires on the finitely many coordinates that show all they do
elements  says which scores are masked, and which weights are zero, whatever the data
region    turns that into a band around the diagonal, or refuses
relative  finds skews, and the part of a relative table that a band reads
blocks    rebuilds wires as stacks of blocks that cover the band
rewrite   puts it together
"""

from pulsejit.passes.streamable.attention.rewrite import blockify

__all__ = ["blockify"]
