"""Dilated convolutions that the converter has spelled out, put back together.

Where an axis is open, a dilation by 4 is stored as: pad the axis to a multiple of 4, deal its frames
into 4 batches, convolve those, interleave them, and crop. Streamed as it stands, that would wait for 4
frames at a time. As one convolution it waits for none.
"""

from collections.abc import Mapping
from dataclasses import replace

import tflite

from pulsejit.formats.tflite.model import ABSENT, Operator, Subgraph

SPREAD = "dilated "  # in front of the name of the convolution that replaces the three

_PLAIN = {
    "StrideH": 1,
    "StrideW": 1,
    "DilationHFactor": 1,
    "DilationWFactor": 1,
    "Padding": tflite.Padding.VALID,
}
_SPELLED = ("SPACE_TO_BATCH_ND", "EXPAND_DIMS", "CONV_2D", "DEPTHWISE_CONV_2D", "RESHAPE", "SQUEEZE")


def with_dilations(subgraph: Subgraph) -> Subgraph:
    producers = subgraph.producers()
    operators = [_joined(subgraph, producers, operator) or operator for operator in subgraph.operators]
    # Drop the parts that nothing reads any more.
    read, remaining = set(subgraph.outputs), []
    for operator in reversed(operators):
        if operator.name not in _SPELLED or read.intersection(operator.outputs):
            read.update(operator.inputs)
            remaining.append(operator)
    return replace(subgraph, operators=remaining[::-1])


def _joined(subgraph: Subgraph, producers: Mapping[int, Operator], last: Operator) -> Operator | None:
    """The one convolution that ends in `last`, if there is one."""

    def before(operator: Operator | None, *names: str) -> Operator | None:
        found = producers.get(operator.inputs[0]) if operator and operator.inputs else None
        return found if found and found.name in names else None

    if last.name != "BATCH_TO_SPACE_ND":
        return None
    tensors = subgraph.tensors
    flat = len(tensors[last.inputs[0]].shape) == 3  # a convolution of one axis, given a height of 1
    conv = before(before(last, "RESHAPE", "SQUEEZE") if flat else last, "CONV_2D", "DEPTHWISE_CONV_2D")
    first = before(before(conv, "EXPAND_DIMS", "RESHAPE") if flat else conv, "SPACE_TO_BATCH_ND")
    if conv is None or first is None or any(conv.options.get(key) != value for key, value in _PLAIN.items()):
        return None
    blocks = [tensors[operator.inputs[1]].data for operator in (first, last)]
    if blocks[0] is None or blocks[1] is None or blocks[0].tolist() != blocks[1].tolist():
        return None
    if flat:
        # The reshapes must do no more than add the height and drop it.
        for inner, outer in ((conv.inputs[0], first.outputs[0]), (conv.outputs[0], last.inputs[0])):
            batch, length, channels = tensors[outer].shape
            if tensors[inner].shape != (batch, 1, length, channels):
                return None
    weights, bias = (*conv.inputs[1:], ABSENT)[:2]
    inputs = (first.inputs[0], weights, bias, *first.inputs[1:], last.inputs[2])
    return Operator(SPREAD + conv.name, inputs, last.outputs, conv.options)
