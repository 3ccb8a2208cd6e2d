"""The kinds of architecture in the shared zoo, at sizes that nothing was tuned to."""

import torch
import torch.nn.functional as F
from torch import nn

from bench.own_models.parts import Causal, model


@model(100, [300, 2000], audio=(1, 1, "T"))
class ResizedWaveNet(nn.Module):
    def __init__(self, size=22):
        super().__init__()
        self.first, self.last = nn.Conv1d(1, size, 1), nn.Conv1d(size, 1, 1)
        self.convs = nn.ModuleList(Causal(size, size, 4, dilation=3**i) for i in (*range(6), *range(6)))
        self.mixes = nn.ModuleList(nn.Conv1d(size, size, 1) for _ in range(12))

    def forward(self, audio):
        x, head = self.first(audio), 0
        for conv, mix in zip(self.convs, self.mixes):
            z = conv(x).tanh()
            x, head = x + mix(z), head + z
        return self.last(head)


@model(48, [100, 999], audio=(1, "T", 1))
class ResizedAmp(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.last = nn.LSTM(1, 20, 2, batch_first=True), nn.Linear(20, 1)

    def forward(self, audio):
        return audio + self.last(self.lstm(audio)[0])


@model(5, [13, 201], mel=(1, 23, "T"))
class ResizedTcn(nn.Module):
    def __init__(self, size=100):
        super().__init__()
        self.first, self.last = nn.Conv1d(23, size, 1), nn.Conv1d(size, 35, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                Causal(size, size, 5, dilation=2 ** (i % 4), groups=size),
                nn.Conv1d(size, 2 * size, 1),
                nn.GLU(1),
            )
            for i in range(10)
        )

    def forward(self, mel):
        x = self.first(mel)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x).softmax(1)


@model(6, [40, 201], feats=(1, 43, "T"))
class ResizedTdnn(nn.Module):
    def __init__(self, size=330):
        super().__init__()
        shapes = ((43, 5, 1), (size, 3, 2), (size, 3, 1), (size, 3, 1))
        self.layers = nn.Sequential(
            *(nn.Sequential(nn.Conv1d(n, size, k, s), nn.ReLU(), nn.BatchNorm1d(size)) for n, k, s in shapes)
        )
        self.last = nn.Conv1d(size, 401, 1)

    def forward(self, feats):
        return self.last(self.layers(F.pad(feats, (7, 7), "replicate"))).log_softmax(1)


@model(240, [700, 3001], audio=(1, 1, "T"))
class ResizedCodec(nn.Module):
    def __init__(self):
        super().__init__()
        stages = ((12, 3), (24, 4), (48, 4), (96, 5))
        self.first, self.last, self.gru = Causal(1, 12, 5), Causal(12, 1, 5), nn.GRU(192, 192)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ELU(), Causal(n, n // 2, 3), nn.ELU(), nn.Conv1d(n // 2, n, 1))
            for n, _ in (*stages, *stages[::-1])
        )
        self.down = nn.ModuleList(Causal(n, 2 * n, 2 * s, s) for n, s in stages)
        self.up = nn.ModuleList(nn.ConvTranspose1d(2 * n, n, 2 * s, s) for n, s in stages[::-1])

    def forward(self, audio):
        x = self.first(audio)
        for block, down in zip(self.blocks, self.down):
            x = down(F.elu(x + block(x)))
        x = x + self.gru(x.permute(2, 0, 1))[0].permute(1, 2, 0)
        for block, up in zip(self.blocks[4:], self.up):
            x = up(F.elu(x))[..., : -up.stride[0]]
            x = x + block(x)
        return self.last(F.elu(x))


@model(1, [3, 41], spec=(1, 2, "T", 159))
class ResizedCrn(nn.Module):
    def __init__(self, sizes=(2, 12, 20, 36)):
        super().__init__()
        pairs = list(zip(sizes, sizes[1:]))  # noqa: RUF007
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, (2, 3), (1, 2)), nn.PReLU(b)) for a, b in pairs
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * b, a, (2, 3), (1, 2)) for a, b in pairs[::-1])
        self.gru, self.back = nn.GRU(36 * 19, 150, batch_first=True), nn.Linear(150, 36 * 19)

    def forward(self, spec):
        x, skips = spec, []
        for layer in self.down:
            skips.append(x := layer(F.pad(x, (0, 0, 1, 0))))
        x = self.back(self.gru(x.transpose(1, 2).flatten(2))[0]).unflatten(2, (36, 19)).transpose(1, 2)
        for layer in self.up:
            x = F.elu(layer(torch.cat([x, skips.pop()], 1))[:, :, :-1])
        return x * spec


@model(2, [5, 130], feats=(1, "T", 50))
class ResizedTransformer(nn.Module):
    def __init__(self, size=120):
        super().__init__()
        self.first = nn.Linear(50, size)
        self.qkv = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size)) for _ in range(3)
        )
        self.out = nn.ModuleList(nn.Linear(size, size) for _ in range(3))
        self.feed = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 300), nn.SiLU(), nn.Linear(300, size))
            for _ in range(3)
        )

    def forward(self, feats):
        x, index = self.first(feats), torch.arange(feats.shape[1])
        near = (index[:, None] >= index) & (index[:, None] - index < 100)
        for qkv, out, feed in zip(self.qkv, self.out, self.feed):
            q, k, v = qkv(x).unflatten(2, (3, 6, 20)).permute(2, 0, 3, 1, 4).unbind(0)
            x = x + out(F.scaled_dot_product_attention(q, k, v, near).transpose(1, 2).flatten(2))
            x = x + feed(x)
        return x


@model(3, [2, 19], z=(1, 80, "T"))
class ResizedVocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv1d(80, 112, 7, padding=3), nn.Conv1d(14, 1, 7, padding=3)
        self.ups = nn.ModuleList(
            nn.ConvTranspose1d(2 * n, n, 2 * s + s % 2, s, (s + 1) // 2)
            for n, s in ((56, 6), (28, 5), (14, 4))
        )
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                nn.Conv1d(n, n, k, dilation=d, padding=k // 2 * d) for k, d in ((3, 1), (7, 3), (11, 5))
            )
            for n in (56, 28, 14)
        )

    def forward(self, z):
        x = self.first(z)
        for up, block in zip(self.ups, self.blocks):
            x = up(F.leaky_relu(x, 0.1))
            x = sum(x + conv(F.leaky_relu(x, 0.1)) for conv in block) / 3
        return self.last(F.leaky_relu(x)).tanh()
