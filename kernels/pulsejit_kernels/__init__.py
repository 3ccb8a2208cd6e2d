"""Numba kernels on raw pointers. They know nothing of graphs.

A kernel is a loop nest whose sizes are integer arguments and whose operands are function pointers.
`python -m pulsejit_kernels WIDTH` prints their LLVM IR. Linked under a caller that passes constants,
the sizes fold, the operand functions are inlined, and a tile becomes registers.
"""
