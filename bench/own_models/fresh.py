"""The last set of models. Each streamed from both exporters the first time that it was tried."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from bench.own_models.parts import Causal, model


def snake(x, alpha):
    flat = x.reshape(x.shape[0], x.shape[1], -1)
    return (flat + (alpha + 1e-9).reciprocal() * torch.sin(alpha * flat).pow(2)).reshape(x.shape)


@model(10, [47, 403], audio=(1, 1, "T"))
class FactorisedCodec(nn.Module):
    """DAC-like: unpadded residual units cropped in the centre, and codes chosen by cosine in few dimensions."""

    def __init__(self, size=32):
        super().__init__()
        self.first, self.alphas = (
            nn.Conv1d(1, size, 7, padding=3),
            nn.Parameter(torch.rand(3, 1, size, 1) + 0.5),
        )
        self.units = nn.ModuleList(nn.Conv1d(size, size, 7, dilation=d) for d in (1, 3))
        self.down = nn.Sequential(nn.Conv1d(size, 48, 4, 2, 1), nn.ELU(), nn.Conv1d(48, 8, 10, 5, 3))
        self.book = nn.Embedding(32, 8)
        self.up = nn.Sequential(
            nn.ConvTranspose1d(8, 48, 10, 5, 3), nn.ELU(), nn.ConvTranspose1d(48, size, 4, 2, 1)
        )
        self.last = nn.Conv1d(size, 1, 7, padding=3)

    def forward(self, audio):
        x = self.first(F.pad(audio, (0, (10 - audio.shape[-1] % 10) % 10)))
        for index, unit in enumerate(self.units):
            y = unit(snake(x, self.alphas[index]))
            margin = (x.shape[-1] - y.shape[-1]) // 2
            x = x[..., margin:-margin] + y
        latent = F.normalize(self.down(x).transpose(1, 2).reshape(-1, 8))
        codes = (latent @ F.normalize(self.book.weight).t()).max(1)[1].reshape(1, -1)
        return self.last(snake(self.up(self.book(codes).transpose(1, 2)), self.alphas[2])).tanh(), codes


@model(1, [1, 45], feats=(2, "T", 32))
class GatedScan(nn.Module):
    """minGRU-like, on a batch of two: a linear recurrence in closed form, from running products and sums."""

    def __init__(self, size=48):
        super().__init__()
        self.first, self.conv = nn.Linear(32, 2 * size), nn.Conv1d(size, size, 4, padding=3, groups=size)
        self.gates, self.last = nn.Linear(size, 2 * size), nn.Linear(size, 32)
        self.gain, self.start = nn.Parameter(torch.rand(32) + 0.5), nn.Parameter(torch.randn(1, 1, size))

    def forward(self, feats):
        normed = feats * torch.rsqrt(feats.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gain
        x, side = self.first(normed).chunk(2, -1)
        x = F.silu(self.conv(x.transpose(1, 2))[..., : feats.shape[1]]).transpose(1, 2)
        gate, new = self.gates(x).chunk(2, -1)
        kept = F.pad(F.logsigmoid(3 - gate).cumsum(1), (0, 0, 1, 0)).exp()
        added = torch.cat([self.start.expand(2, -1, -1), torch.sigmoid(gate - 3) * new], 1)
        return feats + self.last((kept * (added / kept).cumsum(1))[:, 1:] * F.silu(side))


@model(8, [5, 83], feats=(1, "T", 20))
class SegmentMemory(nn.Module):
    """Emformer-like: segments attend to themselves, two frames ahead, and summaries of the three before."""

    def __init__(self, size=64):
        super().__init__()
        self.first, self.query, self.pairs = (
            nn.Linear(40, size),
            nn.Linear(size, size),
            nn.Linear(size, 2 * size),
        )
        self.last = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 16))

    def forward(self, feats):
        x = self.first(feats[:, : feats.shape[1] - feats.shape[1] % 2].reshape(1, -1, 40))
        length, size = x.shape[1:]
        segments = F.pad(x, (0, 0, 0, (length + 3) // 4 * 4 - length)).view(1, -1, 4, size)
        summaries = F.pad(segments.mean(2), (0, 0, 3, 0))
        memory = torch.stack([summaries[:, :-3], summaries[:, 1:-2], summaries[:, 2:-1]], 2)
        ahead = torch.cat([segments[:, 1:, :2], segments.new_zeros(1, 1, 2, size)], 1)
        k, v = self.pairs(torch.cat([memory, segments, ahead], 2)).chunk(2, -1)
        y = F.scaled_dot_product_attention(self.query(segments), k, v)
        return self.last(x + y.flatten(1, 2)[:, :length])


@model(64, [200, 1700], audio=(1, "T"))
class DeepFilterFromAudio(nn.Module):
    """Offline form: a transform by convolution, band gains, a complex filter with look-ahead, and the inverse."""

    def __init__(self, points=128):
        super().__init__()
        window = torch.hann_window(points).sqrt()
        basis = torch.view_as_real(torch.fft.rfft(torch.eye(points))).permute(2, 1, 0).flatten(0, 1)
        self.register_buffer("forth", (basis * window)[:, None])
        self.register_buffer("back", (torch.linalg.pinv(basis).T * window)[:, None])
        self.register_buffer("squares", (window**2).view(1, 1, -1))
        self.register_buffer("bands", torch.rand(65, 16) / 8)
        self.convs = nn.Sequential(nn.ConstantPad2d((1, 1, 2, 0), 0), nn.Conv2d(1, 8, 3, (1, 2)), nn.ReLU())
        self.grouped, self.head = nn.Parameter(torch.randn(4, 16, 16) / 4), nn.Linear(64, 16 + 20 * 6)

    def forward(self, audio):
        x = F.conv1d(F.pad(audio[:, None], (64, 64), "reflect"), self.forth, stride=64)
        spec = x.view(1, 2, 65, -1).permute(0, 3, 2, 1)
        levels = (spec.pow(2).sum(-1) @ self.bands + 1e-6).log10()[:, None]
        y = self.convs(F.pad(levels, (0, 0, -2, 2))).permute(0, 2, 3, 1).reshape(1, -1, 4, 16)
        gains, taps = self.head(torch.einsum("btgi,gih->btgh", y, self.grouped).flatten(2)).split(
            [16, 120], -1
        )
        taps, low = taps.tanh().view(1, -1, 20, 3, 2), F.pad(spec[:, :, :20], (0, 0, 0, 0, 1, 1))
        near = torch.stack([low[:, :-2], low[:, 1:-1], low[:, 2:]], 3)
        out = spec * (gains.sigmoid() @ self.bands.T)[..., None]
        out[:, :, :20, 0] = (near[..., 0] * taps[..., 0] - near[..., 1] * taps[..., 1]).sum(-1)
        out[:, :, :20, 1] = (near[..., 0] * taps[..., 1] + near[..., 1] * taps[..., 0]).sum(-1)
        frames = out.permute(0, 3, 2, 1).reshape(1, 130, -1)
        envelope = F.conv_transpose1d(torch.ones_like(frames[:, :1]), self.squares, stride=64)
        return (F.conv_transpose1d(frames, self.back, stride=64) / (envelope + 1e-8))[:, 0, 64:-64]


@model(1, [2, 50], latent=(1, 32, "T"), speaker=(1, 16, 1))
class CouplingFlow(nn.Module):
    """Glow-like: masked affine couplings with flipped channels, a speaker, and their log-determinant at the end."""

    def __init__(self, size=48):
        super().__init__()
        self.firsts = nn.ModuleList(nn.Conv1d(16, 2 * size, 5, padding=2 * d, dilation=d) for d in (1, 2, 3))
        self.voice, self.lasts = (
            nn.Conv1d(16, 6 * size, 1),
            nn.ModuleList(Causal(size, 32, 2) for _ in range(3)),
        )

    def forward(self, latent, speaker):
        lengths = torch.ones_like(latent[:, 0]).sum(1).long()
        mask = (torch.arange(latent.shape[2])[None] < lengths[:, None])[:, None].to(latent.dtype)
        x, total = latent, 0
        for first, voice, last in zip(self.firsts, self.voice(speaker).chunk(3, 1), self.lasts):
            kept, changed = x.split(16, 1)
            a, b = (first(kept) * mask + voice).chunk(2, 1)
            shift, scale = (last(a.tanh() * b.sigmoid()) * mask).split(16, 1)
            x = torch.cat([kept, shift + changed * scale.exp() * mask], 1).flip(1)
            total = total + scale.sum((1, 2))
        return x, total


@model(8, [19, 150], audio=(1, 2, "T"))
class ResamplingPyramid(nn.Module):
    """Sinc upsampling by interleaving, pooled levels that are interpolated back, and decimation."""

    def __init__(self, size=24):
        super().__init__()
        places = torch.arange(16) - 7.5
        self.register_buffer(
            "sinc", (torch.sinc(places) * torch.cos(places * math.pi / 17) ** 2).view(1, 1, -1)
        )
        self.first, self.last = nn.Conv1d(2, size, 9, 4, 4), nn.ConvTranspose1d(size, 2, 8, 4, 2)
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv1d(size, size, 5, 2, 2, groups=size), nn.PReLU(size)) for _ in range(2)
        )

    def forward(self, audio):
        length = audio.shape[-1]
        between = F.conv1d(audio.reshape(-1, 1, length), self.sinc, padding=8)[..., 1:].view(1, 2, length)
        stack = [self.first(torch.stack([audio, between], -1).view(1, 2, -1))]
        for level in self.levels:
            stack.append(level(stack[-1]))
        x = stack.pop()
        for skip in stack[::-1]:
            x = skip + F.interpolate(x, scale_factor=2, mode="nearest")[..., : skip.shape[-1]]
        y = self.last(x)
        odd = F.conv1d(y[..., 1::2].reshape(2, 1, -1), self.sinc, padding=8)[..., :-1].view(1, 2, -1)
        return ((y[..., ::2] + odd) / 2)[..., :length]
