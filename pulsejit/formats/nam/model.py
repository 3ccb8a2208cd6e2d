"""A model being wired: its configuration, its weights and its causal convolutions on [1, channels, T]."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pulsejit.formats.fields import Fields
from pulsejit.graph import Graph, Wire


class Weights:
    """The flat list of weights, taken in order."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self._taken = fields, 0
        if not isinstance(fields.value, list):
            fields.refuse("expected a list of numbers")
        self._values = fields.array(len(fields.value))

    def take(self, *shape: int) -> np.ndarray:
        start, self._taken = self._taken, self._taken + math.prod(shape)
        if self._taken > len(self._values):
            self._fields.refuse(f"there are {len(self._values):,}, but the configuration needs more")
        return self._values[start : self._taken].reshape(shape)

    def finish(self) -> None:
        if self._taken != len(self._values):
            self._fields.refuse(f"there are {len(self._values):,}, but the model uses {self._taken:,}")


@dataclass
class Capture:
    """What the models of one capture share. All but `slim` is gathered while they are wired."""

    slim: float = 1  # the size that the user chose, from 0 to 1
    slimmable: bool = False
    history: int = 0  # no path of convolutions looks further back
    recurrent: bool = False
    rate: float | None = None


@dataclass
class Model:
    """One model of a capture, being wired."""

    graph: Graph
    config: Fields
    weights: Weights
    capture: Capture

    def signal(self, given: Wire | None, channels: Fields) -> Wire:
        """The model's input. The first model to ask declares the graph's."""
        if given is None:
            return self.graph.input("audio", (1, channels.size(), "T"))
        channels.require(given.shape[1], "the channels that reach this model")
        return given

    def causal(
        self, takes: int, gives: int, taps: int = 1, dilation: int = 1,
        groups: Fields | None = None, bias: bool = True, used: int | None = None,
    ) -> Callable[[Wire], Wire]:  # fmt: skip
        """A causal convolution. It takes its weights now, ordered [out, in, tap], and then its bias.

        A slimmed model computes only the first `used` outputs, from as many inputs as reach it.
        """
        count = groups.size() if groups else 1
        if groups and (takes % count or gives % count):
            groups.refuse(f"{count} groups do not divide {takes} and {gives} channels")
        kernel = self.weights.take(gives, takes // count, taps)[:used]
        offsets = self.weights.take(gives)[:used] if bias else None
        reach = (taps - 1) * dilation
        self.capture.history += reach

        def convolve(x: Wire) -> Wire:
            if groups and count > 1 and (len(kernel), x.shape[1]) != (gives, takes):
                groups.refuse("a grouped convolution cannot be slimmed; leave slim= out")
            reached = kernel[:, : x.shape[1]]
            return self.graph.conv(x, reached, offsets, dilations=dilation, pads=[(reach, 0)], groups=count)

        return convolve
