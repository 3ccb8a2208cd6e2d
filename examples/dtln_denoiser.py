"""The two stages of DTLN, each streamed by hand, joined into one denoiser that compiles to one step.

python examples/dtln_denoiser.py model_1.onnx model_2.onnx noisy.wav clean.wav

The models are those of github.com/breizhn/DTLN.
"""

import argparse

import pulsejit
from pulsejit import audio

SIZE, HOP = 512, 128
OVERLAP = SIZE - HOP


def stage(path: str) -> pulsejit.Graph:
    """A whole-signal graph, [1, frame, feature] on both sides. The file's first input takes one frame."""
    frame, _ = pulsejit.load(path).inputs
    return pulsejit.load(path, axes={frame: 1})


def denoiser(first: str, second: str) -> pulsejit.Graph:
    graph = pulsejit.Graph()
    wave = graph.input("audio", (1, "T"))
    # With this much silence around the wave, every sample lies under four frames.
    padded = graph.pad(wave, 1, OVERLAP, SIZE - 1)
    spectrum = audio.stft(padded, SIZE, HOP, "rect", center=False)
    (mask,) = graph.call(stage(first), audio.magnitude(spectrum), name="first")
    masked = graph.irfft(spectrum * graph.unsqueeze(mask, -1), SIZE)
    (frames,) = graph.call(stage(second), masked, name="second")
    graph.output("clean", graph.slice(audio.overlap_add(frames, HOP), 1, OVERLAP, wave.shape[1]))
    return graph


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Denoise a recording with DTLN.")
    for name in ("first", "second", "noisy", "clean"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    program = pulsejit.compile(denoiser(arguments.first, arguments.second), pulse=HOP, rate=16000)
    audio.run(program, arguments.noisy, arguments.clean)
    print(f"wrote {arguments.clean}; live, it would be {program.outputs[0].delay_ms:g} ms late")
