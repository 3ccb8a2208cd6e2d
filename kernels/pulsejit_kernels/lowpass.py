"""The filter that every change of sample rate uses, in graphs and in adapters alike.

It is a sinc under a Kaiser window: flat within 1e-4 up to 80% of the lower Nyquist frequency, and 90 dB down from
that frequency on. It reaches 31 samples of the lower rate to each side, which is under 2 ms at 16 kHz.

Only arithmetic is used, and no branch depends on a distance. So native code needs no maths library, and Python may
pass a whole NumPy array of distances.
"""

import math

from pulsejit_kernels.language import divide, helper

_REACH = 31  # in samples of the lower rate
_CUTOFF = 0.9  # as a share of the lower Nyquist frequency: the middle of the transition
_KAISER_BETA = 9.6  # Kaiser's formula gives this for 96 dB
_BESSEL_TERMS = 20  # the next is under 1e-13 of the sum
_HALVINGS = 10  # bring the sinc's largest angle under 0.1


@helper
def reach(inputs: int, outputs: int) -> int:
    """How many input samples the filter covers to each side, where `inputs` samples give `outputs`."""
    return divide(_REACH * max(inputs, outputs) + outputs - 1, outputs)[0]


@helper
def response(distance: float) -> float:
    """The weight of a sample at a distance, in samples of the lower rate. The caller makes the weights sum to 1."""
    # Taylor's series are exact at a small angle. Doubling it multiplies sin(a) / a by cos(a).
    small = (math.pi * _CUTOFF / (1 << _HALVINGS)) * distance
    square = small * small
    sinc = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    versine = square / 2 * (1 - square / 12 * (1 - square / 30 * (1 - square / 56 * (1 - square / 90))))
    for _ in range(_HALVINGS):
        sinc = sinc * (1 - versine)
        versine = 2 * versine * (2 - versine)  # 1 - cos(a), which keeps its precision where a is small
    # The window is the Bessel function I0(beta * sqrt(inside)), whose series has only even powers.
    inside = 1 - distance * distance / (_REACH * _REACH)
    window = 1.0
    for term in range(_BESSEL_TERMS):
        order = _BESSEL_TERMS - term
        window = 1 + window * inside * (_KAISER_BETA * _KAISER_BETA / (4 * order * order))
    return sinc * window * (inside > 0)
