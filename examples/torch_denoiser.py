"""A small denoiser, from an ordinary PyTorch module to a stream. Needs `pip install ".[torch]"`.

python examples/torch_denoiser.py
"""

import numpy as np
import torch

import pulsejit


class Denoiser(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(256))
        self.gru, self.mask = torch.nn.GRU(129, 32, batch_first=True), torch.nn.Linear(32, 129)

    def forward(self, wave: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(wave, 256, 128, window=self.window, return_complex=True)
        hidden, _ = self.gru(spectrum.abs().log1p().transpose(1, 2))
        noise = self.mask(hidden).sigmoid().transpose(1, 2)
        return torch.istft(
            spectrum * (1 - strength * noise), 256, 128, window=self.window, length=wave.shape[1]
        )


def hissy_tones(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    clean = 0.3 * torch.sin((0.1 + 0.2 * torch.rand(count, 1)) * torch.arange(4000))
    return clean + 0.1 * torch.randn_like(clean), clean


torch.manual_seed(0)
model, strength = Denoiser(), torch.ones(1)
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for noisy, clean in map(hissy_tones, [4] * 40):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(noisy, strength), clean).backward()
    optimizer.step()

noisy, clean = hissy_tones(1)
program = pulsejit.from_torch(model, (noisy, strength), input_names=["wave", "strength"], rate=16000)
stream = program.stream()
pieces = [stream.push(block.numpy(), strength.numpy()) for block in noisy.split(160, 1)]
streamed = np.concatenate([piece for (piece,) in [*pieces, stream.flush()]], 1)

np.testing.assert_allclose(streamed, model(noisy, strength).detach(), atol=1e-5)
gain = 20 * np.log10(np.std((noisy - clean).numpy()) / np.std(streamed - clean.numpy()))
print(f"equal to the module, {program.outputs[0].delay_ms:g} ms late, with {gain:.0f} dB less hiss")
