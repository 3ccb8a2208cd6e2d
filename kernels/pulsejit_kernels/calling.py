"""The body of a Python builtin that checks arrays, copies them to the ports and steps.

After a model's weights have swept the caches, doing this in Python costs several microseconds.
The code names no symbol of Python's: `table` holds every address that it needs.
"""

from typing import Any

from pulsejit_kernels.intrinsics import ask, call, copy, integer, kernel, pointer, words

# Words of a NumPy array object, from `PyArrayObject_fields`. The rank and the flags are 32 bits wide.
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 1, 2, 3, 4, 7, 8
_PLAIN = 0x101  # C-contiguous and aligned
# Words of the table, and then of each port in it.
_RELEASE, _ACQUIRE, _BOOLEAN, _ARRAY_TYPE = range(4)
_BLOCK, _BLOCK_END, _WEIGHTS, _LAST_STEP, _COUNT, _PORTS = range(4, 10)
_PORT_DTYPE, _ADDRESS, _BYTES, _INDICES, _PORT_RANK, _EXTENTS = range(6)


@kernel(pointer, pointer, integer, integer, integer, integer)
def checked_step(result: Any, step: Any, status: int, table_object: int, arguments: int, count: int) -> None:
    """Step if there are no arguments or one plain array per port, and the state's word `status` is zero.

    Gives True if it stepped and that word is still zero.
    """
    table = words(words(table_object)[_DATA])
    fits = (count == 0 or count == table[_COUNT]) and words(table[_BLOCK])[0] < table[_LAST_STEP]
    fits = fits and words(table[_BLOCK])[status] == 0
    at = _PORTS
    for index in range(table[_COUNT] if fits else 0):
        data, rank, bound = table[at + _ADDRESS], table[at + _PORT_RANK], table[at + _INDICES]
        if count and fits:
            array = words(words(arguments)[index])
            fits = array[_TYPE] == table[_ARRAY_TYPE] and array[_DTYPE] == table[at + _PORT_DTYPE]
            fits = fits and array[_RANK] & 0xFFFFFFFF == rank and array[_FLAGS] & _PLAIN == _PLAIN
            fits = fits and not table[_BLOCK] <= array[_DATA] < table[_BLOCK_END]
            for axis in range(rank if fits else 0):
                fits = fits and words(array[_SHAPE])[axis] == table[at + _EXTENTS + axis]
            data = array[_DATA] if fits else 0
        for element in range(table[at + _BYTES] >> 3 if fits and bound else 0):
            fits = fits and -bound <= words(data)[element] < bound
        at += _EXTENTS + rank
    if fits:
        at = _PORTS
        for index in range(count):
            source = words(words(words(arguments)[index])[_DATA])
            copy(words(table[at + _ADDRESS]), 0, source, 0, table[at + _BYTES])
            at += _EXTENTS + table[at + _PORT_RANK]
        thread = ask(words(table[_RELEASE]), ())
        call(step, (words(table[_BLOCK]), words(table[_WEIGHTS])))
        call(words(table[_ACQUIRE]), (thread,))
        fits = words(table[_BLOCK])[status] == 0
    words(result)[0] = ask(words(table[_BOOLEAN]), (1 if fits else 0,))
