"""Resampling by whole factors."""

from collections.abc import Sequence

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.operations.movement import mode_of, one_each
from pulsejit.formats.nnef.operations.windows import avg_pool, box
from pulsejit.graph import Wire, dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.resampling import Interpolation, resize

_LARGEST_FACTOR = 1 << 16


def _require_known(choice: str, *known: str) -> None:
    if choice not in known:
        raise ModelError(f"resizing by {choice!r} is not supported")


def _factors(sizes: list[Dim], x: Wire) -> list[float]:
    one_each(x.rank, sizes=sizes)
    factors = [dims.floordiv(new, old) for new, old in zip(sizes, x.shape)]
    whole = all(dims.dim(factor * old) == new for factor, old, new in zip(factors, x.shape, sizes))
    if dims.symbols(*factors) or not whole:
        raise ModelError(f"resizing {x.fact} to {sizes} is not supported: the factors must be whole numbers")
    return factors


def _upsampled(x: Wire, factors: Sequence[float], how: Interpolation) -> Wire:
    """With a factor for each of the last axes."""
    for axis, factor in enumerate(factors, axis_of(-len(factors), x.rank)):
        if factor % 1 or not 1 <= factor <= _LARGEST_FACTOR:
            raise ModelError(f"resizing by {factor} is not supported: the factor must be a whole number")
        x = resize(x.graph, x, axis, dims.dim(x.shape[axis] * int(factor)), int(factor), how)
    return x


@operation()
def nearest_upsample(nnef: Interpreter, input: Wire, factor: list[int]) -> Wire:
    return _upsampled(input, factor, Interpolation("nearest", "asymmetric", "floor"))


@operation()
def multilinear_upsample(
    nnef: Interpreter, input: Wire, factor: list[int], method: str = "symmetric", border: str = "replicate"
) -> Wire:
    _require_known(method, "symmetric", "asymmetric")
    transform = "half_pixel" if method == "symmetric" else "asymmetric"
    # A tap lies at most one element outside, where "reflect-even" repeats the edge.
    padding = "edge" if border == "reflect-even" else mode_of(border)
    return _upsampled(input, factor, Interpolation("linear", transform, border=padding))


@operation()
def nearest_downsample(nnef: Interpreter, input: Wire, factor: list[int]) -> Wire:
    return box(nnef, input, [1] * input.rank, padding=[(0, 0)] * input.rank, stride=[1, 1, *factor])


@operation()
def area_downsample(nnef: Interpreter, input: Wire, factor: list[int]) -> Wire:
    return avg_pool(nnef, input, [1, 1, *factor], padding=[(0, 0)] * input.rank, stride=[1, 1, *factor])


@operation()
def tract_core_resize(
    nnef: Interpreter, input: Wire, scales: object = False, sizes: object = False,
    coord_transformer: str = "half_pixel", interpolator: str = "nearest", nearest_mode: str = "floor",
) -> Wire:  # fmt: skip
    _require_known(coord_transformer, "half_pixel", "pytorch_half_pixel", "asymmetric")
    _require_known(interpolator, "nearest", "linear")
    if (scales is False) == (sizes is False):
        raise ModelError("a resize takes either scales or sizes")
    factors = (
        _factors(nnef.convert(sizes, list[Dim]), input)
        if scales is False
        else nnef.convert(scales, list[float])
    )
    one_each(input.rank, scales=factors)
    return _upsampled(input, factors, Interpolation(interpolator, coord_transformer, nearest_mode))
