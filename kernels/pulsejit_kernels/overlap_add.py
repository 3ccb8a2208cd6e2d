"""Overlap-add: tap `w` of frame `t` is added to the total at `t * stride + w * dilation`.

    frame 0   a0  a1  a2                     stride 2, dilation 1
    frame 1           b0  b1  b2
    frame 2                   c0  c1  c2
    total     a0  a1  a2+b0  b1  b2+c0  c1  c2

The taps of one frame never land on each other, and nor does one tap of all the frames. So a term is a whole row or
a whole column, whichever gives fewer terms, and each is added by vector instructions.

In a stream, the end of the total still waits for the next pulse's frames. DeconvDelay carries it over.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Pointer, kernel


@kernel
def by_frames(frames: int, taps: int) -> bool:
    """Whether each term is a frame. If not, it is one tap of every frame."""
    return frames <= taps


@kernel
def overlap_add(
    context: Pointer,
    add: Callable[[Pointer, int, int], None],
    frames: int,
    taps: int,
    stride: int,
    dilation: int,
) -> None:
    """Call `add(context, term, start)` for each term, where `start` is its first place in the total."""
    terms, hop = (frames, stride) if by_frames(frames, taps) else (taps, dilation)
    for term in range(terms):
        add(context, term, term * hop)
