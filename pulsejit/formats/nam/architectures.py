"""Each architecture of the format, as a function from a model and its input to its output."""

import re
from collections.abc import Callable

import numpy as np

from pulsejit.formats import recurrences
from pulsejit.formats.fields import Fields
from pulsejit.formats.nam.activations import activate
from pulsejit.formats.nam.model import Capture, Model, Weights
from pulsejit.formats.nam.wavenet import wavenet
from pulsejit.graph import Graph, Wire

_UNKNOWN_RATE = -1


def wire_model(graph: Graph, document: Fields, x: Wire | None, capture: Capture) -> Wire:
    """Wire a model, which may hold others, on `x`; with None, on the graph's input."""
    architecture = _ARCHITECTURES[document.get("architecture").choice(_ARCHITECTURES)]
    version = document.get("version", "0.5.0")
    if not (isinstance(version.value, str) and re.match(r"0\.[5-7]\.", version.value)):
        version.refuse(f"{str(version.value)[:40]} is not supported; 0.5 to 0.7 are")
    rate = document.get("sample_rate", _UNKNOWN_RATE)
    if rate.number() != _UNKNOWN_RATE:
        if rate.number() < 1 or capture.rate not in (None, rate.number()):
            rate.refuse(f"{rate.value} is not a rate, or differs from another in this file")
        capture.rate = rate.number()
    model = Model(graph, document.get("config"), Weights(document.get("weights", [])), capture)
    result = architecture(model, x)
    model.config.finish()
    model.weights.finish()
    return result


def _wavenet(model: Model, given: Wire | None) -> Wire:
    x = condition = model.signal(given, model.config.get("in_channels", 1))
    if model.config.has("condition_dsp"):
        condition = wire_model(model.graph, model.config.get("condition_dsp"), x, model.capture)
    return wavenet(model, x, condition)


def _lstm(model: Model, given: Wire | None) -> Wire:
    graph, config, take = model.graph, model.config, model.weights.take
    x = model.signal(given, config.get("in_channels", 1))
    config.get("input_size").require(x.shape[1], "further inputs are the knobs of a parametric model")
    hidden, channels = config.get("hidden_size").size(), config.get("out_channels", 1).size()
    model.capture.recurrent = True
    frames = graph.transpose(x, (2, 0, 1))
    for index in range(config.get("num_layers").size()):
        matrix, bias = take(4 * hidden, frames.shape[2] + hidden), take(4 * hidden)
        with graph.named(f"lstm{index}"):
            gates = graph.matmul(frames, matrix[:, :-hidden].T) + bias
            h, c = take(1, hidden), take(1, hidden)
            frames = recurrences.lstm(gates, matrix[:, -hidden:], h, c)
    with graph.named("head"):
        return graph.einsum("tbh,ch->bct", frames, take(channels, hidden)) + take(channels, 1)


def _convnet(model: Model, given: Wire | None) -> Wire:
    config, take = model.config, model.weights.take
    x = model.signal(given, config.get("in_channels", 1))
    channels, normed = config.get("channels").size(), config.get("batchnorm").flag()
    groups = config.get("groups", 1)
    for index, dilation in enumerate(config.get("dilations").items()):
        with model.graph.named(f"block{index}"):
            conv = model.causal(x.shape[1], channels, 2, dilation.size(), groups, bias=not normed)
            x = conv(x)
            if normed:
                (mean, variance, gain, offset), epsilon = take(4, channels, 1), take()
                with np.errstate(all="ignore"):
                    scale = gain / np.sqrt(variance + epsilon)
                    x = x * scale + (offset - scale * mean)
            x = activate(x, config.get("activation"))
    with model.graph.named("head"):
        return model.causal(channels, config.get("out_channels", 1).size())(x)


def _linear(model: Model, given: Wire | None) -> Wire:
    """Each input channel goes through the one response to its own output. Further outputs are silent."""
    graph, config = model.graph, model.config
    config.get("implementation", "auto")  # how a player computes the same result
    x = model.signal(given, config.get("in_channels", 1))
    taps = config.get("receptive_field").size()
    response = model.weights.take(1, 1, taps)
    bias = model.weights.take(1) if config.get("bias").flag() else None
    model.capture.history += taps - 1
    gives = config.get("out_channels", 1).size()
    count = min(x.shape[1], gives)
    with graph.named("response"):
        batch = graph.transpose(graph.slice(x, 1, 0, count), (1, 0, 2))
        filtered = graph.conv(batch, response[..., ::-1], bias, pads=[(taps - 1, 0)])
        return graph.pad(graph.transpose(filtered, (1, 0, 2)), 1, 0, gives - count)


def _container(model: Model, given: Wire | None) -> Wire:
    """The smallest submodel whose `max_value` is above the chosen size, or else the largest."""
    entries = sorted(model.config.get("submodels").items(), key=lambda entry: entry.get("max_value").number())
    size, model.capture.slimmable = model.capture.slim, True
    fitting = [entry for entry in entries if size < min(entry.get("max_value").number(), 1)]
    chosen = fitting[0] if fitting else entries[-1]
    model.capture.slim = 1  # the choice is made, and the submodel is played whole
    result = wire_model(model.graph, chosen.get("model"), given, model.capture)
    model.capture.slim = size
    chosen.finish()
    return result


def _sequential(model: Model, x: Wire | None) -> Wire:
    model.config.get("weights_version", 2).require(2, "each stage must hold its own weights")
    for stage in model.config.get("models").items():
        document = stage.get("model") if stage.has("model") else stage
        x = wire_model(model.graph, document, x, model.capture)
        if document is not stage:
            stage.finish()
    assert x is not None
    return x


_ARCHITECTURES: dict[str, Callable[[Model, Wire | None], Wire]] = {
    "ConvNet": _convnet,
    "Linear": _linear,
    "LSTM": _lstm,
    "Sequential": _sequential,
    "SlimmableContainer": _container,
    "WaveNet": _wavenet,
}
