"""Constants that LiteRT's kernels read otherwise than their tensors say.

Each is replaced by a tensor that says what the kernel takes it for, so that the rules need not know.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.model import ABSENT, Operator, Quantisation, Subgraph, Tensor

# The positions of the signal and the bias. The weights are at 1.
_BIASED = {
    "FULLY_CONNECTED": (0, 2),
    "CONV_2D": (0, 2),
    "DEPTHWISE_CONV_2D": (0, 2),
    "TRANSPOSE_CONV": (2, 3),
}
# These take quantised weights with signals in floats.
_HYBRID = (
    "FULLY_CONNECTED", "CONV_2D", "EMBEDDING_LOOKUP", "SVDF",
    "RNN", "LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM",
)  # fmt: skip


def with_conventions(subgraph: Subgraph) -> Subgraph:
    """A replacement is a new tensor, since another operator may read the old one as it is."""
    tensors, operators = list(subgraph.tensors), []
    for operator in subgraph.operators:
        inputs = list(operator.inputs)
        for position, tensor in _replacements(operator, subgraph.tensors).items():
            inputs[position] = len(tensors)
            tensors.append(tensor)
        operators.append(replace(operator, inputs=tuple(inputs)))
    return replace(subgraph, tensors=tensors, operators=operators)


def _replacements(operator: Operator, tensors: Sequence[Tensor]) -> dict[int, Tensor]:
    operands = {place: tensors[index] for place, index in enumerate(operator.inputs) if index != ABSENT}
    if operator.name in _HYBRID and all(tensors[index].type == "FLOAT32" for index in operator.outputs):
        return {place: signed for place, tensor in operands.items() if (signed := _signed(tensor))}
    if operator.name in _BIASED:
        signal, bias = _BIASED[operator.name]
        if {signal, 1, bias} <= operands.keys():
            return {bias: _in_units_of_product(operands[bias], operands[signal], operands[1])}
    return {}


def _signed(weights: Tensor) -> Tensor | None:
    """Early converters wrote the int8 weights of a float model into tensors of type UINT8."""
    if weights.type != "UINT8" or weights.data is None or weights.quantisation is None:
        return None
    if weights.quantisation.zero.any():
        raise ModelError(
            f"the UINT8 weights {weights.name!r} have a zero point but a signal in floats, which is not supported"
        )
    return replace(weights, type="INT8", data=weights.data.view(np.int8))


def _in_units_of_product(bias: Tensor, signal: Tensor, weights: Tensor) -> Tensor:
    """An integer bias is added to the integer sums as it is, whatever scale the file gives it."""
    if bias.data is None or bias.data.dtype.kind != "i" or not (signal.quantisation and weights.quantisation):
        return bias
    scale = signal.quantisation.scale[0] * weights.quantisation.scale
    return replace(bias, quantisation=Quantisation(scale, np.zeros(scale.shape, int), 0))
