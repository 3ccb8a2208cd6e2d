"""The options `snr=` and `sample=`, checked as far as that needs no model."""

import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.compiler import digests
from pulsejit.errors import UsageError

Feeds = Mapping[str, ArrayLike] | np.ndarray  # an array by itself is for a model's only input
Sample = str | os.PathLike[str] | Feeds | Sequence[Feeds]

_MOST_SNR = 200
_SAMPLES = (
    "the path of an audio file, a dict of whole signals by input name, or a list of dicts, one for each call"
)


class Budget(NamedTuple):
    snr: float
    sample: Path | Sequence[Feeds]

    def digest(self) -> object:
        """What the cache knows it by."""
        is_file = isinstance(self.sample, Path)
        return self.snr, digests.content(self.sample) if is_file else digests.plain(self.sample)


def checked_budget(snr: object, sample: object) -> Budget | None:
    if snr is None and sample is None:
        return None
    if snr is None:
        raise UsageError("sample= serves only to measure the error that snr= allows; add snr=60, say")
    if isinstance(snr, bool) or not isinstance(snr, numbers.Real) or not 0 < float(snr) <= _MOST_SNR:
        raise UsageError(f"snr={snr!r} is not a number of decibels above 0 and up to {_MOST_SNR}")
    if sample is None:
        raise UsageError(f"snr= needs sample=, a typical input on which to measure the error: {_SAMPLES}")
    if isinstance(sample, str | os.PathLike):
        if not os.path.isfile(sample):
            raise UsageError(f"sample= names {os.fspath(sample)!r}, which is not a file")
        return Budget(float(snr), Path(sample))
    given = sample if isinstance(sample, list | tuple) else [sample]
    calls = [feeds for feeds in given if isinstance(feeds, Mapping | np.ndarray)]
    if not calls or len(calls) < len(given):
        raise UsageError(f"sample= takes {_SAMPLES}")
    return Budget(float(snr), calls)
