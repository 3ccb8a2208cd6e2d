"""Python's operators, as the pointwise functions that they stand for."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

_Operand = TypeVar("_Operand", bound="Operators")


def _operator(function: str, reflected: bool = False) -> Callable[[_Operand, object], _Operand]:
    def method(self: _Operand, other: object) -> _Operand:
        return self.pointwise(function, *((other, self) if reflected else (self, other)))

    return method


def _unary_operator(function: str) -> Callable[[_Operand], _Operand]:
    return lambda self: self.pointwise(function, self)


class Operators:
    """Gives a class the arithmetic, bitwise and ordering operators. `==` is left alone."""

    __slots__ = ()

    def pointwise(self, function: str, *operands: Any) -> Self:
        """Apply an entry of `pointwise.FUNCTIONS` to `operands`, among which is `self`."""
        raise NotImplementedError

    __array_ufunc__ = None  # `array * self` must reach __rmul__
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __neg__, __invert__ = _unary_operator("neg"), _unary_operator("not")
