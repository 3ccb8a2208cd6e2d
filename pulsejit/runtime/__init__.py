"""Running compiled programs. Nothing here needs more than NumPy and llvmlite."""
