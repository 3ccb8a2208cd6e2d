"""PyTorch modules from plain functions, and the law with a module as the oracle."""

import numpy as np
import torch

from helpers.support import assert_law, streamed


class Function(torch.nn.Module):
    """`function(*inputs)`, or with layers `function(*layers, *inputs)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def outputs_of(module, *inputs):
    """As arrays, with a last axis of two for complex numbers."""
    with torch.no_grad():
        result = module.eval()(*(x.clone() for x in inputs))
    tensors = result if isinstance(result, tuple | list) else [result]
    return [(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).numpy() for x in tensors]


def assert_streams_like(module, program, *inputs):
    assert_law(streamed(program, [np.asarray(x) for x in inputs]), outputs_of(module, *inputs))
