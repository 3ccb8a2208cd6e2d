"""Small relatives of published architectures, with the length arithmetic that such models carry."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from bench.own_models.parts import Causal, model


def rotated(x):
    """Rotary positions for [batch, head, time, feature]."""
    half = int(x.shape[-1]) // 2
    angles = torch.arange(x.shape[2]).float()[:, None] * 1e-4 ** (torch.arange(half).float() / half)
    even, odd = x[..., ::2], x[..., 1::2]
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


class WholeFrames(nn.Conv1d):
    """A causal convolution that pads its end until the last frame is full."""

    def forward(self, x):
        (kernel,), (stride,) = self.kernel_size, self.stride
        frames = x.shape[-1] / stride
        frames = frames.ceil().long() if torch.is_tensor(frames) else math.ceil(frames)
        return super().forward(F.pad(x, (kernel - stride, frames * stride - x.shape[-1])))


@model(20, [7, 413], audio=(1, 1, "T"))
class TransformerCodec(nn.Module):
    """Mimi-like: strided convolutions around a rotary transformer with a context of 12 frames."""

    def __init__(self, size=64):
        super().__init__()
        self.down = nn.Sequential(WholeFrames(1, 24, 8, 4), nn.ELU(), WholeFrames(24, size, 10, 5))
        self.norm, self.qkv = nn.LayerNorm(size), nn.Linear(size, 3 * size, bias=False)
        self.out, self.scale = nn.Linear(size, size), nn.Parameter(torch.rand(size))
        self.up = nn.ModuleList([nn.ConvTranspose1d(size, 24, 10, 5), nn.ConvTranspose1d(24, 1, 8, 4)])

    def forward(self, audio):
        x = self.down(audio).transpose(1, 2)
        q, k, v = self.qkv(self.norm(x)).view(1, -1, 3, 4, 16).permute(2, 0, 3, 1, 4)
        index = torch.arange(x.shape[1])
        age = index.view(-1, 1) - index.view(1, -1)
        y = F.scaled_dot_product_attention(rotated(q), rotated(k), v, (age >= 0) & (age < 12))
        x = (x + self.scale * self.out(y.transpose(1, 2).flatten(2))).transpose(1, 2)
        for layer in self.up:
            x = layer(F.elu(x))
            x = x[..., : x.shape[-1] - layer.stride[0]]
        return x[..., : audio.shape[-1]]


class SmoothSnake(nn.Module):
    """Snake at twice the rate, between low-pass filters."""

    def __init__(self, size):
        super().__init__()
        self.alpha, self.beta = (nn.Parameter(torch.randn(size, 1) / 4) for _ in range(2))
        taps = torch.kaiser_window(12, False, 5.0) * torch.sinc((torch.arange(12) - 5.5) / 2)
        self.register_buffer("taps", (taps / taps.sum()).view(1, 1, 12))

    def forward(self, x):
        size = self.alpha.shape[0]
        taps = self.taps.expand(size, -1, -1)
        x = 2 * F.conv_transpose1d(F.pad(x, (5, 5), "replicate"), taps, stride=2, groups=size)[..., 15:-15]
        x = x + torch.sin(x * self.alpha.exp()).pow(2) / (self.beta.exp() + 1e-9)
        return F.conv1d(F.pad(x, (5, 6), "replicate"), taps, stride=2, groups=size)


@model(1, [1, 26], mel=(1, 40, "T"))
class AntiAliasedVocoder(nn.Module):
    """BigVGAN-like: weight-normalised upsampling, and averaged branches of filtered activations."""

    def __init__(self):
        super().__init__()
        normed = nn.utils.parametrizations.weight_norm
        self.first, self.last = normed(nn.Conv1d(40, 64, 7, padding=3)), nn.Conv1d(16, 1, 7, padding=3)
        self.ups = nn.ModuleList(normed(nn.ConvTranspose1d(2 * n, n, 8, 4, 2)) for n in (32, 16))
        self.branches = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(SmoothSnake(n), nn.Conv1d(n, n, k, dilation=d, padding=k // 2 * d))
                for k, d in ((3, 1), (7, 3))
            )
            for n in (32, 16)
        )

    def forward(self, mel):
        x = self.first(mel)
        for up, branches in zip(self.ups, self.branches):
            x = up(x)
            x = sum(x + branch(x) for branch in branches) / len(branches)
        return self.last(x).clamp(-1, 1)


@model(8, [9, 101], feats=(1, "T", 40))
class MultiRateEncoder(nn.Module):
    """Zipformer-like: stacks at a half and a quarter of the rate, with a bypass around each."""

    factors = (2, 4)

    def __init__(self, size=64):
        super().__init__()
        self.first = nn.Conv1d(40, size, 3, 2)
        self.mixes = nn.ParameterList(torch.randn(factor) for factor in self.factors)
        self.bypass, self.centre = nn.Parameter(torch.rand(size)), nn.Parameter(torch.randn(size) / 8)
        self.qkv = nn.ModuleList(nn.Linear(size, 3 * size) for _ in self.factors)
        self.convs = nn.ModuleList(Causal(size, size, 7, groups=size) for _ in self.factors)

    def forward(self, feats):
        x = self.first(feats.transpose(1, 2)).permute(2, 0, 1)
        for factor, mix, qkv, conv in zip(self.factors, self.mixes, self.qkv, self.convs):
            length, batch, size = x.shape
            count = (length + factor - 1) // factor
            y = torch.cat([x, x[length - 1 :].expand(count * factor - length, batch, size)])
            y = (y.reshape(count, factor, batch, size) * mix.softmax(0)[:, None, None]).sum(1)
            q, k, v = qkv(y).transpose(0, 1).chunk(3, -1)
            chunk = torch.arange(count) // (4 // factor)
            hidden = (chunk > chunk[:, None]) | (chunk < chunk[:, None] - 4)
            y = y + ((q @ k.transpose(1, 2)).masked_fill(hidden, -1e9).softmax(-1) @ v).transpose(0, 1)
            y = y + conv((F.softplus(y - 1) - 0.08 * y).permute(1, 2, 0)).permute(2, 0, 1)
            y = y * (y - self.centre).pow(2).mean(-1, keepdim=True) ** -0.5
            y = y.unsqueeze(1).expand(count, factor, batch, size).reshape(count * factor, batch, size)
            x = x + (y[:length] - x) * self.bypass
        return x.transpose(0, 1)


@model(4, [3, 77], mel=(2, 40, "T"))
class MaskedSeparable(nn.Module):
    """QuartzNet-like, on a batch of two: spliced frames, and a length mask before each convolution."""

    def __init__(self, size=96):
        super().__init__()
        self.depthwise = nn.ModuleList(
            nn.Conv1d(n, n, k, s, k // 2, groups=n, bias=False)
            for n, k, s in ((120, 11, 2), (size, 13, 1), (size, 15, 2))
        )
        self.pointwise = nn.ModuleList(
            nn.Sequential(nn.Conv1d(n, size, 1), nn.BatchNorm1d(size), nn.ReLU()) for n in (120, size, size)
        )
        self.head = nn.Conv1d(size, 29, 1)

    def forward(self, mel):
        near = torch.arange(mel.shape[2])[:, None] + torch.tensor([-2, 0, 2])
        x = mel[..., near.clamp(0, mel.shape[2] - 1)].transpose(2, 3).flatten(1, 2)
        lengths = torch.full((2,), mel.shape[2], dtype=torch.long)
        for depthwise, pointwise in zip(self.depthwise, self.pointwise):
            beyond = torch.arange(x.shape[2]).expand(2, -1) >= lengths[:, None]
            x = pointwise(depthwise(x.masked_fill(beyond[:, None], 0)))
            lengths = torch.div(lengths - 1, depthwise.stride[0], rounding_mode="floor") + 1
        x = x.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2)
        return self.head(x).transpose(1, 2).log_softmax(-1)


@model(1, [2, 40], spec=(2, 2, "T", 17))
class TimeFrequencyGrid(nn.Module):
    """TF-GridNet-like, on a batch of two: a bidirectional LSTM in each frame, then attention over 8 frames."""

    def __init__(self, size=16):
        super().__init__()
        self.first, self.last = (
            nn.Conv2d(2, size, 3, padding=(0, 1)),
            nn.ConvTranspose2d(size, 2, 3, 1, (0, 1)),
        )
        self.norm, self.across = nn.LayerNorm(size), nn.LSTM(size, 24, batch_first=True, bidirectional=True)
        self.spread = nn.ConvTranspose1d(48, size, 3, padding=1)
        self.qkv = nn.ModuleList(nn.Sequential(nn.Conv2d(size, n, 1), nn.PReLU()) for n in (4, 4, size))

    def forward(self, spec):
        x = self.first(F.pad(spec, (0, 0, 2, 0)))
        batch, size, length, bins = x.shape
        y = self.across(self.norm(x.permute(0, 2, 3, 1)).reshape(batch * length, bins, size))[0]
        x = x + self.spread(y.transpose(1, 2)).reshape(batch, length, size, bins).transpose(1, 2)
        q, k, v = (layer(x).transpose(1, 2).flatten(2) for layer in self.qkv)
        seen = torch.ones(length, length).tril().triu(-7)
        weights = (q @ k.transpose(1, 2) / 8).masked_fill(seen == 0, -math.inf).softmax(-1)
        x = x + (weights @ v).reshape(batch, length, size, bins).transpose(1, 2)
        return self.last(x)[:, :, :length]


@model(32, [21, 333], audio=(1, 1, "T"))
class ChunkedSeparator(nn.Module):
    """Dual-path: half-overlapping chunks, attention within each, running norms and a convolution across them."""

    def __init__(self, size=32):
        super().__init__()
        self.encode, self.decode = nn.Conv1d(1, size, 8, 4, bias=False), nn.ConvTranspose1d(size, 1, 8, 4)
        self.qkv, self.masks = nn.Linear(size, 3 * size), nn.Conv2d(size, 2 * size, 1)
        self.across = nn.Conv2d(size, size, (3, 1))

    def forward(self, audio):
        x, hop = self.encode(audio).relu(), 4
        _, size, length = x.shape
        count = size * torch.arange(1, length + 1)
        mean, power = (y.sum(1, keepdim=True).cumsum(2) / count for y in (x, x * x))
        gap = 2 * hop - (hop + length % (2 * hop)) % (2 * hop)
        y = F.pad((x - mean) / (power - mean * mean + 1e-3).sqrt(), (hop, gap + hop))
        halves = [part.reshape(1, size, -1, 2 * hop) for part in (y[..., :-hop], y[..., hop:])]
        y = torch.cat(halves, 3).reshape(1, size, -1, 2 * hop)
        q, k, v = self.qkv(y.permute(0, 2, 3, 1)).chunk(3, -1)
        y = y + ((q @ k.transpose(2, 3)).softmax(-1) @ v).permute(0, 3, 1, 2)
        y = self.masks(y + self.across(F.pad(y, (0, 0, 2, 0))).tanh()).reshape(2, size, -1, 4 * hop)
        first, second = (part.reshape(2, size, -1) for part in y.chunk(2, 3))
        return self.decode(x * (first[..., hop:] + second[..., :-hop])[..., :-gap].sigmoid())
