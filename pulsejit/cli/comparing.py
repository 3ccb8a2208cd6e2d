"""The law: streamed output equals whole-signal output, in length and within a share of its peak."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pulsejit.program import Program

_TOLERANCE, _LOWEST_PEAK = 3e-4, 0.1
_CUTS = 6


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    detail: str

    def __str__(self) -> str:
        return self.detail


def compare(actual: np.ndarray, expected: np.ndarray) -> Comparison:
    """Values that are not finite must be the same ones on both sides."""
    if actual.shape != expected.shape:
        return Comparison(False, f"shape {actual.shape}, not {expected.shape}")
    actual, expected = actual.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    allowed = _TOLERANCE * np.abs(expected[finite]).max(initial=_LOWEST_PEAK)
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors = np.where(same, 0, np.abs(actual - expected))
    wrong = np.argwhere(~(errors <= allowed))
    detail = f"largest error {errors.max(initial=0):.2g}, allowed {allowed:.2g}"
    if len(wrong):
        return Comparison(False, f"{detail}, first at index {tuple(wrong[0].tolist())}")
    return Comparison(
        True, detail + ("" if finite.all() else f"; {np.count_nonzero(~finite)} values not finite")
    )


def streamed(program: Program, signals: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Push whole signals in uneven pieces, flush, and join the outputs."""
    stream, parts = program.stream(), []
    for shares in pairwise([0, *np.sort(rng.random(_CUTS)), 1]):
        pieces = []
        for port, signal in zip(program.inputs, signals):
            length = 0 if port.axis is None else signal.shape[port.axis]
            pieces.append(port.cut(signal, *(int(share * length) for share in shares)))
        parts.append(stream.push(*pieces))
    parts.append(stream.flush())
    return [
        arrays[-1] if port.axis is None else np.concatenate(arrays, port.axis)
        for port, arrays in zip(program.outputs, zip(*parts))
    ]
