"""Between stored tensors and wires.

A quantised tensor's wire carries real values, in float32, which lie on the tensor's grid. So each operator
has one rule for float and quantised models alike, and its result is rounded to the grid of its output.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.quantisation import Grid
from pulsejit.formats.tflite.model import Quantisation, Tensor
from pulsejit.graph import Graph, Wire


def grid_of(tensor: Tensor) -> Grid | None:
    quantisation = tensor.quantisation
    if quantisation is None:
        return None
    if len(quantisation.scale) == 1:
        grid = Grid.of(tensor.dtype, quantisation.scale[0], quantisation.zero[0])
    else:
        grid = Grid.of(tensor.dtype, quantisation.scale, quantisation.zero, quantisation.axis)
    return replace(grid, low=-8, high=7) if tensor.type == "INT4" else grid


def same_grid(a: Tensor, b: Tensor) -> bool:
    one, other = a.quantisation, b.quantisation
    if one is None or other is None or a.type != b.type:
        return False
    return np.array_equal(one.scale, other.scale) and np.array_equal(one.zero, other.zero)


def real(stored: Wire, tensor: Tensor) -> Wire:
    grid = grid_of(tensor)
    return grid.dequantize(stored) if grid else stored


def as_stored(x: Wire, tensor: Tensor) -> Wire:
    grid = grid_of(tensor)
    return grid.quantize(x, tensor.dtype) if grid else x


def rounded(x: Wire, tensor: Tensor) -> Wire:
    grid = grid_of(tensor)
    return grid.snap(x) if grid else x


def constant(graph: Graph, tensor: Tensor) -> Wire:
    data = np.zeros(tensor.shape) if 0 in tensor.shape else tensor.data
    if data is None:
        raise ModelError(
            f"the tensor {tensor.name!r} is read, but has no data and is not computed; "
            "weights in external buffers, which are other files, are not supported"
        )
    return real(graph.const(data, tensor.dtype), tensor)


def transposed(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """A constant with its axes in another order."""
    assert tensor.data is not None
    data, quantisation = tensor.data.transpose(order), tensor.quantisation
    if quantisation:
        quantisation = replace(quantisation, axis=list(order).index(quantisation.axis))
    return replace(tensor, shape=data.shape, data=data, quantisation=quantisation)


def stacked(parts: Sequence[Tensor]) -> Tensor | None:
    """Constants joined along their first axis, with a scale for each row. None if they are not alike."""
    arrays = [part.data for part in parts if part.data is not None and part.type == parts[0].type]
    grids = [part.quantisation for part in parts if part.quantisation and part.quantisation.axis == 0]
    if len(arrays) != len(parts) or len(grids) != sum(part.quantisation is not None for part in parts):
        return None
    data, quantisation = np.concatenate(arrays), None
    if grids:
        scales = [np.broadcast_to(grid.scale, len(array)) for grid, array in zip(grids, arrays, strict=True)]
        zeros = [np.broadcast_to(grid.zero, len(array)) for grid, array in zip(grids, arrays)]
        quantisation = Quantisation(np.concatenate(scales), np.concatenate(zeros), 0)
    return replace(parts[0], shape=data.shape, data=data, quantisation=quantisation)
