"""Normalisations, over whole axes or over a window."""

import numpy as np

from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.operations.pointwise import aligned
from pulsejit.formats.nnef.operations.sources import dtype_of
from pulsejit.formats.nnef.operations.windows import avg_pool, rms_pool
from pulsejit.graph import Wire


@operation()
def moments(nnef: Interpreter, input: Wire, axes: list[int]) -> tuple[Wire, Wire]:
    mean = nnef.graph.reduce("mean", input, axes)
    centred = input - mean
    return mean, nnef.graph.reduce("mean", centred * centred, axes)


@operation()
def batch_normalization(
    nnef: Interpreter, input: Wire, mean: Wire, variance: Wire, offset: Wire, scale: Wire, epsilon: float
) -> Wire:
    input, mean, variance, offset, scale = aligned(nnef, input, mean, variance, offset, scale)
    gain = scale / nnef.graph.map("sqrt", variance + epsilon)
    return input * gain + (offset - mean * gain)


def _divided(x: Wire, norm: Wire, bias: float, epsilon: float) -> Wire:
    """Zeros stay zeros, even with no bias and no epsilon."""
    least = float(np.finfo(x.dtype).smallest_normal) if x.dtype.kind == "f" else 0
    return x / x.graph.map("max", norm + bias, max(epsilon, least))


@operation()
def l1_normalization(
    nnef: Interpreter, input: Wire, axes: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    return _divided(input, nnef.graph.reduce("sum", nnef.graph.map("abs", input), axes), bias, epsilon)


@operation()
def l2_normalization(
    nnef: Interpreter, input: Wire, axes: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    energy = nnef.graph.reduce("sum", input * input, axes)
    return _divided(input, nnef.graph.map("sqrt", energy), bias, epsilon)


@operation()
def local_response_normalization(
    nnef: Interpreter, input: Wire, size: list[int], alpha: float = 1.0, beta: float = 0.5, bias: float = 1.0
) -> Wire:
    return input / (avg_pool(nnef, input * input, size) * alpha + bias) ** beta


@operation()
def local_mean_normalization(nnef: Interpreter, input: Wire, size: list[int]) -> Wire:
    return input - avg_pool(nnef, input, size)


@operation()
def local_variance_normalization(
    nnef: Interpreter, input: Wire, size: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    return _divided(input, rms_pool(nnef, input, size), bias, epsilon)


@operation()
def local_contrast_normalization(
    nnef: Interpreter, input: Wire, size: list[int], bias: float = 0, epsilon: float = 0
) -> Wire:
    centred = local_mean_normalization(nnef, input, size)
    return local_variance_normalization(nnef, centred, size, bias, epsilon)


@operation("tract_core_rms_norm", "tract_transformers_rms_norm")
def rms_norm(nnef: Interpreter, input: Wire, axis: int, eps: float = 1e-6) -> Wire:
    return input / nnef.graph.root_mean_square(input, [axis], eps)


@operation()
def tract_core_scaled_rms_norm(
    nnef: Interpreter, input: Wire, scale: Wire, axis: int, eps: float = 1e-6, out_dt: str = ""
) -> Wire:
    graph = nnef.graph
    result = rms_norm(nnef, input, axis, eps) * graph.along(graph.reshape(scale, [-1]), axis, input.rank)
    return graph.cast(result, dtype_of(out_dt)) if out_dt else result
