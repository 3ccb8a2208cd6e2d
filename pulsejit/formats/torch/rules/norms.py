"""Normalisations."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pulsejit.formats.torch.call import Call, composite, rule
from pulsejit.graph import Wire


def _affine(y: Wire, weight: Wire | None, bias: Wire | None, axis: int | None = None) -> Wire:
    """`weight` and `bias` lie along `axis`, or else along the last axes."""

    def placed(vector: Wire) -> Wire:
        return vector if axis is None else y.graph.along(vector, axis, y.rank)

    y = y if weight is None else y * placed(weight)
    return y if bias is None else y + placed(bias)


@rule("layer_norm")
def layer_norm(
    call: Call, input: Wire, normalized_shape: Sequence[int], weight: Wire | None = None, bias: Wire | None = None,
    eps: float = 1e-5, cudnn_enable: bool = True,
) -> Wire:  # fmt: skip
    axes = range(input.rank - len(normalized_shape), input.rank)
    return _affine(call.graph.normalize(input, axes, eps), weight, bias)


@rule("group_norm")
def group_norm(
    call: Call, input: Wire, num_groups: int, weight: Wire | None = None, bias: Wire | None = None,
    eps: float = 1e-5, cudnn_enabled: bool = True,
) -> Wire:  # fmt: skip
    graph = call.graph
    groups = graph.normalize(graph.split_axis(input, 1, num_groups, -1), range(2, input.rank + 1), eps)
    return _affine(graph.merge_axes(groups, 1), weight, bias, 1)


@composite("batch_norm")
def batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, training: bool,
    momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    if training:  # a layer that keeps no statistics takes the input's own
        variance, mean = torch.var_mean(input, [0, *range(2, input.ndim)], correction=0)
    gain = (1 if weight is None else weight) / (variance + eps).sqrt()
    shift = (0 if bias is None else bias) - mean * gain
    per_channel = (-1, *[1] * (input.ndim - 2))
    return input * gain.reshape(per_channel) + shift.reshape(per_channel)


@composite("instance_norm")
def instance_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, use_input_stats: bool,
    momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    if use_input_stats:
        return torch.group_norm(input, input.shape[1], weight, bias, eps)
    return batch_norm(input, weight, bias, mean, variance, False, momentum, eps, cudnn_enabled)


@composite("rms_norm")
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    energy = input.square().mean([*range(-len(normalized_shape), 0)], keepdim=True)
    y = input / (energy + (torch.finfo(input.dtype).eps if eps is None else eps)).sqrt()
    return y if weight is None else y * weight
