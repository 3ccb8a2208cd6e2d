"""What the architectures share: causal convolutions and activations on [1, channels, T]."""

from collections.abc import Callable
from dataclasses import dataclass

from pulsejit.formats.nam.fields import Fields, Weights
from pulsejit.graph import Graph, Wire


@dataclass
class Memory:
    """What the whole capture tells about time, gathered while it is wired."""

    frames: int = 0  # no path of convolutions looks further back
    recurrent: bool = False
    rate: float | None = None


@dataclass
class Model:
    """One model of a capture, being wired."""

    graph: Graph
    config: Fields
    weights: Weights
    memory: Memory

    def signal(self, given: Wire | None, channels: Fields) -> Wire:
        """The model's input. The first model to ask declares the graph's."""
        if given is None:
            return self.graph.input("audio", (1, channels.size(), "T"))
        channels.require(given.shape[1], "the channels that reach this model")
        return given

    def causal(
        self, takes: int, gives: int, taps: int = 1, dilation: int = 1,
        groups: Fields | None = None, bias: bool = True,
    ) -> Callable[[Wire], Wire]:  # fmt: skip
        """A causal convolution. It takes its weights now, ordered [out, in, tap], and then its bias."""
        count = groups.size() if groups else 1
        if groups and (takes % count or gives % count):
            groups.refuse(f"{count} groups do not divide {takes} and {gives} channels")
        kernel = self.weights.take(gives, takes // count, taps)
        offsets = self.weights.take(gives) if bias else None
        reach = (taps - 1) * dilation
        self.memory.frames += reach
        return lambda x: self.graph.conv(
            x, kernel, offsets, dilations=dilation, pads=[(reach, 0)], groups=count
        )


def _leaky(x: Wire, options: Fields) -> Wire:
    if options.value["type"] == "PReLU" and options.has("negative_slopes"):
        slopes = options.get("negative_slopes")
        count = 1 if len(slopes.items()) == 1 else x.shape[1]
        return x.graph.where(x < 0, x * x.graph.along(slopes.each(count, Fields.number), 1, 3), x)
    return x.graph.where(x < 0, x * options.get("negative_slope", 0.01).number(), x)


def _leaky_hardtanh(x: Wire, options: Fields) -> Wire:
    defaults = {"min_val": -1.0, "max_val": 1.0, "min_slope": 0.01, "max_slope": 0.01}
    low, high, low_slope, high_slope = (options.get(*item).number() for item in defaults.items())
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
    "Hardswish": lambda x, _: x * x.graph.clip(x / 6 + 0.5, 0, 1),
    "Hardtanh": lambda x, _: x.graph.clip(x, -1, 1),
    "LeakyHardtanh": _leaky_hardtanh,
    "LeakyHardTanh": _leaky_hardtanh,
    "LeakyReLU": _leaky,
    "PReLU": _leaky,
    "ReLU": lambda x, _: x.graph.map("max", x, 0),
    "Sigmoid": lambda x, _: x.graph.map("sigmoid", x),
    "SiLU": lambda x, _: x * x.graph.map("sigmoid", x),
    "Softsign": lambda x, _: x / (1 + x.graph.map("abs", x)),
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
