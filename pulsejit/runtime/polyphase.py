"""The taps of `pulsejit_kernels.lowpass` as a NumPy array, for graphs that change a sample rate."""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from pulsejit_kernels import lowpass

from pulsejit.errors import UsageError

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
    reach = lowpass.reach(inputs, outputs)
    # From each output to each of its taps, in samples of the lower rate.
    distance = (np.arange(1 - reach, reach + 1) * outputs - np.arange(outputs)[:, None]) / max(
        inputs, outputs
    )
    taps = np.asarray(lowpass.response(distance))  # type: ignore[arg-type]
    return Polyphase(inputs, outputs, reach - 1, taps / taps.sum(1, keepdims=True))
