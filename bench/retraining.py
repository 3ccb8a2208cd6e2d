"""Seconds from a retrained PyTorch module to a running stream: `python -m bench.retraining`.

Each module is compiled once, as it would have been before the training. Its weights then change, so that
no finished program is found in the cache, but only its code.
"""

import time

import torch

import pulsejit

nn = torch.nn


class Denoiser(nn.Module):
    """An STFT, two GRU layers and an inverse STFT, with a knob: 0.9 million weights."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(512))
        self.gru, self.mask = nn.GRU(257, 256, 2, batch_first=True), nn.Linear(256, 257)

    def forward(self, wave, depth):
        spectrum = torch.stft(wave, 512, 256, window=self.window, return_complex=True)
        mask = self.mask(self.gru(spectrum.abs().log1p().mT)[0]).sigmoid().mT
        return torch.istft(spectrum * (1 - depth * mask), 512, 256, window=self.window, length=wave.shape[-1])


class Amplifier(nn.Module):
    """Ten gated, dilated convolutions."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv1d(1, 16, 1), nn.Conv1d(16, 1, 1)
        self.layers = nn.ModuleList(nn.Conv1d(16, 32, 3, dilation=2**n) for n in range(10))

    def forward(self, wave):
        x = self.first(wave)
        for layer in self.layers:
            x = x + nn.functional.glu(layer(nn.functional.pad(x, (2 * layer.dilation[0], 0))), 1)
        return self.last(x)


class Deep(nn.Module):
    """Twelve small blocks on a spectrum, each with norms, trained slopes and a GRU: many layers, but few weights."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ZeroPad2d((1, 1, 2 * n, 0)),
                nn.Conv2d(16, 16, 3, dilation=(n, 1), groups=16),
                nn.BatchNorm2d(16),
                nn.PReLU(),
                nn.Conv2d(16, 16, 1),
                nn.LayerNorm(33),
            )
            for n in range(1, 13)
        )
        self.gates = nn.ModuleList(nn.GRU(16, 16, batch_first=True) for _ in self.blocks)

    def forward(self, x):
        for block, gate in zip(self.blocks, self.gates):
            x = x + block(x) * gate(x.square().mean(-1).mT)[0].sigmoid().mT[..., None]
        return x


def train(module):
    for weight in module.parameters():
        weight.data += 0.01 * torch.randn_like(weight)


def seconds_to_stream(module, example):
    start = time.perf_counter()
    pulsejit.from_torch(module, example).stream().push(*(x.numpy() for x in example))
    return time.perf_counter() - start


def main():
    cases = [
        (Denoiser(), (torch.randn(1, 16000), torch.ones(1))),
        (Amplifier(), (torch.randn(1, 1, 4000),)),
        (Deep(), (torch.randn(1, 16, 40, 33),)),
    ]
    for module, example in cases:
        train(module)
        first = seconds_to_stream(module, example)
        train(module)
        print(
            f"{type(module).__name__}: {first:.2f} s at first, {seconds_to_stream(module, example):.2f} s retrained"
        )


if __name__ == "__main__":
    main()
