"""From the text of `graph.nnef` to its fragments and assignments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import lark

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.nnef import expressions
from pulsejit.formats.nnef.expressions import Expression

_Part = TypeVar("_Part")
Parameter = tuple[str, Expression | None]  # with its default
Target = str | list["Target"]


@dataclass(frozen=True)
class Assignment:
    target: Target
    value: Expression
    line: int


@dataclass(frozen=True)
class Fragment:
    name: str
    parameters: dict[str, Expression | None]  # with their defaults
    results: list[str]
    body: list[Assignment] | None
    default_generic: str | None = None  # the type in `<? = type>`


@dataclass(frozen=True)
class Document:
    extensions: list[list[str]]  # the words of each
    fragments: dict[str, Fragment]
    graph: Fragment

    def declared(self, extension: str) -> list[str]:
        return [word for words in self.extensions if words[:1] == [extension] for word in words[1:]]


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)


def _distinct(pairs: Sequence[Parameter], what: str) -> dict[str, Expression | None]:
    found: dict[str, Expression | None] = {}
    for name, value in pairs:
        if name in found:
            raise ModelError(f"two {what} are called {name!r}")
        found[name] = value
    return found


@lark.v_args(inline=True)
class _Builder(lark.Transformer):
    """Called with the parts of each rule as the parser reduces it, so no tree is ever built."""

    choice, binary, unary = expressions.Choice, expressions.Binary, expressions.Unary
    item, span, variable = expressions.Item, expressions.Span, expressions.Variable
    comprehension, membership = expressions.Comprehension, expressions.Membership

    def _listed(self, *parts: _Part) -> list[_Part]:
        return list(parts)

    def _paired(self, name: str, value: Expression | None) -> Parameter:
        return name, value

    definitions = names = body = targets = parameters = _listed
    parameter = loop = named_argument = _paired

    def start(self, version: lark.Token, items: list[str | Fragment], graph: Fragment) -> Document:
        if version.partition(".")[0] != "1":
            raise ModelError(f"line {version.line}: NNEF version {version} is not supported; 1.0 is")
        extensions = [re.findall(r"[^\s,;]+", item)[1:] for item in items if isinstance(item, str)]
        fragments = [(item.name, item) for item in items if isinstance(item, Fragment)]
        # A fragment that is defined twice keeps its first meaning, as it does in tract.
        return Document(extensions, dict(reversed(fragments)), graph)

    def fragment(
        self, name: str, generic: str | None, parameters: list[Parameter], results: list[Parameter],
        body: list[Assignment] | None = None,
    ) -> Fragment:  # fmt: skip
        default_generic = generic and generic[:-1].partition("=")[2].strip()
        defaults = _distinct(parameters, f"parameters of {name!r}")
        return Fragment(name, defaults, [result for result, _ in results], body, default_generic)

    def graph(self, name: str, inputs: list[str], outputs: list[str], body: list[Assignment]) -> Fragment:
        return Fragment(name, _distinct([(port, None) for port in inputs], "inputs"), outputs, body)

    def assignment(self, target: Target, equals: lark.Token, *values: Expression) -> Assignment:
        return Assignment(target, _grouped(values), equals.line or 0)

    def name(self, token: lark.Token) -> str:
        return _unquoted(token[1:]) if token.type == "QUOTED_NAME" else str(token)

    def number(self, text: str) -> Expression:
        whole = text.isdigit() and len(text) < 20 and int(text) <= 1 << 63
        return expressions.Literal(int(text) if whole else float(text))

    def string(self, text: str) -> Expression:
        return expressions.Literal(_unquoted(text))

    def parentheses(self, *items: Expression) -> Expression:
        return _grouped(items)

    def array(self, *items: Expression) -> Expression:
        return expressions.Array(items)

    def loops(self, *loops: tuple[str, Expression]) -> dict[str, Expression]:
        return dict(loops)

    def argument(self, value: Expression) -> tuple[None, Expression]:
        return None, value

    def call(self, name: str, generic: str | None, *arguments: tuple[str | None, Expression]) -> Expression:
        return expressions.Invocation(name, generic and generic[1:-1].strip(), arguments)


def _grouped(items: tuple[Expression, ...]) -> Expression:
    return items[0] if len(items) == 1 else expressions.Group(items)


@cache
def _parser() -> lark.Lark:
    return lark.Lark.open("grammar.lark", rel_to=__file__, parser="lalr", transformer=_Builder())


def parse(content: bytes) -> Document:
    # Bytes that are not UTF-8 can only be in comments and strings; anywhere else they fail to parse.
    text = content.decode("utf-8-sig", "replace")
    limits.require("the number of statements", text.count(";"), limits.NODES)
    try:
        return _parser().parse(text)  # type: ignore[return-value]
    except lark.UnexpectedInput as error:
        token = getattr(error, "token", None)
        ended = token is not None and token.type == "$END"
        found = "end of the text" if ended else repr(text[error.pos_in_stream :][:24])
        raise ModelError(f"line {error.line}, column {error.column}: unexpected {found}") from error
