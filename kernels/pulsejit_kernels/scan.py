"""Scan: run a body once per frame, with a carry from each run to the next.

    scanned input   | x0 | x1 | x2 |      slice: the body reads its frame where it lies
                       v    v    v
    carry -------->  body-body-body --->  updated in place
                       v    v    v
    stacked output  | y0 | y1 | y2 |      assign: the body computes its result straight into its place

So slicing and assigning are one thing, an address, and neither copies. A reversed scan visits the frames from the
last, and still leaves each result at its own frame.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Pointer, kernel, moved


@kernel
def scan(context: Pointer, body: Callable[[Pointer, int], None], frames: int, reverse: bool) -> None:
    """Call `body(context, frame)` for each frame."""
    for iteration in range(frames):
        body(context, frames - 1 - iteration if reverse else iteration)


@kernel
def slice_at(tensor: Pointer, frame: int, stride_bytes: int) -> Pointer:
    """Where a frame of a tensor starts, to read it or to assign it."""
    return moved(tensor, frame * stride_bytes)
