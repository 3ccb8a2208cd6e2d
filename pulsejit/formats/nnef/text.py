"""Python values as NNEF text."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sympy

from pulsejit.artifact import formula
from pulsejit.errors import ModelError
from pulsejit.formats.nnef.spelling import Operand
from pulsejit.formats.nnef.stored import LAYOUTS, stored_fields
from pulsejit.graph import dims

# tract takes any word that merely starts like a literal for that literal.
_RESERVED = re.compile(
    r"[0-9]|inf|true|false|(|nan|if|else|for|in|yield|graph|fragment|version|extension|min|max)$"
)
_FORMS = {"+": "({} + {})", "*": "({} * {})", "//": "({} / {})", "min": "min({}, {})", "max": "max({}, {})"}


class Names:
    """The identifiers in use in one scope."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def new(self, name: str) -> str:
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)
        name = stem = f"_{stem}" if _RESERVED.match(stem) else stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def literal(value: object, symbols: Mapping[str, str], operands: Sequence[str] = ()) -> str:
    """`symbols` gives the text of each symbol. None is (), and a record a list of its named fields."""
    match value:
        case np.generic() | np.ndarray():
            return literal(value.tolist(), symbols)
        case Operand():
            return operands[value.index]
        case None:
            return "()"
        case bool():
            return str(value).lower()
        case int() | float():
            return "(0.0 / 0.0)" if math.isnan(value) else repr(value)
        case str():
            return '"' + re.sub(r"""(["'\\])""", r"\\\1", value) + '"'
        case sympy.Expr():
            return _formula(dims.to_formula(value), symbols)
        case list() | tuple():
            items = ", ".join(literal(item, symbols, operands) for item in value)
            return f"({items})" if isinstance(value, tuple) and len(value) > 1 else f"[{items}]"
    if type(value) in LAYOUTS:
        return literal(list(stored_fields(value).items()), symbols)
    raise ModelError(f"a value of type {type(value).__name__} cannot be saved")


def _formula(value: formula.Formula, symbols: Mapping[str, str]) -> str:
    if isinstance(value, tuple):
        return _FORMS[value[0]].format(*(_formula(part, symbols) for part in value[1:]))
    return symbols[value] if isinstance(value, str) else str(value)
