"""Numba kernels on raw pointers. They know nothing of graphs.

A kernel is a function whose sizes are integer arguments and whose operands are function pointers.
`python -m pulsejit_kernels WIDTH` prints their LLVM IR. Linked under a caller that passes constants,
the sizes fold, the operand functions are inlined, and a tile becomes registers.

    scan, ring, pad, overlap_add        what streaming adds to a model
    nests                               the loops of maps, products and reductions
    process, calling, status, ending    what lies between a host and a step
    adapting, resampler, lowpass        the same, at the host's sample rate

Only that command imports Numba. Imported as usual, a kernel is a plain function, so Python code that needs a
ring's layout runs the very lines that native code does.
"""
