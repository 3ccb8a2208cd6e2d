"""Small models that between them use many layers and ways to move through time."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from bench.own_models.parts import Causal, model


@model(64, [200, 1500], audio=(1, 1, "T"))
class WaveUNet(nn.Module):
    """Demucs-like: strided GLU encoder, LSTM, skips cropped to length."""

    def __init__(self, sizes=(1, 24, 48, 96)):
        super().__init__()
        pairs = list(zip(sizes, sizes[1:]))  # noqa: RUF007
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv1d(a, b, 8, 4), nn.ReLU(), nn.Conv1d(b, 2 * b, 1), nn.GLU(1))
            for a, b in pairs
        )
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv1d(b, 2 * b, 1), nn.GLU(1), nn.ConvTranspose1d(b, a, 8, 4))
            for a, b in pairs[::-1]
        )
        self.lstm = nn.LSTM(sizes[-1], sizes[-1], 2)

    def forward(self, audio):
        x, skips = F.pad(audio, (0, 212)), []
        for layer in self.down:
            skips.append(x := layer(x))
        x = self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)
        for layer in self.up:
            x = layer(x + skips.pop()[..., : x.shape[-1]])
        return x[..., : audio.shape[-1]]


@model(2, [9, 40], mel=(1, 80, "T"))
class MelGan(nn.Module):
    """Reflection padding throughout, with nearest and transposed upsampling."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv1d(80, 96, 7, padding=3, padding_mode="reflect")
        self.ups = nn.ModuleList(
            [
                nn.ConvTranspose1d(96, 48, 10, 5, padding=3, output_padding=1),
                nn.Sequential(nn.Upsample(scale_factor=4), nn.Conv1d(48, 24, 5, padding=2)),
            ]
        )
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                nn.Conv1d(n, n, 3, dilation=d, padding=d, padding_mode="reflect") for d in (1, 3, 9)
            )
            for n in (48, 24)
        )
        self.last = nn.Conv1d(24, 4, 7, padding=3, padding_mode="replicate")
        self.register_buffer("bank", torch.randn(1, 4, 63) / 16)

    def forward(self, mel):
        x = self.first(mel)
        for up, block in zip(self.ups, self.blocks):
            x = up(F.leaky_relu(x, 0.2))
            for layer in block:
                x = x + layer(F.leaky_relu(x, 0.2))
        spread = F.conv_transpose1d(self.last(x).tanh(), torch.eye(4)[:, :, None], stride=4, output_padding=3)
        return F.conv1d(F.pad(spread, (31, 31)), self.bank)


@model(1, [4, 50], spec=(1, "T", 65, 2))
class BandSplit(nn.Module):
    """Bands of unequal width, an LSTM over time per band, and a bidirectional one across bands."""

    widths = (3, 6, 8, 16, 32)

    def __init__(self, size=48):
        super().__init__()
        self.split = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(2 * w), nn.Linear(2 * w, size)) for w in self.widths
        )
        self.time, self.time_out = nn.LSTM(size, 64, batch_first=True), nn.Linear(64, size)
        self.band, self.band_out = (
            nn.LSTM(size, 32, batch_first=True, bidirectional=True),
            nn.Linear(64, size),
        )
        self.masks = nn.ModuleList(nn.Sequential(nn.Linear(size, 4 * w), nn.GLU()) for w in self.widths)

    def forward(self, spec):
        x = torch.stack([f(band.flatten(2)) for f, band in zip(self.split, spec.split(self.widths, 2))], 1)
        b, k, t, n = x.shape
        x = x + self.time_out(self.time(x.reshape(b * k, t, n))[0]).reshape(b, k, t, n)
        x = x.transpose(1, 2).reshape(b * t, k, n)
        x = (x + self.band_out(self.band(x)[0])).reshape(b, t, k, n)
        return spec * torch.cat([f(x[:, :, i]) for i, f in enumerate(self.masks)], -1).reshape(spec.shape)


@model(1, [3, 33], tokens=(1, 3, "T"))
class TokenVocoder(nn.Module):
    """Summed codebooks, ConvNeXt blocks, and an inverse STFT by matrix and fold."""

    def __init__(self, size=96, points=128):
        super().__init__()
        self.books = nn.ModuleList(nn.Embedding(64, size) for _ in range(3))
        self.mixes = nn.ModuleList(nn.Conv1d(size, size, 7, padding=3, groups=size) for _ in range(3))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size), nn.GELU(), nn.Linear(3 * size, size))
            for _ in range(3)
        )
        self.head = nn.Linear(size, points + 2)
        self.register_buffer("basis", torch.randn(points + 2, points) / points)

    def forward(self, tokens):
        x = sum(book(tokens[:, i]) for i, book in enumerate(self.books))
        for mix, block in zip(self.mixes, self.blocks):
            x = x + block(mix(x.transpose(1, 2)).transpose(1, 2))
        size, phase = self.head(x).chunk(2, -1)
        size = size.exp().clamp(max=10)
        frames = (torch.cat([size * phase.cos(), size * phase.sin()], -1) @ self.basis).transpose(1, 2)
        if torch.jit.is_tracing():  # the older exporter cannot fold to a length that varies
            return F.conv_transpose1d(frames, torch.eye(128)[:, None], stride=32)[..., 48:-48]
        return F.fold(frames, (1, (frames.shape[2] - 1) * 32 + 128), (1, 128), stride=(1, 32))[
            :, 0, :, 48:-48
        ]


@model(1, [2, 70], feats=(1, "T", 40))
class LinearAttention(nn.Module):
    """Token shift, and attention as running sums of outer products."""

    def __init__(self, size=64):
        super().__init__()
        self.first, self.mix = nn.Linear(40, size), nn.Parameter(torch.rand(size))
        self.qkv, self.out = nn.Linear(size, 3 * size), nn.Linear(size, size)
        self.feed = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 256), nn.Mish(), nn.Linear(256, size))

    def forward(self, feats):
        x = self.first(feats)
        shifted = torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)
        q, k, v = self.qkv(torch.lerp(x, shifted, self.mix)).unflatten(-1, (3, 4, -1)).unbind(2)
        q, k = F.elu(q) + 1, F.elu(k) + 1
        memory = torch.einsum("bthd,bthe->bthde", k, v).cumsum(1)
        y = torch.einsum("bthd,bthde->bthe", q, memory) / (q * k.cumsum(1)).sum(-1, keepdim=True)
        x = x + self.out(y.flatten(2))
        return x + self.feed(x)


@model(128, [50, 3000], audio=(1, 1, "T"), knobs=(1, 3))
class FilmTcn(nn.Module):
    """An effect with knobs: gated, dilated convolutions modulated by a small network, with Snake."""

    def __init__(self, size=12):
        super().__init__()
        self.convs = nn.ModuleList(Causal(size if i else 1, 2 * size, 5, dilation=4**i) for i in range(4))
        self.films = nn.ModuleList(
            nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 4 * size)) for _ in range(4)
        )
        self.alpha, self.last = nn.Parameter(torch.rand(size, 1) + 0.5), nn.Conv1d(size, 1, 1)

    def forward(self, audio, knobs):
        x = audio
        for conv, film in zip(self.convs, self.films):
            gain, shift = film(knobs).unsqueeze(-1).chunk(2, 1)
            a, b = (conv(x) * (1 + gain) + shift).chunk(2, 1)
            x = x + a.tanh() * b.sigmoid()
        return self.last(x + torch.sin(self.alpha * x) ** 2 / self.alpha)


@model(4, [21, 130], mel=(1, 1, "T", 40))
class Tagger(nn.Module):
    """Pools, squeeze-and-excite over frequency and a GRU; frame scores, and clip scores at the end."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(
                nn.Conv2d(1, 16, 3, padding=1),
                nn.BatchNorm2d(16),
                nn.Hardswish(),
                nn.MaxPool2d(2, ceil_mode=True),
            ),
            *(
                nn.Conv2d(16, 32, 3, padding="same"),
                nn.ReLU6(),
                nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            ),
        )
        self.gate, self.gru, self.head = (
            nn.Conv2d(32, 32, 1),
            nn.GRU(320, 64, batch_first=True),
            nn.Linear(64, 10),
        )

    def forward(self, mel):
        x = self.body(mel)
        x, last = self.gru((x * F.hardsigmoid(self.gate(x.mean(3, keepdim=True)))).transpose(1, 2).flatten(2))
        frames = self.head(x).sigmoid()
        return frames, (frames * frames).sum(1) / frames.sum(1) + self.head(last[0] + x[:, -1] + x.amax(1))


@model(1, [5, 60], magnitude=(1, 1, 65, "T"))
class SubBand(nn.Module):
    """A full-band GRU, then one LSTM shared by every bin and its unfolded neighbours, with a running norm."""

    def __init__(self):
        super().__init__()
        self.full, self.full_out = nn.GRU(65, 96, batch_first=True), nn.Linear(96, 65)
        self.sub, self.sub_out = nn.LSTM(8, 24, batch_first=True), nn.Linear(24, 2)

    def forward(self, magnitude):
        x = F.pad(magnitude.abs(), (0, 2))
        count = torch.arange(65, 65 * x.shape[3] + 1, 65, dtype=x.dtype)
        x = x / (x.sum(2, keepdim=True).cumsum(3) / count + 1e-3)
        whole = self.full_out(self.full(x[:, 0].transpose(1, 2))[0]).relu().permute(2, 1, 0)
        near = F.unfold(F.pad(x, (0, 0, 3, 3), mode="reflect"), (7, 1)).reshape(7, 65, -1).permute(1, 2, 0)
        return self.sub_out(self.sub(torch.cat([near, whole], -1))[0])[:, 2:] * math.sqrt(2)


@model(160, [700, 4001], audio=(1, "T"))
class MelFsmn(nn.Module):
    """A wake-word detector from the waveform: pre-emphasis, log-mel, stacked and skipped frames, memory blocks."""

    def __init__(self, size=128):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("mel", torch.rand(201, 40) / 100)
        self.first, self.last = nn.Linear(120, size), nn.Linear(size, 12)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 250), nn.ReLU(), nn.Linear(250, size)) for _ in range(3)
        )
        self.memories = nn.ModuleList(
            nn.Conv2d(size, size, (12, 1), groups=size, bias=False) for _ in range(3)
        )

    def forward(self, audio):
        x = torch.cat([audio[:, :1], audio[:, 1:] - 0.97 * audio[:, :-1]], 1)
        spectrum = torch.stft(x, 400, 80, window=self.window, return_complex=not torch.jit.is_tracing())
        power = (torch.view_as_real(spectrum) if spectrum.is_complex() else spectrum).pow(2).sum(-1)
        x = (power.transpose(1, 2) @ self.mel).clamp(min=1e-5).log10()
        x = torch.cat([x[:, :1].expand(-1, 1, -1), x, x[:, -1:]], 1)
        x = self.first(torch.cat([x[:, :-2], x[:, 1:-1], x[:, 2:]], -1)[:, ::2])
        for block, memory in zip(self.blocks, self.memories):
            y = block(x)
            x = x + y + memory(F.pad(y.transpose(1, 2)[..., None], (0, 0, 9, 2)))[..., 0].transpose(1, 2)
        return self.last(x).log_softmax(-1)


@model(40, [83, 1001], audio=(1, 1, "T"))
class ResidualQuantizer(nn.Module):
    """A codec that pads its end to whole frames by a formula, with nearest-neighbour codebooks and pixel shuffle."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([nn.Conv1d(1, 24, 10, 5), nn.Conv1d(24, 64, 16, 8)])
        self.books = nn.Parameter(torch.randn(2, 32, 64) / 4)
        self.up = nn.ModuleList([Causal(64, 24 * 8, 3), Causal(24, 5, 3)])

    def forward(self, audio):
        x = audio
        for conv in self.down:
            (stride,) = conv.stride
            x = F.elu(
                conv(
                    F.pad(x, (stride, (x.shape[-1] + stride - 1) // stride * stride - x.shape[-1]), "reflect")
                )
            )
        rest, y = x.transpose(1, 2), 0
        for book in self.books:
            chosen = F.embedding((book.pow(2).sum(1) - 2 * rest @ book.T).argmin(-1), book)
            rest, y = rest - chosen, y + chosen
        x = y.transpose(1, 2)
        for conv, factor in zip(self.up, (8, 5)):
            x = F.selu(conv(x)).unflatten(1, (-1, factor)).transpose(2, 3).flatten(2)
        return x[..., : audio.shape[-1]]


@model(2, [3, 12], mel=(1, 32, "T"), pitch=(1, 1, "T"))
class SourceFilter(nn.Module):
    """A sine source from accumulated pitch, shaped by features that are repeated and interpolated in time."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(32, 64, 5, padding=2), nn.Softplus(), nn.Conv1d(64, 16, 1))
        self.filters = nn.ModuleList(nn.Conv1d(16, 16, 3, padding=d, dilation=d) for d in (1, 2, 4, 8))
        self.register_buffer("harmonics", torch.arange(1.0, 17)[:, None])

    def forward(self, mel, pitch):
        phase = torch.cumsum(pitch.sigmoid().repeat_interleave(32, dim=2) / 256, 2) % 1
        shape = F.interpolate(self.features(mel), scale_factor=32, mode="linear")
        x = torch.sin(2 * math.pi * phase * self.harmonics) * shape
        for layer in self.filters:
            x = x + F.softsign(layer(x))
        return x.mean(1)


@model(4, [11, 90], feats=(1, "T", 48))
class AlibiEncoder(nn.Module):
    """PyTorch's own transformer layers, with chunks, a linear position bias and a table of positions."""

    def __init__(self, size=96):
        super().__init__()
        self.first, self.places = nn.Linear(48, size), nn.Parameter(torch.randn(1, 5000, size) / 4)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(size, 4, 256, batch_first=True) for _ in range(2)
        )

    def forward(self, feats):
        index = torch.arange(feats.shape[1])
        apart = index[:, None] // 4 - index // 4
        bias = (-0.1 * (index[:, None] - index).abs()).masked_fill((apart < 0) | (apart > 5), -math.inf)
        x = self.first(feats) + self.places[:, : feats.shape[1]]
        for layer in self.layers:
            x = layer.norm1(x + layer.self_attn(x, x, x, attn_mask=bias)[0])
            x = layer.norm2(x + layer.linear2(layer.linear1(x).relu()))
        return x


@model(1, [4, 45], spec=(1, 2, 64, "T"))
class ComplexUNet(nn.Module):
    """Complex convolutions with time last, attention across frequency, and a filter over past frames."""

    def __init__(self, size=16):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(1, size, (5, 2), (2, 1), (2, 0)) for _ in range(2))
        self.norm, self.attention = (
            nn.LayerNorm(2 * size),
            nn.MultiheadAttention(2 * size, 2, batch_first=True),
        )
        self.up = nn.ConvTranspose2d(4 * size, 6, (5, 2), (2, 1), (2, 0), (1, 0))

    def forward(self, spec):
        real, imaginary = F.pad(spec, (1, 0)).chunk(2, 1)
        a, b = self.down
        x = F.leaky_relu(torch.cat([a(real) - b(imaginary), a(imaginary) + b(real)], 1))
        bins = self.norm(x[0].permute(2, 1, 0))
        y = self.attention(bins, bins, bins, need_weights=False)[0].permute(2, 1, 0)[None]
        taps = self.up(torch.cat([x, y], 1))[..., 1:].tanh().unflatten(1, (2, 3))
        past = F.pad(spec, (2, 0))
        return (taps * torch.stack([past[..., i : i + spec.shape[-1]] for i in range(3)], 2)).sum(2)


@model(32, [100, 1500], mics=(1, 4, "T"))
class Beamformer(nn.Module):
    """Learned frames per microphone, averaged across them, a stacked plain RNN, and summed overlapping halves."""

    def __init__(self, size=64):
        super().__init__()
        self.frames, self.share = nn.Conv1d(1, size, 32, 16), nn.Sequential(nn.Linear(size, size), nn.PReLU())
        self.rnn, self.last = nn.RNN(2 * size, size, 2, batch_first=True), nn.Linear(size, 32)

    def forward(self, mics):
        x = self.frames(mics.transpose(0, 1)).transpose(1, 2)
        shared = self.share(x).mean(0, keepdim=True).expand_as(x)
        y = F.normalize(self.rnn(torch.cat([x, shared], -1))[0], dim=-1)
        first, second = self.last((x * y.softmax(0)).sum(0)).chunk(2, -1)
        return (F.pad(first, (0, 0, 0, 1)) + F.pad(second, (0, 0, 1, 0))).reshape(1, -1)
