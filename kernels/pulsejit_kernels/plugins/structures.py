"""Pointers to C structures, with named fields, and the other operations that talking to a host needs.

    class Point(Structure):     # struct Point { int32_t offset; double value; };
        offset: Int32
        value: float

In a kernel, a `Point` is a pointer to one. `Point(address)` makes it, `point.value` reads or writes a field, and
`point[2]` points two structures further on. A field may be a function pointer, which can be called. Pointers have
64 bits, so an `int` can stand for one that is only passed on.
"""

import typing
from typing import NewType, Self

from pulsejit_kernels.language import Array, Float32, Int32

Int16 = NewType("Int16", int)
STACK_BYTES = 64
_NARROW_BYTES: dict[object, int] = {bool: 1, Int16: 2, Int32: 4, Float32: 4}  # all else has 8


class Structure:
    def __init__(self, address: int) -> None:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Self:
        raise NotImplementedError


def fields_of(structure: type[Structure]) -> dict[str, tuple[object, int]]:
    """The type and the offset of each field. As in C, an offset is a multiple of the field's size."""
    fields, end = {}, 0
    for name, annotation in typing.get_type_hints(structure).items():
        size = _NARROW_BYTES.get(annotation, 8)
        offset = end + -end % size
        fields[name], end = (annotation, offset), offset + size
    return fields


def size_of(structure: type[Structure]) -> int:
    """In bytes, with the padding that aligns the next one in an array."""
    places = [(offset, _NARROW_BYTES.get(kind, 8)) for kind, offset in fields_of(structure).values()]
    end = sum(places[-1])
    return end + -end % max(size for _, size in places)


# The rest exist only in native code.


def address_of(pointer: object) -> int:
    """Of a structure or an array. Zero is the null pointer."""
    raise NotImplementedError


def stack_memory() -> int:
    """The address of `STACK_BYTES` that last until the kernel returns, for a host to write to."""
    raise NotImplementedError


def add_atomically(address: int, amount: int) -> int:
    """Add to the int64 at an address, whatever other threads do to it, and give the sum."""
    raise NotImplementedError


def doubles(address: int) -> Array[float]:
    raise NotImplementedError
