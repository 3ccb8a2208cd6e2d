"""Published architectures at their full size, whose weights lie far beyond the processor's caches."""

import torch
import torch.nn.functional as F
from torch import nn

from bench.own_models.parts import Causal, model
from bench.own_models.published import rotated


class Attention(nn.Module):
    def __init__(self, size, heads):
        super().__init__()
        self.size, self.heads, self.norm = size, heads, nn.LayerNorm(size)
        self.qkv, self.out = nn.Linear(size, 3 * size, bias=False), nn.Linear(size, size, bias=False)

    def forward(self, x, mask):
        q, k, v = (
            self.qkv(self.norm(x)).view(1, -1, 3, self.heads, self.size // self.heads).permute(2, 0, 3, 1, 4)
        )
        y = F.scaled_dot_product_attention(rotated(q), rotated(k), v, mask)
        return self.out(y.transpose(1, 2).flatten(2))


def feed_forward(size, activation):
    return nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 4 * size), activation, nn.Linear(4 * size, size))


class Upsampling(nn.ConvTranspose1d):
    def __init__(self, inputs, outputs, ratio, groups=1):
        super().__init__(inputs, outputs, 2 * ratio, ratio, groups=groups)

    def forward(self, x):
        return super().forward(x)[..., : -self.stride[0]]


@model(1, [3, 9], latents=(1, 512, "T"))
class MimiDecoder(nn.Module):
    """The sizes of Mimi's decoder, with 40M weights: one frame gives 80 ms at 24 kHz."""

    def __init__(self, size=512):
        super().__init__()
        self.double_rate = Upsampling(size, size, 2, groups=size)
        self.attentions = nn.ModuleList(Attention(size, 8) for _ in range(8))
        self.feeds = nn.ModuleList(feed_forward(size, nn.GELU()) for _ in range(8))
        self.first, self.last = Causal(size, 1024, 7), Causal(64, 1, 3)
        stages = list(zip((512, 256, 128, 64), (8, 6, 5, 4)))
        self.ups = nn.ModuleList(Upsampling(2 * width, width, ratio) for width, ratio in stages)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ELU(), Causal(width, width // 2, 3), nn.ELU(), Causal(width // 2, width, 1))
            for width, _ in stages
        )

    def forward(self, latents):
        x = self.double_rate(latents).transpose(1, 2)
        index = torch.arange(x.shape[1])
        age = index.view(-1, 1) - index.view(1, -1)
        for attention, feed in zip(self.attentions, self.feeds):
            x = x + attention(x, (age >= 0) & (age < 250))
            x = x + feed(x)
        x = self.first(x.transpose(1, 2))
        for up, block in zip(self.ups, self.blocks):
            x = up(F.elu(x))
            x = x + block(x)
        return self.last(F.elu(x))


@model(32, [37, 200], features=(1, 80, "T"))
class Recogniser(nn.Module):
    """A conformer of 14 layers and 22M weights, in chunks of 320 ms that each see the eight before them."""

    def __init__(self, size=256, layers=14):
        super().__init__()
        self.subsample = nn.Sequential(Causal(80, size, 3, 2), nn.ReLU(), Causal(size, size, 3, 2), nn.ReLU())
        self.feeds = nn.ModuleList(feed_forward(size, nn.SiLU()) for _ in range(2 * layers))
        self.attentions = nn.ModuleList(Attention(size, 4) for _ in range(layers))
        self.convolutions = nn.ModuleList(
            nn.Sequential(
                Causal(size, 2 * size, 1),
                nn.GLU(1),
                Causal(size, size, 15, groups=size),
                nn.SiLU(),
                Causal(size, size, 1),
            )
            for _ in range(layers)
        )
        self.tokens = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 1024), nn.LogSoftmax(-1))

    def forward(self, features):
        x = self.subsample(features).transpose(1, 2)
        chunk = torch.arange(x.shape[1]) // 8
        age = chunk.view(-1, 1) - chunk.view(1, -1)
        for layer, (attention, convolution) in enumerate(zip(self.attentions, self.convolutions)):
            x = x + self.feeds[2 * layer](x) / 2
            x = x + attention(x, (age >= 0) & (age <= 8))
            x = x + convolution(x.transpose(1, 2)).transpose(1, 2)
            x = x + self.feeds[2 * layer + 1](x) / 2
        return self.tokens(x)
