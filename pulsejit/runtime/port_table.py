"""The table of int64 words by which the kernels that handle blocks know a model's ports."""

import math

from pulsejit_kernels import process

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.runtime.audio_ports import is_audio, moving, why_not_resampled


def port_table(artifact: Artifact) -> list[int]:
    """The counts that `abi` lists, and then the streamed inputs, the streamed outputs and the knobs."""
    inputs, outputs = moving(artifact.inputs), moving(artifact.outputs)
    ports = [*inputs, *outputs, *(port for port in artifact.inputs if not port.frames)]
    words = [word for port in ports for word in _described(artifact, port)]
    counts = [len(inputs), len(inputs) + len(outputs), len(ports), artifact.ticks or 1]
    return counts + (words or [0] * process.PORT_WORDS)  # an adapter always reads the first port's rate


def _described(artifact: Artifact, port: Port) -> list[int]:
    """One port's words."""
    rows, frames = (math.prod(port.shape[: port.axis]), port.frames) if port.frames else (1, 1)
    resampled = is_audio(artifact, port) and not why_not_resampled(artifact)
    words = {
        process.ADDRESS: port.address,
        process.ROWS: rows,
        process.FRAMES: frames,
        process.FRAME_BYTES: port.nbytes // rows // frames,
        process.FLOAT_BYTES: port.dtype.itemsize if port.dtype.kind == "f" else 0,
        process.DELAY: port.delay,
        process.AUDIO_RATE: int(port.rate or 0) if resampled else 0,
    }
    return [words[index] for index in range(process.PORT_WORDS)]
