"""The body of a Python builtin that checks arrays, copies them to the ports and steps.

After a model's weights have swept the caches, doing this in Python costs several microseconds.
The code names no symbol of Python's: `table` holds every address that it needs.
"""

from typing import Any

from pulsejit_kernels.intrinsics import ask, call, copy, integer, kernel, pointer, words

# Words of a NumPy array object, from `PyArrayObject_fields`. The rank and the flags are 32 bits wide.
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 1, 2, 3, 4, 7, 8
_C_CONTIGUOUS = 1
# Words of the table. Each port then has its dtype, address, bytes and rank, and its extents.
_RELEASE, _ACQUIRE, _BOOLEAN, _ARRAY_TYPE, _BLOCK, _BLOCK_END, _WEIGHTS, _COUNT, _PORTS = range(9)


@kernel(pointer, pointer, integer, integer, integer)
def checked_step(result: Any, step: Any, table_object: int, arguments: int, count: int) -> None:
    """Step, and give True, if there are no arguments or exactly one plain array per port. Else do nothing."""
    table = words(words(table_object)[_DATA])
    fits, at = count == 0 or count == table[_COUNT], _PORTS
    for index in range(count if fits else 0):
        array, rank = words(words(arguments)[index]), table[at + 3]
        fits = fits and array[_TYPE] == table[_ARRAY_TYPE] and array[_DTYPE] == table[at]
        fits = fits and array[_RANK] & 0xFFFFFFFF == rank and array[_FLAGS] & _C_CONTIGUOUS != 0
        fits = fits and not table[_BLOCK] <= array[_DATA] < table[_BLOCK_END]
        for axis in range(rank if fits else 0):
            fits = fits and words(array[_SHAPE])[axis] == table[at + 4 + axis]
        at += 4 + rank
    if fits:
        at = _PORTS
        for index in range(count):
            source = words(words(words(arguments)[index])[_DATA])
            copy(words(table[at + 1]), 0, source, 0, table[at + 2])
            at += 4 + table[at + 3]
        thread = ask(words(table[_RELEASE]), ())
        call(step, (words(table[_BLOCK]), words(table[_WEIGHTS])))
        call(words(table[_ACQUIRE]), (thread,))
    words(result)[0] = ask(words(table[_BOOLEAN]), (1 if fits else 0,))
