"""Gathers and scatters, and the masks that compare indices."""

from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.graph import Wire
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import INT


@operation("gather", "tract_core_gather")
def gather(nnef: Interpreter, input: Wire, indices: Wire, axis: int = 0) -> Wire:
    if indices.rank == 0 and indices.value is not None:
        return nnef.graph.index(input, axis, int(indices.value))
    return nnef.graph.gather(input, nnef.graph.cast(indices, INT), axis)


@operation()
def tract_core_gather_elements(nnef: Interpreter, input: Wire, indices: Wire, axis: int) -> Wire:
    return nnef.graph.gather_elements(input, nnef.graph.cast(indices, INT), axis)


@operation()
def tract_core_gather_nd(nnef: Interpreter, input: Wire, indices: Wire, batch_dims: int = 0) -> Wire:
    return nnef.graph.gather_nd(input, nnef.graph.cast(indices, INT), batch_dims)


@operation()
def tract_core_scatter_nd(
    nnef: Interpreter, input: Wire, indices: Wire, updates: Wire, reduction: str = "none"
) -> Wire:
    graph = nnef.graph
    return graph.scatter(input, graph.columns(graph.cast(indices, INT)), updates, reduction)


@operation()
def tract_core_trilu(nnef: Interpreter, input: Wire, k: Dim = 0, upper: bool = True) -> Wire:
    graph = nnef.graph
    diagonal, columns = graph.unsqueeze(graph.range(k, input.shape[-2]), 1), graph.range(0, input.shape[-1])
    return graph.where(columns >= diagonal if upper else columns <= diagonal, input, 0)


@operation()
def tract_core_one_hot(
    nnef: Interpreter, input: Wire, axis: int, dim: int, value_off: float = 0.0, value_on: float = 1.0
) -> Wire:
    graph = nnef.graph
    index = graph.unsqueeze(graph.cast(input, INT), axis)
    index = graph.where(index < 0, index + dim, index)
    hot = graph.map("equal", index, graph.along(graph.range(0, dim), axis, index.rank))
    return graph.where(hot, float(value_on), float(value_off))
