"""The WaveNet architecture: arrays of dilated residual layers that all add into a head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pulsejit.formats.fields import Fields
from pulsejit.formats.nam.activations import activate
from pulsejit.formats.nam.model import Model
from pulsejit.graph import Wire


@dataclass(frozen=True)
class _Layer:
    taps: int
    dilation: int
    activation: Fields
    gating: str
    secondary: Fields


class _Width(NamedTuple):
    """A number of channels: as the weights are stored, and as many of the first as a slimmed model uses."""

    stored: int
    used: int

    def times(self, factor: int) -> "_Width":
        return _Width(factor * self.stored, factor * self.used)


def wavenet(model: Model, x: Wire, condition: Wire) -> Wire:
    arrays = model.config.get("layers").items()
    widths = [_channels(model, array) for array in arrays]
    head, incoming = None, x.shape[1]
    for index, (array, channels) in enumerate(zip(arrays, widths)):
        array.get("input_size").require(incoming, "the channels that reach this array")
        array.get("condition_size").require(condition.shape[1], "the channels of the condition")
        name = array.place.removeprefix("config.")
        with model.graph.named(f"{name}.rechannel"):
            x = model.causal(incoming, channels.stored, bias=False, used=channels.used)(x)
        for number, layer in enumerate(_layers(array)):
            with model.graph.named(f"{name}.layer{number}"):
                x, skip, skip_channels = _residual(model, array, layer, channels, x, condition)
                if head is not None and head.shape != skip.shape:
                    cause = f"array {index - 1} gives a head of {head.shape[1]} channels"
                    array.refuse(f"its layers add {skip.shape[1]} channels, but {cause}")
                head = skip if head is None else head + skip
        assert head is not None
        # The head feeds the next array, and is slimmed with it.
        following = widths[index + 1] if index + 1 < len(widths) else None
        used = following.used if following and following.used < following.stored else None
        with model.graph.named(f"{name}.head"):
            head = _array_head(model, array, skip_channels, used)(head)
        array.finish()
        incoming = channels.stored
    assert head is not None
    return _scaled_head(model, head)


def _channels(model: Model, array: Fields) -> _Width:
    """The widths that an array allows share the range of `slim` equally."""
    stored = array.get("channels").size()
    if not array.has("slimmable"):
        return _Width(stored, stored)
    model.capture.slimmable = True
    array.get("slimmable").get("method").choice(["slice_channels_uniform"])
    options = array.get("slimmable").get("kwargs", {})
    allowed: Sequence[int] = range(1, stored + 1)
    if options.has("allowed_channels"):
        allowed = sorted(item.size() for item in options.get("allowed_channels").items())
    place = int(model.capture.slim * len(allowed))
    return _Width(stored, min(allowed[place], stored) if place < len(allowed) else stored)


def _layers(array: Fields) -> list[_Layer]:
    dilations = [item.size() for item in array.get("dilations").items()]
    if array.has("kernel_sizes") and array.has("kernel_size"):
        array.refuse("it has both 'kernel_size' and 'kernel_sizes'")
    taps = array.get("kernel_sizes" if array.has("kernel_sizes") else "kernel_size")
    gating = array.get("gating_mode", "gated" if array.get("gated", False).flag() else "none")
    columns = (
        taps.each(len(dilations), Fields.size),
        dilations,
        array.get("activation").each(len(dilations), lambda item: item),
        gating.each(len(dilations), lambda item: item.choice(["none", "gated", "blended"])),
        array.get("secondary_activation", "Sigmoid").each(len(dilations), lambda item: item),
    )
    return [_Layer(*row) for row in zip(*columns)]


def _switch(array: Fields, key: str, by_default: bool = False) -> Fields | None:
    """The options of a part that can be switched off, if it is on."""
    options = array.get(key, {} if by_default else False)
    return options if options.value is not False and options.get("active", True).flag() else None


def _residual(
    model: Model, array: Fields, layer: _Layer, channels: _Width, x: Wire, condition: Wire
) -> tuple[Wire, Wire, int]:
    """The next layer's input, this layer's share of the head, and how many channels that has unslimmed."""
    stored = array.get("bottleneck", channels.stored).size()
    skip = bottleneck = _Width(stored, max(1, stored * channels.used // channels.stored))
    width = bottleneck.times(1 if layer.gating == "none" else 2)
    conditions = _Width(condition.shape[1], condition.shape[1])

    def convolution(
        takes: _Width, gives: _Width, groups: Fields, bias: bool = True
    ) -> Callable[[Wire], Wire]:
        return model.causal(takes.stored, gives.stored, groups=groups, bias=bias, used=gives.used)

    # Each part takes its weights as it is made, so this is their order in the file.
    groups = array.get("groups_input", 1)
    conv = model.causal(channels.stored, width.stored, layer.taps, layer.dilation, groups, used=width.used)
    mix = convolution(conditions, width, array.get("groups_input_mixin", 1), bias=False)
    to_residual = to_skip = None
    modulated: dict[str, _Width | None] = {
        "conv_pre": channels,
        "conv_post": width,
        "input_mixin_pre": conditions,
        "input_mixin_post": width,
        "activation_pre": width,
        "activation_post": bottleneck,
        "layer1x1_post": None,
        "head1x1_post": None,
    }
    if options := _switch(array, "layer1x1", by_default=True):
        modulated["layer1x1_post"] = channels
        to_residual = convolution(bottleneck, channels, options.get("groups", 1))
        options.finish()
    if options := _switch(array, "head1x1"):
        count = options.get("out_channels").size()
        modulated["head1x1_post"] = skip = _Width(count, count)
        to_skip = convolution(bottleneck, skip, options.get("groups", 1))
        options.finish()
    film = _films(model, array, condition, modulated)

    z = film("conv_post", conv(film("conv_pre", x)))
    z = film("activation_pre", z + film("input_mixin_post", mix(film("input_mixin_pre", condition))))
    z = film("activation_post", _gated(z, layer))
    return (
        x + film("layer1x1_post", to_residual(z)) if to_residual else x,
        film("head1x1_post", to_skip(z)) if to_skip else z,
        skip.stored,
    )


def _gated(z: Wire, layer: _Layer) -> Wire:
    if layer.gating == "none":
        return activate(z, layer.activation)
    plain, gate = z.graph.chunks(z, 1, 2)
    active, gate = activate(plain, layer.activation), activate(gate, layer.secondary)
    return active * gate if layer.gating == "gated" else plain + gate * (active - plain)


def _films(
    model: Model, array: Fields, condition: Wire, channels: dict[str, _Width | None]
) -> Callable[[str, Wire], Wire]:
    """A function that scales, and perhaps shifts, a site's wire by the condition, if that site is active."""
    factors = {}
    for site, width in channels.items():
        if options := _switch(array, f"{site}_film"):
            if width is None:
                options.refuse("it is active, but the convolution that it follows is not")
            parts = 2 if options.get("shift", True).flag() else 1
            gives, groups = width.times(parts), options.get("groups", 1)
            project = model.causal(condition.shape[1], gives.stored, groups=groups, used=gives.used)
            options.finish()
            factors[site] = model.graph.chunks(project(condition), 1, parts)

    def film(site: str, wire: Wire) -> Wire:
        if site not in factors:
            return wire
        scale, *shift = factors[site]
        return sum(shift, wire * scale)

    return film


def _array_head(model: Model, array: Fields, takes: int, used: int | None) -> Callable[[Wire], Wire]:
    if not array.has("head"):
        size, bias = array.get("head_size").size(), array.get("head_bias").flag()
        return model.causal(takes, size, bias=bias, used=used)
    options = array.get("head")
    size, taps = options.get("out_channels").size(), options.get("kernel_size").size()
    dilation, bias = options.get("head_dilation", 1).size(), options.get("bias").flag()
    options.finish()
    array.get("head_size", size).require(size, "the head's out_channels")
    array.get("head_bias", bias).flag()  # the head's own options prevail
    return model.causal(takes, size, taps, dilation, bias=bias, used=used)


def _scaled_head(model: Model, head: Wire) -> Wire:
    """The scale comes before the optional final convolutions, but its weight comes after theirs."""
    stages, channels = [], head.shape[1]
    if model.config.has("head"):
        options = model.config.get("head")
        options.get("in_channels", channels).require(channels, "the last array's head")
        kernels, activation = options.get("kernel_sizes").items(), options.get("activation")
        hidden, last = options.get("channels").size(), options.get("out_channels").size()
        options.finish()
        for taps in kernels:
            width = last if taps is kernels[-1] else hidden
            stages.append(model.causal(channels, width, taps.size()))
            channels = width
    model.config.get("head_scale", 1.0).number()  # players take the scale from the weights
    with model.graph.named("head"):
        head = head * model.weights.take()
        for conv in stages:
            head = conv(activate(head, activation))
    return head
