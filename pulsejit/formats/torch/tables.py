"""What a loop over the signal builds from positions alone, such as an attention mask that is joined row by row.

No scan can make it, since each row is as long as the signal. But iteration n's piece is a formula of n, so the whole
table is that formula with the number of the piece in place of n.
"""

from pulsejit.errors import ModelError
from pulsejit.formats.torch.lengths import ITERATION, in_iteration, moves
from pulsejit.graph import Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.picking import NoElements, Picker, Position, bounds_inside, coordinates


def table_of(piece: Wire, axis: int, first: int, count: Dim) -> Wire:
    """The pieces of the iterations from `first` to below `count`, joined along `axis`. The last may be shorter."""
    graph, extent = piece.graph, piece.shape[axis]
    least, height = bounds_inside(extent, {ITERATION.name: dims.dim(count - 1)})
    last = in_iteration(extent, count - 1)
    others = [size for at, size in enumerate(piece.shape) if at != axis]
    if least != height or dims.bounds(last)[1] > height or any(map(moves, others)):
        raise ModelError("the pieces that a loop over the signal joins must be of one size, but for the last")
    if moves(extent):
        graph.require(count - first - 1, f"{graph.blamed} needs {first + 1} iterations at least")
    shape = piece.fact.spliced(axis, 1, (count - first - 1) * height + last).shape
    if not height:
        return graph.full(shape, 0, piece.dtype)

    places = coordinates(piece.rank)
    index = [dims.position(f"in a piece, on axis {at}") for at in range(piece.rank)]
    positions = {at.name: Position(place, size) for at, place, size in zip(index, places, shape)}
    positions[index[axis].name] = Position(dims.mod(places[axis], height), height)
    positions[ITERATION.name] = Position(first + dims.floordiv(places[axis], height), count)
    try:
        return graph.broadcast(Picker(graph, shape, positions).at(piece, index), shape)
    except NoElements as error:
        raise ModelError(f"{error}: compute them outside the loop, for all positions at once") from None
