"""Numbers as the UTF-16 text that a host shows, and back. No locale has a say."""

from pulsejit_kernels.language import Array, helper
from pulsejit_kernels.plugins.structures import Int16

_ZERO, _POINT, _COMMA, _MINUS, _PLUS, _SPACE = map(ord, "0.,-+ ")
_ON, _OFF = (*map(ord, "On"), 0, 0), (*map(ord, "Off"), 0)
_LOWER_CASE = 0x20  # the bit that a small letter has


@helper
def write_number(text: Array[Int16], value: float, decimals: int) -> None:
    """The value must have at most 18 digits, with its decimals."""
    for _ in range(decimals):
        value *= 10
    rest = int(abs(value) + 0.5)
    digits, power = 1, 10
    while power <= rest or digits <= decimals:
        digits, power = digits + 1, power * 10
    place = int(value < 0 and rest > 0) + digits + int(decimals > 0)
    text[0], text[place] = Int16(_MINUS), Int16(0)  # a digit replaces the sign of a number that has none
    for digit in range(digits):
        if decimals and digit == decimals:
            place -= 1
            text[place] = Int16(_POINT)
        place -= 1
        text[place], rest = Int16(_ZERO + rest % 10), rest // 10


@helper
def read_number(text: Array[Int16]) -> tuple[bool, float]:
    """Whether the text begins with a number, and that number. Whatever follows, such as a unit, is ignored."""
    place = 0
    while text[place] == _SPACE:
        place += 1
    sign = -1.0 if text[place] == _MINUS else 1.0
    place += int(text[place] == _MINUS or text[place] == _PLUS)
    value, divisor, found, past_point = 0.0, 1.0, False, False
    while True:
        character = text[place]
        if _ZERO <= character <= _ZERO + 9:
            value, found = 10 * value + (character - _ZERO), True
            divisor *= 10 if past_point else 1
        elif character in (_POINT, _COMMA) and not past_point:
            past_point = True
        else:
            return found, sign * value / divisor
        place += 1


@helper
def write_switch(text: Array[Int16], on: bool) -> None:
    for place, character in enumerate(_ON if on else _OFF):
        text[place] = Int16(character)


@helper
def read_switch(text: Array[Int16]) -> tuple[bool, float]:
    """As `read_number`, which also takes "On" and "Off"."""
    if text[0] | _LOWER_CASE == _ON[0] | _LOWER_CASE:
        second = text[1] | _LOWER_CASE
        return second == _ON[1] or second == _OFF[1], 1.0 if second == _ON[1] else 0.0
    return read_number(text)
