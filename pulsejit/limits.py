"""Sizes past which input is refused. Each is far above what real models need."""

from pulsejit.errors import ModelError

FILE_BYTES = 4 << 30
TEXT_BYTES = 64 << 20
PROTOBUF_BYTES = (1 << 31) - 1
LIBRARY_BYTES = (1 << 31) - (1 << 26)  # of weights, with room for the code
NODES = 200_000
NESTING = 16
RANK = 24
PULSE = 1 << 20
LANES = 4096
SETTLE = 1 << 22
STATE_BYTES = 1 << 30
TENSOR_BYTES = 1 << 30
STEP_CYCLES = 1 << 36


def require(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, past the limit of {limit:,}")
