"""The filter that changes a sample rate. It needs only NumPy, so that graphs and running streams can share it.

It is a sinc under a Kaiser window: flat within 1e-4 up to 80% of the lower Nyquist frequency, and 90 dB down from
that frequency on. It reaches 31 samples of the lower rate to each side, which is under 2 ms at 16 kHz.
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from pulsejit.errors import UsageError

_CUTOFF = 0.9  # as a share of the lower Nyquist frequency: the middle of the transition
_REACH = 31  # in samples of the lower rate
_KAISER_BETA = 9.6  # Kaiser's formula gives this for 96 dB
_MOST_PHASES = 2048  # 11,025 Hz to 48,000 has 640 outputs for 147 inputs


@dataclass(frozen=True)
class Polyphase:
    """Every `inputs` samples give `outputs` samples, and output 0 is at the time of input 0.

    With `first, phase = divmod(j * inputs, outputs)`, output j is the sum over t of
    `taps[phase, t] * x[first - history + t]`.
    """

    inputs: int
    outputs: int
    history: int
    taps: np.ndarray


def design(rate: int, new_rate: int) -> Polyphase:
    if not all(
        isinstance(value, numbers.Real) and float(value) > 0 and value % 1 == 0 for value in (rate, new_rate)
    ):
        raise UsageError(f"cannot resample from {rate!r} to {new_rate!r}: a rate is a whole number of Hz")
    common = math.gcd(int(rate), int(new_rate))
    inputs, outputs = int(rate) // common, int(new_rate) // common
    if max(inputs, outputs) > _MOST_PHASES:
        raise UsageError(
            f"cannot resample from {rate} to {new_rate} Hz: their ratio is {inputs}:{outputs}, and neither "
            f"number may be past {_MOST_PHASES}"
        )
    narrowing = min(1, outputs / inputs)  # the lower rate, as a share of the input's
    reach = math.ceil(_REACH / narrowing)
    # From each output to each of its taps, in samples of the lower rate.
    distance = (np.arange(1 - reach, reach + 1) - np.arange(outputs)[:, None] / outputs) * narrowing
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(0, 1 - (distance / _REACH) ** 2)))
    taps = np.sinc(_CUTOFF * distance) * window * (abs(distance) < _REACH)
    return Polyphase(inputs, outputs, reach - 1, taps / taps.sum(1, keepdims=True))
