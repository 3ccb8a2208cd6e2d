"""Shape arithmetic: small tensors whose items are formulas of the symbols.

Exporters test signs all the time, to round a division down or to wrap an index. Kept exact, those tests would
bury every length. So an item is worked out twice: exactly, and with the signs that it has for long signals.
The graph is built from the second, and `Target` requires the two to agree wherever one is put to use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pulsejit import limits
from pulsejit.graph import dims, exact
from pulsejit.graph.dims import Dim
from pulsejit.graph.exact import Ratio
from pulsejit.graph.op import BOOL
from pulsejit.graph.pointwise import FUNCTIONS

MOST_ITEMS = 2 * limits.RANK  # a pair of pads for each axis


@dataclass(frozen=True, eq=False)
class Symbolic:
    """The arrays hold objects, each a `Ratio`."""

    items: np.ndarray  # for long signals
    dtype: np.dtype
    at_any_length: np.ndarray | None = None  # None if that is the same

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape

    @property
    def exact_items(self) -> np.ndarray:
        return self.items if self.at_any_length is None else self.at_any_length


def objects(items: Sequence[Ratio], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def long_minimum(a: Dim, b: Dim) -> Dim:
    """The lesser dim for long signals; a formula only where the order keeps alternating."""
    return dims.dim(-long_maximum(-a, -b))


def long_maximum(a: Dim, b: Dim) -> Dim:
    low, high = dims.bounds(a - b, long=True)
    return dims.dim(a) if low >= 0 else dims.dim(b) if high <= 0 else dims.maximum(a, b)


def unclamped(extent: Dim, is_an_axis: Callable[[Dim], bool]) -> Dim:
    """An extent without the clamp that only keeps short signals from going negative.

    That is max(0, n), and also max(1, n) if some tensor has an axis of n, as exporters write for its size.
    """
    if isinstance(extent, dims.Most):
        least, other = sorted(map(dims.dim, extent.args), key=lambda part: not isinstance(part, int))
        if least in (0, 1) and dims.grows(other) and dims.bounds(other, long=True)[0] > 0:
            inner = unclamped(other, is_an_axis)
            return inner if least == 0 or is_an_axis(inner) else extent
    return extent


def number_if_long(value: Dim) -> Dim:
    """The one value that a dim has for long signals, or else the dim itself."""
    low, high = dims.bounds(value, long=True)
    return low if low == high else value


_KNOWN = exact.FUNCTIONS | exact.LOGIC
# By their ONNX names. A result is then cast to the output's type, which makes Div on integers truncate.
OPS: dict[str, Callable[..., Ratio | None]] = {
    **{onnx: function for name, function in _KNOWN.items() if (onnx := FUNCTIONS[name].onnx)},
    "Cast": lambda a: a,
    "CastLike": lambda a: a,
    "Greater": lambda a, b: exact.less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - exact.less(a, b),
    "Reciprocal": lambda a: exact.ratio(1, a),
    "Relu": lambda a: exact.maximum(a, 0),
    "Sum": lambda *items: sum(items),
    "Prod": lambda *items: reduce(lambda a, b: exact.tidy(a * b), items),
}
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
LOGIC = frozenset({"And", "Not", "Or", "Xor"})


def result(op: str, value: Ratio, operands: Sequence[Ratio], dtype: np.dtype, long: bool) -> Ratio:
    """What `op` gives, as `dtype`. With `long`, signs are those of long signals.

    So are comparisons with 1 or less, which ask about signs and broadcasting.
    """
    value = exact.tidy(value)
    if op in LOGIC:
        return value
    if op in COMPARISONS:
        about_sign = any(isinstance(side, int) and side <= 1 for side in operands)
    else:
        about_sign, value = dtype == BOOL or op == "Sign", exact.tidy(exact.cast(value, dtype, long))
    return number_if_long(value) if long and about_sign else value
