"""The builder's operations that read and write by index, resize, and draw noise."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.graph import dims, exact, resampling
from pulsejit.graph.builder import Builder, axis_of
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.composite.scatter import Scatter
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import INT, common_extent
from pulsejit.graph.wires import Wire, WireLike


class Indexing(Builder):
    def formula_wire(self, value: Dim, wires: Mapping[str, Wire]) -> Wire:
        """Compute a dim, as int64, from a wire for each of its symbols."""
        names = {"+": "add", "*": "mul", "//": "floordiv", "min": "min", "max": "max"}
        operators = {sign: partial(self.map, name) for sign, name in names.items()}
        return formula.interpret(dims.to_formula(value), wires, operators, self.const)

    def check_indices(self, index: Wire, extent: Dim) -> None:
        """Raise if `index` is a constant that does not fit an axis. Computed indices are checked as they run."""
        known = index.value
        if known is None or not known.size or not isinstance(extent, int):
            return
        if not -extent <= known.min() <= known.max() < extent:
            raise ModelError(f"indices {known.min()} to {known.max()} do not fit an axis of extent {extent}")

    def columns(self, indices: Wire) -> list[Wire]:
        """The coordinates that lie side by side on the last axis of `indices`."""
        if indices.rank == 0 or not isinstance(indices.shape[-1], int):
            raise ModelError(f"the indices {indices.fact} have no fixed number of coordinates")
        if indices.value is not None:
            return [self.const(column, indices.dtype) for column in np.moveaxis(indices.value, -1, 0)]
        return [self.index(indices, -1, column) for column in range(indices.shape[-1])]

    def flat_index(self, coordinates: Sequence[Wire], extents: Sequence[Dim]) -> Wire:
        """Coordinates, as places in the axes of `extents` merged into one."""
        if not 0 < len(coordinates) == len(extents):
            raise ModelError(f"{len(coordinates)} coordinates do not fit the extents {list(extents)}")
        total: Wire | None = None
        for coordinate, extent in zip(coordinates, extents):
            self.check_indices(coordinate, extent)
            # Looked up in a range, a negative coordinate turns positive, and one outside its own axis is an
            # error. Plain arithmetic would carry that one over into a valid place.
            place = self.gather(self.range(0, extent), self.cast(coordinate, INT), 0)
            total = place if total is None else total * self.dim_value(extent) + place
        assert total is not None
        return total

    def gather_elements(self, x: Wire, index: Wire, axis: int) -> Wire:
        """As `take`, but an axis of `index` that is shorter than that of `x` reads only its start."""
        axis = axis_of(axis, x.rank)
        if index.rank != x.rank:
            raise ModelError(f"cannot index axis {axis} of {x.fact} with {index.fact}")
        for other, extent in enumerate(index.shape):
            if other != axis and not dims.may_match(extent, x.shape[other]):
                x = self.slice(x, other, 0, extent)
        self.check_indices(index, x.shape[axis])
        return self.take(x, index, axis)

    def gather_nd(self, x: Wire, indices: Wire, batch_axes: int = 0) -> Wire:
        """`x[c0, c1, ..]`, with the coordinates on the last axis of `indices`.

        The first `batch_axes` axes are shared by `x` and `indices`.

        Example:

            rows = graph.gather_nd(x, graph.const([[0, 1], [0, 3]]))
        """
        coordinates = self.columns(indices)
        depth = len(coordinates)
        if depth == 1 and batch_axes < x.rank:
            (index,) = coordinates
            self.check_indices(index, x.shape[batch_axes])
        else:
            index = self.flat_index(coordinates, x.shape[batch_axes : batch_axes + depth])
            x = self.merge_axes(x, batch_axes, depth)
        if index.rank == batch_axes:
            return self.squeeze(self._take_rows(x, self.unsqueeze(index, -1), batch_axes), batch_axes)
        return self._take_rows(x, index, batch_axes)

    def _take_rows(self, x: Wire, index: Wire, axis: int) -> Wire:
        """As `gather`, but `index` begins with the axes that `x` has before `axis`."""
        x = self.unsqueeze(x, *range(axis + 1, index.rank))
        return self.take(x, self.unsqueeze(index, *range(index.rank, x.rank)), axis)

    def strided(
        self, x: Wire, axis: int, start: Dim, steps: Sequence[int], shape: Sequence[Dim]
    ) -> Wire | None:
        """Replace `axis` by those of `shape`: y[i, j] = x[start + steps[0]*i + steps[1]*j], as a view.

        None if no slice or window reads that way: more than two axes move, or two move and neither is fixed.
        """
        moving = [at for at, step in enumerate(steps) if step and shape[at] != 1]
        if not moving:
            y = self.squeeze(self.slice(x, axis, start, 1), axis)
        elif len(moving) == 1:
            y = self.slice(x, axis, start, shape[moving[0]], steps[moving[0]])
        elif len(moving) == 2 and (roles := frames_and_taps(moving, steps, shape)):
            frames, taps = roles
            y = self.slice(x, axis, start, x.shape[axis] - start)
            y = self.window(y, axis, shape[taps], steps[frames], steps[taps])
            y = self.move_axis(self.slice(y, axis, 0, shape[frames]), axis, axis + (taps < frames))
        else:
            return None
        y = self.unsqueeze(y, *(axis + at for at in range(len(shape)) if at not in moving))
        return self.broadcast(y, x.fact.spliced(axis, 1, *shape).shape)

    def scatter(
        self, x: Wire, coordinates: Sequence[WireLike], updates: WireLike, reduction: str = "none"
    ) -> Wire:
        """A copy of `x` with `x[c0, c1, ..] = updates`. `coordinates` and `updates` broadcast as in NumPy.

        A `reduction` of "add", "mul", "max" or "min" combines each update with what is there.

        Example:

            marked = graph.scatter(graph.full([4], 0), [[1, 3]], 1.0)
        """
        places = [self.wire(coordinate) for coordinate in coordinates]
        if not 0 < len(places) <= x.rank or any(place.dtype.kind not in "iu" for place in places):
            raise ModelError(f"a scatter into {x.fact} takes integer coordinates for its first axes")
        for place, extent in zip(places, x.shape):
            self.check_indices(place, extent)
        rank = max(place.rank for place in places)
        places = [self.with_rank(self.cast(place, INT), rank) for place in places]
        shape = [common_extent(extents) for extents in zip(*(place.shape for place in places))]
        values = self.broadcast(self.wire(updates, x.dtype), (*shape, *x.shape[len(places) :]))
        return self.add(Scatter(reduction), x, values, *(self.broadcast(place, shape) for place in places))

    def resize(
        self, x: Wire, axis: int, size: Dim | str, mode: str = "nearest", transform: str = "asymmetric"
    ) -> Wire:
        """Resample an `axis` of `x` to `size` elements. `mode` and `transform` take the names of ONNX's Resize.

        Example:

            doubled = graph.resize(x, 2, "2*T")
        """
        axis, size = axis_of(axis, x.rank), dims.dim(size)
        how = resampling.Interpolation(mode, transform)
        return resampling.resize(self, x, axis, size, exact.ratio(size, x.shape[axis]), how)

    def noise(
        self,
        shape: Sequence[Dim | str],
        seed: int,
        distribution: str = "normal",
        counters: Sequence[Wire] = (),
    ) -> Wire:
        """Noise of this `shape` that depends on `seed` and position alone.

        `distribution` is standard "normal", or "uniform" between 0 and 1. In the body of a loop, pass the
        iteration's number in `counters`, or each draws the same.

        Example:

            hiss = graph.noise(wave.shape, seed=1)
        """
        return self.add(Noise(distribution, tuple(map(dims.dim, shape)), seed), *counters)


def frames_and_taps(
    axes: Sequence[int], steps: Sequence[int], shape: Sequence[Dim]
) -> tuple[int, int] | None:
    """Of two axes of an index that rises evenly along both: which counts windows, and which their taps.

    The taps must be of a fixed number. Of two fixed axes, they are the one that reaches less far.
    """
    fixed = [axis for axis in axes if isinstance(shape[axis], int)]
    if not fixed or min(steps[axis] for axis in axes) < 1:
        return None
    taps = min(fixed, key=lambda axis: shape[axis] * steps[axis])
    return next(axis for axis in axes if axis != taps), taps
