"""Lists with one result from each iteration of a loop over the signal.

`results[:50]` is the whole list in an example of 20 frames, but not in a longer signal. Python tells nobody when a
list is sliced, so such slices are looked for in the source of the functions that hold the list.
"""

import ast
import linecache
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from numbers import Integral
from types import CodeType, FrameType
from typing import TypeGuard

from torch import Tensor

from pulsejit.formats.torch.lengths import plain
from pulsejit.formats.torch.sites import Refusal, Site

_CUT_LATER = (
    "this cuts the results of a loop over the signal at a place that the example does not reach: "
    "join all of them with torch.stack or torch.cat, and slice the tensor"
)
_UNKNOWN = object()


def require_no_later_cuts(frame: FrameType, holds_results: Callable[[object], bool]) -> None:
    """Of the lists that the function in `frame` can name."""
    code = frame.f_code
    for node in _cuts_in(code, _source(frame)):
        if _cuts_later(node, frame, holds_results):
            raise Refusal(_CUT_LATER, Site(code, frame.f_lasti, node.lineno))
    for items in frame.f_locals.values():
        if isinstance(items, deque) and len(items) < (items.maxlen or 0) and holds_results(items):
            raise Refusal(_CUT_LATER, Site(code, frame.f_lasti, frame.f_lineno))


def require_no_unnamed_cut(frame: FrameType, count: int) -> None:
    """Of the `count` results that `frame` is joining now, in case it never names their list: `stack(run(x)[:50])`."""
    running = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    for node in _parsed(_source(frame)):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == running[1::2]:
            for cut in filter(_is_cut, node.args[:1]):
                if any(_is_beyond(bound, count) for bound in _bounds(cut, frame)):
                    raise Refusal(_CUT_LATER, Site(frame.f_code, frame.f_lasti, cut.lineno))


def _is_cut(node: ast.AST) -> TypeGuard[ast.Subscript]:
    return isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)


def _bounds(cut: ast.Subscript, frame: FrameType) -> list[object]:
    assert isinstance(cut.slice, ast.Slice)
    return [_value(bound, frame) for bound in (cut.slice.lower, cut.slice.upper) if bound]


def _is_beyond(bound: object, count: int) -> bool:
    return bound is _UNKNOWN or (isinstance(bound, Integral | Tensor) and abs(plain(bound)) >= count)


def _cuts_later(node: ast.Subscript, frame: FrameType, holds_results: Callable[[object], bool]) -> bool:
    lists = filter(holds_results, _lists_in(node.value, frame))
    return any(_is_beyond(bound, len(items)) for items in lists for bound in _bounds(node, frame))


def _lists_in(node: ast.expr, frame: FrameType) -> Iterator[list[object] | tuple[object, ...]]:
    """The list that an expression names, or those that it is made from, as in `[first] + results`."""
    if isinstance(node, ast.BinOp):
        yield from (*_lists_in(node.left, frame), *_lists_in(node.right, frame))
    elif _is_cut(node):
        yield from _lists_in(node.value, frame)
    elif isinstance(items := _value(node, frame), list | tuple):
        yield items


def _value(node: ast.expr, frame: FrameType) -> object:
    """Only of an expression that calls nothing, so that working it out changes nothing."""
    if any(isinstance(part, ast.Call | ast.NamedExpr | ast.ListComp) for part in ast.walk(node)):
        return _UNKNOWN
    try:
        return eval(compile(ast.Expression(node), "<slice>", "eval"), frame.f_globals, frame.f_locals)
    except Exception:  # a name that is not set yet, or anything that a property raises
        return _UNKNOWN


def _source(frame: FrameType) -> str:
    """Its whole file. There is none for a function that was typed at a prompt."""
    return "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))


@lru_cache(maxsize=256)
def _cuts_in(code: CodeType, source: str) -> list[ast.Subscript]:
    lines = {line for *_, line in code.co_lines()}
    return [node for node in _parsed(source) if _is_cut(node) and node.lineno in lines]


@lru_cache(maxsize=16)
def _parsed(source: str) -> list[ast.Subscript | ast.Call]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Subscript | ast.Call)]
