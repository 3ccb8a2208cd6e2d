"""RTNeural's JSON: a chain of Keras layers, applied to one frame at a time. AIDA-X captures are such files.

Between layers the signal is [time, 1, feature]. Every layer is causal, and starts from zeros.
"""

import contextlib
import os
from collections.abc import Callable

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats import functions, recurrences
from pulsejit.formats.contents import blaming
from pulsejit.formats.fields import Fields, read_json
from pulsejit.graph import Graph, Wire

_AIDA_KEYS = ("in_skip", "in_gain", "out_gain", "input_batch")
_AIDA_RATE = 48_000
_AIDA_KNOBS = 2
_LOUDEST_DB = 200

_ACTIVATIONS: dict[str, Callable[[Wire], Wire]] = {
    "": lambda x: x,
    "linear": lambda x: x,
    "elu": lambda x: functions.elu(x, 1),
    "relu": functions.relu,
    "sigmoid": lambda x: x.graph.map("sigmoid", x),
    "softmax": lambda x: x.graph.softmax(x),
    "tanh": lambda x: x.graph.map("tanh", x),
}


def read(path: str | os.PathLike[str]) -> Graph:
    """The model as a graph from "audio" to "out", both [1, channels, T], with a capture's knobs."""
    with blaming(path):
        document = read_json(path)
        _require_rtneural(document)
        graph, layers = Graph(), document.get("layers").items()
        features = _width(document.get("in_shape"))
        knobs = features - 1 if _has_knobs(document, features, layers) else 0
        audio = graph.input("audio", (1, features - knobs, "T"))
        with graph.named("input"):
            dry = _amplified(graph.transpose(audio, (2, 0, 1)), document.get("in_gain", 0))
            settings = [graph.input(f"param{number + 1}", (1,), initial=0) for number in range(knobs)]
            x = graph.concat([dry, *(graph.broadcast(knob, dry.shape) for knob in settings)], 2)
        for index, layer in enumerate(layers):
            kind = layer.get("type").choice(_LAYERS)
            with graph.named(f"{kind}{index}"):
                x = _LAYERS[kind](x, layer)
            if x.shape[2] != _width(layer.get("shape")):
                layer.get("shape").refuse(f"the layer gives {x.shape[2]} features")
        with graph.named("output"):
            x = x + dry if _skips(document) else x
            graph.output("out", graph.transpose(_amplified(x, document.get("out_gain", 0)), (1, 2, 0)))
        graph.rate = _rate(document)
        return graph


def _require_rtneural(document: Fields) -> None:
    keys = document.value if isinstance(document.value, dict) else {}
    if "in_shape" in keys:
        return
    if "architecture" in keys and "weights" in keys:
        raise ModelError("it is a Neural Amp Modeler capture; end its name in .nam")
    if "state_dict" in keys or any(".weight" in key for key in keys):
        raise ModelError(
            "it holds PyTorch weights as JSON, without their layers; load them into their module, "
            "and use pulsejit.from_torch"
        )
    raise ModelError(
        "it is JSON without RTNeural's 'in_shape', so perhaps a configuration; give the model's own file"
    )


def _width(shape: Fields) -> int:
    """The features of a frame. A Keras shape of [batch, time, feature, filter] is flattened."""
    extents = shape.items()
    return extents[-1].size() * (extents[2].size() if len(extents) == 4 else 1)


def _has_knobs(document: Fields, features: int, layers: list[Fields]) -> bool:
    """In an AIDA-X capture, the inputs after the first are knobs. Not every capture says that it is one."""
    kinds = [layer.get("type").value for layer in layers]
    alike = kinds in (["lstm", "dense"], ["gru", "dense"]) and _width(layers[-1].get("shape")) == 1
    return features <= 1 + _AIDA_KNOBS and (alike or document.has("in_skip"))


def _skips(document: Fields) -> bool:
    skip = document.get("in_skip", 0)
    if skip.value not in (0, 1):
        skip.refuse("expected 0 or 1: only the audio can be added to the output")
    return bool(skip.value)


def _amplified(x: Wire, decibels: Fields) -> Wire:
    if decibels.number() > _LOUDEST_DB:
        decibels.refuse(f"{decibels.value} dB is not a gain")
    return x * 10 ** (decibels.number() / 20) if decibels.number() else x


def _rate(document: Fields) -> float | None:
    metadata = document.get("metadata", {})
    holder = metadata if isinstance(metadata.value, dict) and metadata.has("samplerate") else document
    if not holder.has("samplerate"):
        return _AIDA_RATE if any(map(document.has, _AIDA_KEYS)) else None
    stated = holder.get("samplerate")
    if isinstance(stated.value, str):  # as AIDA-X's trainer writes it
        with contextlib.suppress(ValueError):
            stated.value = float(stated.value)
    return stated.size()


def _weights(layer: Fields, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    stored = layer.get("weights")
    if len(stored.items()) != len(shapes):
        stored.refuse(f"expected {len(shapes)} arrays, found {len(stored.items())}")
    return [item.array(*shape) for item, shape in zip(stored.items(), shapes)]


def _kernel_and_bias(layer: Fields, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """A Keras kernel has its outputs last. The bias is optional."""
    if len(layer.get("weights").items()) == 1:
        return _weights(layer, shape)[0], np.zeros(shape[-1], np.float32)
    kernel, bias = _weights(layer, shape, shape[-1:])
    return kernel, bias


def _size(layer: Fields, key: str) -> int:
    """A size, which may be written as a list of one."""
    (size,) = layer.get(key).each(1, Fields.size)
    return size


def _activated(x: Wire, layer: Fields) -> Wire:
    return _ACTIVATIONS[layer.get("activation", "").choice(_ACTIVATIONS)](x)


def _dense(x: Wire, layer: Fields) -> Wire:
    kernel, bias = _kernel_and_bias(layer, x.shape[2], _width(layer.get("shape")))
    return _activated(x.graph.matmul(x, kernel) + bias, layer)


def _conv1d(x: Wire, layer: Fields) -> Wire:
    graph, taps, dilation = x.graph, _size(layer, "kernel_size"), _size(layer, "dilation")
    groups = layer.get("groups", 1).size()
    kernel, bias = _kernel_and_bias(layer, taps, max(x.shape[2] // groups, 1), _width(layer.get("shape")))
    signal, pads = graph.transpose(x, (1, 2, 0)), [((taps - 1) * dilation, 0)]
    y = graph.conv(signal, kernel.T, bias, dilations=dilation, pads=pads, groups=groups)
    return _activated(graph.transpose(y, (2, 0, 1)), layer)


def _conv2d(x: Wire, layer: Fields) -> Wire:
    """Causal and dilated along time; strided along the features, whose filters vary fastest."""
    graph, filters, features = x.graph, _size(layer, "num_filters_in"), _size(layer, "num_features_in")
    taps, span = _size(layer, "kernel_size_time"), _size(layer, "kernel_size_feature")
    dilation, stride = _size(layer, "dilation"), _size(layer, "strides")
    kernel, bias = _kernel_and_bias(layer, taps, span, filters, _size(layer, "num_filters_out"))
    same = layer.get("padding").choice(["valid", "same"]) == "same"
    missing = max(span - (features % stride or stride), 0) if same else 0
    pads = [((taps - 1) * dilation, 0), (missing // 2, missing - missing // 2)]
    image = graph.transpose(graph.split_axis(x, 2, features, filters), (1, 3, 0, 2))
    y = graph.conv(
        image, kernel.transpose(3, 2, 0, 1), bias, strides=(1, stride), dilations=(dilation, 1), pads=pads
    )
    return _activated(graph.merge_axes(graph.transpose(y, (2, 0, 3, 1)), 2), layer)


def _units(layer: Fields) -> int:
    layer.get("activation", "").choice(["", "tanh"])  # RTNeural would put tanh in the place of any other
    return _width(layer.get("shape"))


def _lstm(x: Wire, layer: Fields) -> Wire:
    units = _units(layer)
    kernel, recurrence, bias = _weights(layer, (x.shape[2], 4 * units), (units, 4 * units), (4 * units,))
    zeros = np.zeros((1, units))
    return recurrences.lstm(x.graph.matmul(x, kernel) + bias, recurrence.T, zeros, zeros)


def _gru(x: Wire, layer: Fields) -> Wire:
    units = _units(layer)
    kernel, recurrence, biases = _weights(layer, (x.shape[2], 3 * units), (units, 3 * units), (2, 3 * units))
    projected = x.graph.matmul(x, kernel) + biases[0]
    return recurrences.gru(projected, recurrence.T, biases[1], np.zeros((1, units)))


def _prelu(x: Wire, layer: Fields) -> Wire:
    shared = len(layer.get("weights").items()[0].items()[0].items()) == 1
    (slopes,) = _weights(layer, (1, 1 if shared else x.shape[2]))
    return functions.leaky_relu(x, x.graph.const(slopes))


def _batchnorm(x: Wire, layer: Fields) -> Wire:
    count = _size(layer, "num_filters_in") if layer.has("num_filters_in") else x.shape[2]
    affine = len(layer.get("weights").items()) == 4
    *learned, mean, variance = _weights(layer, *[(count,)] * (4 if affine else 2))
    gain, offset = learned or (1, 0)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + layer.get("epsilon").number())
        shift = offset - scale * mean
    return x * np.resize(scale, x.shape[2]) + np.resize(shift, x.shape[2])


_LAYERS: dict[str, Callable[[Wire, Fields], Wire]] = {
    "activation": _activated,
    "batchnorm": _batchnorm,
    "batchnorm2d": _batchnorm,
    "conv1d": _conv1d,
    "conv2d": _conv2d,
    "dense": _dense,
    "gru": _gru,
    "lstm": _lstm,
    "prelu": _prelu,
    "time-distributed-dense": _dense,
}
