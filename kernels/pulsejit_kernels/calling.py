"""The body of a Python builtin that checks arrays, copies them to the ports and steps.

After a model's weights have swept the caches, doing this in Python costs several microseconds.
The code names no symbol of Python's: a table holds every address that it needs.
"""

from collections.abc import Callable

from pulsejit_kernels.language import (
    Array,
    Pointer,
    call_nullary,
    call_unary,
    copy,
    kernel,
    pointer_to,
    words,
)

# Words of a NumPy array object, from `PyArrayObject_fields`. The rank and the flags are 32 bits wide.
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 1, 2, 3, 4, 7, 8
_PLAIN = 0x101  # C-contiguous and aligned
# Words of the table, and then of each port in it.
_RELEASE_GIL, _ACQUIRE_GIL, _MAKE_BOOL, _ARRAY_TYPE = range(4)
_STATE, _STATE_END, _WEIGHTS, _LAST_STEP, _COUNT, _PORTS = range(4, 10)
_PORT_DTYPE, _ADDRESS, _BYTES, _INDICES, _PORT_RANK, _EXTENTS = range(6)


@kernel
def suits_port(array: Array[int], table: Array[int], port: int) -> bool:
    """Whether a Python object is an array that can be copied as it is to the port described from word `port`."""
    if array[_TYPE] != table[_ARRAY_TYPE] or array[_DTYPE] != table[port + _PORT_DTYPE]:
        return False
    rank = table[port + _PORT_RANK]
    if array[_RANK] & 0xFFFFFFFF != rank or array[_FLAGS] & _PLAIN != _PLAIN:
        return False
    suits = not table[_STATE] <= array[_DATA] < table[_STATE_END]  # writing another port could change it
    for axis in range(rank):
        suits = suits and words(array[_SHAPE])[axis] == table[port + _EXTENTS + axis]
    return suits


@kernel
def suits_ports(table: Array[int], arguments: Array[int], count: int) -> bool:
    """Whether there is a suitable array for each port, or no array at all, and every index fits its table."""
    if count != 0 and count != table[_COUNT]:
        return False
    port = _PORTS
    for number in range(table[_COUNT]):
        if count and not suits_port(words(arguments[number]), table, port):
            return False
        data = words(arguments[number])[_DATA] if count else table[port + _ADDRESS]
        size = table[port + _INDICES]  # zero if the port holds no indices
        for element in range(table[port + _BYTES] >> 3 if size else 0):
            if not -size <= words(data)[element] < size:
                return False
        port += _EXTENTS + table[port + _PORT_RANK]
    return True


@kernel
def checked_step(
    step: Callable[[Pointer, Pointer], None],
    status: int,
    table_object: int,
    arguments: Array[int],
    count: int,
) -> int:
    """Step if the arguments suit the ports, and the state's word number `status` is zero.

    Returns Python's True if it stepped and that word is still zero, and otherwise its False.
    """
    table = words(words(table_object)[_DATA])
    header = words(table[_STATE])
    if header[0] >= table[_LAST_STEP] or header[status] != 0 or not suits_ports(table, arguments, count):
        return call_unary(table[_MAKE_BOOL], 0)
    port = _PORTS
    for number in range(count):
        data = words(arguments[number])[_DATA]
        copy(pointer_to(table[port + _ADDRESS]), pointer_to(data), table[port + _BYTES])
        port += _EXTENTS + table[port + _PORT_RANK]
    thread = call_nullary(table[_RELEASE_GIL])
    step(pointer_to(table[_STATE]), pointer_to(table[_WEIGHTS]))
    call_unary(table[_ACQUIRE_GIL], thread)
    return call_unary(table[_MAKE_BOOL], int(header[status] == 0))
