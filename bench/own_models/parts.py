"""The register of models, and the layers that several share."""

import torch.nn.functional as F
from torch import nn

MODELS = {}


def model(pulse, lengths, **inputs):
    """Register a module. Each input is a shape, with "T" for time; `tokens` are integers below 64."""

    def register(module):
        MODELS[module.__name__.lower()] = (module, pulse, lengths, inputs)
        return module

    return register


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(
            F.pad(x, (self.dilation[0] * (self.kernel_size[0] - 1) + 1 - self.stride[0], 0))
        )
