"""Random input for a program."""

import numpy as np

from pulsejit.artifact.artifact import Port


def random_input(port: Port, shape: tuple[int, ...], rng: np.random.Generator, scale: float) -> np.ndarray:
    """Noise, or integers that are valid indices."""
    if port.dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape) * scale, port.dtype)
    return np.asarray(rng.integers(0, min(port.indices or 2, 1 << 31), shape)).astype(port.dtype)
