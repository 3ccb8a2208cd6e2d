"""GTCRN from wave to wave: the STFT, the network and the inverse STFT compile to one step.

python examples/gtcrn_denoiser.py gtcrn.onnx noisy.wav clean.wav

The model is the streaming export of github.com/Xiaobin-Rong/gtcrn, which takes one frame a call.
"""

import argparse

import pulsejit
from pulsejit import audio


def denoiser(path: str) -> pulsejit.Graph:
    """The three caches are found by their names, so this suits a retrained copy too."""
    return audio.spectral(path, 512, 256, "sqrt-hann", rate=16000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Denoise a recording with GTCRN.")
    for name in ("model", "noisy", "clean"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    program = pulsejit.compile(denoiser(arguments.model), pulse=256)
    audio.run(program, arguments.noisy, arguments.clean)
    print(f"wrote {arguments.clean}; live, it would be {program.outputs[0].delay_ms:g} ms late")
