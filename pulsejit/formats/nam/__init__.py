"""Neural Amp Modeler captures: JSON with an architecture, its configuration and flat weights."""

import os

from pulsejit import limits
from pulsejit.errors import UsageError
from pulsejit.formats.contents import blaming
from pulsejit.formats.fields import read_json
from pulsejit.formats.nam.architectures import wire_model
from pulsejit.formats.nam.model import Capture
from pulsejit.graph import Graph

_DEFAULT_RATE = 48_000


def read(path: str | os.PathLike[str], slim: float | None = None) -> Graph:
    """The capture as a graph from "audio" to "out", both [1, channels, T], that starts settled."""
    with blaming(path):
        graph, capture = Graph(), Capture(1 if slim is None else slim)
        graph.output("out", wire_model(graph, read_json(path), None, capture))
        if slim is not None and not capture.slimmable:
            raise UsageError(f"{path} has only one size, so slim= does not apply")
        rate = capture.rate or _DEFAULT_RATE
        # A convolution forgets exactly; a recurrence is given half a second, as players give it.
        settle = capture.history + capture.recurrent * int(rate // 2)
        limits.require("the receptive field", settle, limits.SETTLE)
        graph.rate, graph.settle = int(rate) if rate % 1 == 0 else rate, settle
        return graph
