"""From a plan to one object file: Numba's kernels under generated callers, specialised by LLVM."""
