"""The expressions of NNEF's text, as the parser gives them to the interpreter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(slots=True)
class Literal:
    value: int | float | str


@dataclass(slots=True)
class Variable:
    name: str


@dataclass(slots=True)
class Array:
    """`[a, b]`"""

    items: tuple[Expression, ...]


@dataclass(slots=True)
class Group:
    """`(a, b)`"""

    items: tuple[Expression, ...]


@dataclass(slots=True)
class Choice:
    """`chosen if condition else otherwise`"""

    chosen: Expression
    condition: Expression
    otherwise: Expression


@dataclass(slots=True)
class Item:
    """`sequence[index]`"""

    sequence: Expression
    index: Expression


@dataclass(slots=True)
class Span:
    """`sequence[start:stop]`"""

    sequence: Expression
    start: Expression | None
    stop: Expression | None


@dataclass(slots=True)
class Comprehension:
    """`[for name in sequence, ... if test yield item]`. The sequences are walked side by side."""

    sequences: dict[str, Expression]
    test: Expression | None
    item: Expression


@dataclass(slots=True)
class Membership:
    """`item in sequence`"""

    item: Expression
    sequence: Expression


@dataclass(slots=True)
class Unary:
    sign: str
    operand: Expression


@dataclass(slots=True)
class Binary:
    left: Expression
    sign: str
    right: Expression


@dataclass(slots=True)
class Invocation:
    """`name<generic>(value, key = value)`"""

    name: str
    generic: str | None
    arguments: tuple[tuple[str | None, Expression], ...]


Expression: TypeAlias = (
    Literal
    | Variable
    | Array
    | Group
    | Choice
    | Item
    | Span
    | Comprehension
    | Membership
    | Unary
    | Binary
    | Invocation
)
