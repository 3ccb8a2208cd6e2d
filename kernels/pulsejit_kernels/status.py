"""The checks that set a stream's status. Only the first fault is recorded: a status of zero means none so far."""

from pulsejit_kernels.language import Array, kernel


@kernel
def check_indices(
    status: Array[int], cause: Array[int], indices: Array[int], count: int, size: int, fault: int, number: int
) -> None:
    """Record `fault` and the check's `number` unless all `count` indices lie in [-size, size)."""
    outside = False
    for place in range(count):
        outside |= (indices[place] < -size) | (indices[place] >= size)
    if outside and status[0] == 0:
        status[0], cause[0] = fault, number


@kernel
def check_position(
    status: Array[int], step: int, steps_allowed: int, length: int, endless: int, fault: int
) -> None:
    """Record `fault` for a step past the model's limit. Steps after the signal's end bring no new frames."""
    if step >= steps_allowed and length == endless and status[0] == 0:
        status[0] = fault
