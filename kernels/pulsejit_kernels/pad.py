"""PulsePad: overwrite the frames of a pulse that lie outside the signal.

On step `n` the first frame is number `n * pulse - delay`. For the signal a b c d:

    frame      -2  -1 | 0   1   2   3 | 4   5
    constant    v   v | a   b   c   d | v   v
    edge        a   a | a   b   c   d | d   d
    reflect     c   b | a   b   c   d | c   b

The pulse is already stored, so in the middle of a signal a pad costs one comparison of each end.
"""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar

from pulsejit_kernels.language import Pointer, kernel

NO_END = 1 << 60  # a length that no wire reaches, at any rate


class _Integers(Protocol):
    def __neg__(self) -> Self: ...

    def __rmul__(self, other: int, /) -> Self: ...

    def __sub__(self, other: Self, /) -> Self: ...


_Frame = TypeVar("_Frame", bound=_Integers)


def source_frame(
    frame: _Frame, last: _Frame, reflect: bool, smaller: Callable[..., _Frame], larger: Callable[..., _Frame]
) -> _Frame:
    """The frame of a signal that an edge or a reflection puts at `frame`.

    Graphs share this rule: they pass wires for the numbers, and their own functions for `min` and `max`.
    """
    frame = larger(frame, -frame if reflect else 0)
    return smaller(frame, 2 * last - frame if reflect else last)


@kernel
def pad(
    context: Pointer, overwrite: Callable[[Pointer, int, int], None], step: int, length: int,
    frames: int, pulse: int, delay: int, reflect: bool,
) -> None:  # fmt: skip
    """Call `overwrite(context, place, source)` for each of `frames` places that lies outside the signal.

    `source` is the place to copy from, which a constant pad ignores. It always lies among the frames given, which
    include enough history for any border that is read.
    """
    first = step * pulse - delay
    if first < 0 or first + frames > length:
        for place in range(frames):
            if first + place < 0 or first + place >= length:
                source = source_frame(first + place, length - 1, reflect, min, max) - first
                overwrite(context, place, min(max(source, 0), frames - 1))
