"""The values that knobs and states start with."""

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.errors import UsageError
from pulsejit.graph.op import Fact


def converted(name: str, value: ArrayLike, fact: Fact) -> np.ndarray:
    """`value` in the input's dtype. It keeps its own shape, since the input's may not be known yet."""
    refusal = f"initial= cannot give {name!r}, which is {fact},"
    try:
        given = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{refusal} a value that is not an array: {error}") from error
    if given.dtype.kind not in "biuf":
        raise UsageError(f"{refusal} the value {value!r:.60}: it takes a number or an array of numbers")
    with np.errstate(all="ignore"):
        array = given.astype(fact.dtype)
    # Floats may round, but must not overflow. Infinities are fine: a running maximum starts at one.
    fits = (np.isfinite(array) | np.isinf(given)) if fact.dtype.kind == "f" else array == given
    if not np.all(fits):
        raise UsageError(f"{refusal} the value {given[~fits].flat[0]}")
    extents = zip(reversed(array.shape), reversed(fact.shape))
    clash = any(isinstance(wanted, int) and extent not in (1, wanted) for extent, wanted in extents)
    if clash or array.ndim > fact.rank:
        raise UsageError(f"{refusal} an array of shape {array.shape}; give that shape, or one number")
    return array
