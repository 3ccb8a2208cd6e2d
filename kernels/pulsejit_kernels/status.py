"""The checks that set a stream's status. Only the first fault is recorded: a status of zero means none so far."""

from typing import Any

from numba import types

from pulsejit_kernels.intrinsics import integer, kernel

_integers = types.CPointer(integer)


@kernel(*[_integers] * 3, *[integer] * 4)
def check_indices(
    status: Any, cause: Any, indices: Any, count: int, size: int, fault: int, number: int
) -> None:
    """Record `fault` and the check's `number` unless all `count` indices lie in [-size, size)."""
    outside = False
    for place in range(count):
        outside |= (indices[place] < -size) | (indices[place] >= size)
    if outside and status[0] == 0:
        status[0], cause[0] = fault, number


@kernel(_integers, *[integer] * 5)
def check_position(status: Any, step: int, steps_allowed: int, length: int, endless: int, fault: int) -> None:
    """Record `fault` for a step past the model's limit. Steps after the signal's end bring no new frames."""
    if step >= steps_allowed and length == endless and status[0] == 0:
        status[0] = fault
