"""The ring behind a Delay: a history that is always contiguous with the pulse, and never moves.

Step `n` writes its pulse in slot `n % slots`, and once more a whole ring earlier. So the pulses before any slot
lie in order just before it. With 4 slots, after step 5:

    | 5 | 2 | 3 | 4 | 5 | 2 | 3 |     which step's pulse lies there
      1   2   3   0   1   2   3       its slot
      ^               ^
      second_write_at write_at
        |<-history->|
        ^ read_at

Every place is counted in frames from the start of the ring's buffer.
"""

from pulsejit_kernels.language import divide, kernel


def slots_for(history: int, pulse: int) -> int:
    """Enough pulses for the history, and one for the pulse itself."""
    return -(-history // pulse) + 1


def frames_in(slots: int, pulse: int) -> int:
    """The buffer's length. The first slot needs no second place."""
    return (2 * slots - 1) * pulse


@kernel
def write_at(step: int, slots: int, pulse: int) -> int:
    """Where this step's pulse goes."""
    _, slot = divide(step, slots)
    return (slots - 1 + slot) * pulse


@kernel
def second_write_at(step: int, slots: int, pulse: int) -> int:
    """Where it goes as well. For the first slot that is the same place again, which spares a branch."""
    _, place = divide(step + (slots - 1), slots)
    return place * pulse


@kernel
def read_at(step: int, slots: int, pulse: int, history: int) -> int:
    """Where the `history` frames before this step's pulse begin. They and the pulse follow in order."""
    return write_at(step, slots, pulse) - history
