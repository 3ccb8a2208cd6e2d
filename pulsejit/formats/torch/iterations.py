"""What a module's `for` goes through, where there is one item for each frame or segment of the signal."""

from collections.abc import Callable, Iterator
from typing import NoReturn, cast

from torch import Tensor

from pulsejit.formats.torch import sites
from pulsejit.formats.torch.lengths import Length, Number, Quantity

_ONLY_FORWARD = (
    "there is one of these for each part of the signal, so they can only be gone through from first to last, "
    "by a `for` loop"
)


class Iterations:
    """Stands for `range(T)` or `x.unbind(time)`. `item` makes an item from its number, which is a formula too."""

    def __init__(self, count: Length, item: Callable[[Number], object]) -> None:
        self.count, self.item = count, item

    def __iter__(self) -> Iterator[object]:
        return map(self.item, self.count.answers.loops.run(self.count))

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, number: int | Quantity | slice) -> object:
        if not isinstance(number, slice):
            return self.item(number + self.count if number < 0 else number)
        start = number.start or 0
        if number.stop is not None or number.step is not None or start < 0:
            raise sites.Refusal(_ONLY_FORWARD, sites.current_site())
        return Iterations(self.count - start, lambda later: self.item(later + start))

    def __reversed__(self) -> NoReturn:
        raise sites.Refusal(_ONLY_FORWARD, sites.current_site())


def along(x: Tensor, dim: int, item: Number | slice | Tensor) -> Tensor:
    return x[(slice(None),) * (dim % x.ndim) + (cast(int, item),)]


def _unbound(input: Tensor, dim: int = 0) -> Iterations | None:
    count = input.shape[dim]
    return Iterations(count, lambda number: along(input, dim, number)) if isinstance(count, Length) else None


def _split(input: Tensor, split_size: object, dim: int = 0) -> Iterations | None:
    if not isinstance(size := split_size, int) or not isinstance(
        count := -(-input.shape[dim] // size), Length
    ):
        return None
    return Iterations(count, lambda number: along(input, dim, slice(number * size, (number + 1) * size)))


def _chunked(input: Tensor, chunks: int, dim: int = 0) -> Iterations | None:
    return _split(input, -(-input.shape[dim] // chunks), dim) if isinstance(chunks, Length) else None


# The ops that cut a tensor into pieces. Each gives None where the number of pieces is fixed.
CUTTING: dict[str, Callable[..., Iterations | None]] = {
    "unbind": _unbound,
    "split": _split,
    "chunk": _chunked,
}
