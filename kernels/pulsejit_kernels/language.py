"""What kernels are written in: the types of their arguments, and a few operations that Numba lacks.

Numba takes each kernel's signature from its annotations. `intrinsics` gives the operations their native meaning.
"""

import os
from collections.abc import Callable
from typing import NewType, ParamSpec, Protocol, TypeVar

WIDTH = int(os.environ.get("PULSEJIT_KERNEL_WIDTH", "8"))  # set for the process that compiles the kernels
SLOTS = 32  # vectors in a stack array

Pointer = NewType("Pointer", int)  # untyped memory
Int32 = NewType("Int32", int)  # a plain `int` has 64 bits
Float32 = NewType("Float32", float)  # a plain `float` has 64 bits
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")


class Vector:
    """`WIDTH` float32 elements, in one register."""


class Array(Protocol[_Item]):
    """A pointer to items. It has no length, and no index is checked."""

    def __getitem__(self, index: int, /) -> _Item: ...

    def __setitem__(self, index: int, item: _Item, /) -> None: ...


KERNELS: dict[str, Callable[..., object]] = {}
HELPERS: list[Callable[..., object]] = []


def symbol(function: Callable[..., object]) -> str:
    """A kernel's name in LLVM IR, such as "kernel.ring.write_at"."""
    return f"kernel.{function.__module__.rpartition('.')[2]}.{function.__name__}"


def kernel(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Have Numba compile a function in nopython mode. It cannot allocate, raise or call Python."""
    KERNELS[symbol(function)] = function
    return function


def helper(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """As `kernel`, for a function that only kernels call. That spares compiling it on its own."""
    HELPERS.append(function)
    return function


def divide(a: int, b: int) -> tuple[int, int]:
    """`divmod`. Native code takes neither to be negative, which spares it the branches that signs need."""
    return divmod(a, b)


# The rest exist only in native code.


def moved(pointer: Pointer, offset: int) -> Pointer:
    """The address `offset` bytes further on."""
    raise NotImplementedError


def copy(target: Pointer, source: Pointer, size: int) -> None:
    """Copy `size` bytes. The ranges may overlap."""
    raise NotImplementedError


def pointer_to(address: int) -> Pointer:
    raise NotImplementedError


def words(address: int) -> Array[int]:
    """The memory at an address, as int64s."""
    raise NotImplementedError


def halves(pointer: Pointer) -> Array[Int32]:
    """The memory behind a pointer, as int32s."""
    raise NotImplementedError


def floats(address: int) -> Array[Float32]:
    """The memory at an address, as float32s."""
    raise NotImplementedError


def rounded(value: float) -> Float32:
    """The nearest float32."""
    raise NotImplementedError


def call_nullary(address: int) -> int:
    """Call the C function at an address."""
    raise NotImplementedError


def call_unary(address: int, argument: int) -> int:
    raise NotImplementedError


def zero() -> Vector:
    raise NotImplementedError


def load(address: int) -> Vector:
    """The float32s at an address, which need not be aligned to a vector."""
    raise NotImplementedError


def total(vector: Vector) -> Float32:
    """The sum of the elements, in any order."""
    raise NotImplementedError


def add(a: Vector, b: Vector) -> Vector:
    raise NotImplementedError


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c, in one instruction where the processor has it."""
    raise NotImplementedError


def stack_vectors() -> Array[Vector]:
    """`SLOTS` vectors on the stack, which LLVM turns into registers once every index is a constant."""
    raise NotImplementedError
