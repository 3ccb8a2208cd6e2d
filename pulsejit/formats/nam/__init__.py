"""Neural Amp Modeler captures: JSON with an architecture, its configuration and flat weights."""

import json
import os

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.contents import blaming, read_bytes, require_short
from pulsejit.formats.nam.architectures import wire_model
from pulsejit.formats.nam.fields import Fields
from pulsejit.formats.nam.model import Timeline
from pulsejit.graph import Graph

_DEFAULT_RATE = 48_000


def read(path: str | os.PathLike[str]) -> Graph:
    """The capture as a graph from "audio" to "out", both [1, channels, T], that starts settled."""
    with blaming(path):
        text = read_bytes(path)
        require_short(text)
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            raise ModelError(f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            raise ModelError(f"not JSON: {error}") from error
        graph, timeline = Graph(), Timeline()
        graph.output("out", wire_model(graph, Fields(document), None, timeline))
        rate = timeline.rate or _DEFAULT_RATE
        # A convolution forgets exactly; a recurrence is given half a second, as players give it.
        settle = timeline.history + timeline.recurrent * int(rate // 2)
        limits.require("the receptive field", settle, limits.SETTLE)
        graph.rate, graph.settle = int(rate) if rate % 1 == 0 else rate, settle
        return graph
