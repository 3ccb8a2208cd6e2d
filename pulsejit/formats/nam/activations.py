"""The activations, on [1, channels, T]."""

from collections.abc import Callable

from pulsejit.formats import functions
from pulsejit.formats.fields import Fields
from pulsejit.graph import Wire


def _leaky(x: Wire, options: Fields) -> Wire:
    if options.value["type"] == "PReLU" and options.has("negative_slopes"):
        slopes = options.get("negative_slopes")
        count = 1 if len(slopes.items()) == 1 else x.shape[1]
        return functions.leaky_relu(x, x.graph.along(slopes.each(count, Fields.number), 1, 3))
    return functions.leaky_relu(x, options.get("negative_slope", 0.01).number())


def _limits(options: Fields) -> tuple[float, float]:
    return options.get("min_val", -1.0).number(), options.get("max_val", 1.0).number()


def _leaky_hardtanh(x: Wire, options: Fields) -> Wire:
    low, high = _limits(options)
    low_slope, high_slope = (options.get(key, 0.01).number() for key in ("min_slope", "max_slope"))
    above = x.graph.where(x > high, (x - high) * high_slope + high, x)
    return x.graph.where(x < low, (x - low) * low_slope + low, above)


def _fast_tanh(x: Wire, options: Fields) -> Wire:
    # The format defines this activation by its rational function, which is not tanh to 3e-4.
    size, square = x.graph.map("abs", x), x * x
    above = 2.4555075 * (1 + size) + square * (0.89322985 + 0.82122667 * size)
    below = 2.4450663 + (2.4450663 + square) * size * (1 + 0.81464273 * size)
    return x * above / below


_ACTIVATIONS: dict[str, Callable[[Wire, Fields], Wire]] = {
    "Fasttanh": _fast_tanh,
    "Hardswish": lambda x, _: functions.hard_swish(x),
    "Hardtanh": lambda x, options: x.graph.clip(x, *_limits(options)),
    "LeakyHardtanh": _leaky_hardtanh,
    "LeakyHardTanh": _leaky_hardtanh,
    "LeakyReLU": _leaky,
    "PReLU": _leaky,
    "ReLU": lambda x, _: functions.relu(x),
    "Sigmoid": lambda x, _: x.graph.map("sigmoid", x),
    "SiLU": lambda x, _: functions.swish(x),
    "Softsigmoid": lambda x, _: 0.5 + 0.5 * functions.softsign(x),
    "Softsign": lambda x, _: functions.softsign(x),
    "Tanh": lambda x, _: x.graph.map("tanh", x),
}


def activate(x: Wire, activation: Fields) -> Wire:
    """`activation` is a name, or an object with a "type" and its options."""
    options = activation
    if not isinstance(activation.value, dict):
        options = Fields({"type": activation.choice(_ACTIVATIONS)}, activation.place)
    result = _ACTIVATIONS[options.get("type").choice(_ACTIVATIONS)](x, options)
    options.finish()
    return result
