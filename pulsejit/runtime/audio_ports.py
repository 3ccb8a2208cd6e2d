"""Which of a program's ports carry audio, and the rates at which a host may run them."""

import math
from collections.abc import Sequence

import numpy as np

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.errors import UsageError

HOST_RATES = range(1000, 768_001)
MOST_CHANNELS = 32  # of a wave
_LOWEST_AUDIO_RATE = 4000  # an output that is slower than this, and than the input, holds features


def moving(ports: Sequence[Port]) -> list[Port]:
    """The ports for which native code takes a block: those that stream and are not empty."""
    return [port for port in ports if port.frames and port.nbytes]


def interleaving(port: Port) -> int:
    """The channels that lie side by side, on axes after time. Those on axes before it are rows."""
    return math.prod(port.shape[(port.axis or 0) + 1 :])


def holds_features(channels: int, rate: float | None = None) -> bool:
    """Whether frames of this many values are too wide for a wave, or too slow if their rate is known."""
    return channels > MOST_CHANNELS or bool(rate and rate < HOST_RATES.start)


def is_audio(artifact: Artifact, port: Port) -> bool:
    """Whether a port streams float32, as fast as the first streamed input or at an audible rate."""
    if not (artifact.streamed and port.frames):
        return False
    fast = port.frames >= artifact.streamed[0].frames or (port.rate or 0) >= _LOWEST_AUDIO_RATE
    return bool(fast and port.nbytes and port.dtype == np.float32)


def why_not_resampled(artifact: Artifact) -> str | None:
    """The reason why a program with a streamed input can run only at its own rate, if there is one."""
    first = artifact.streamed[0]
    if not first.rate:
        return "the model's own rate is not known; compile it with rate="
    for port in artifact.streamed:
        if not is_audio(artifact, port) or port.frames != first.frames:
            return f"input {port.name!r} is not float32 audio at {first.rate:g} Hz"
    for port in (first, *artifact.outputs):
        rate = port.rate or 0
        if is_audio(artifact, port) and (rate % 1 or int(rate) not in HOST_RATES):
            return f"{port.name!r} has {rate:g} frames a second, which is not a sample rate"
    return None


def host_rates(artifact: Artifact) -> range:
    """The rates at which a native host may run a program. One that has no rate runs as it is, at any."""
    rate = artifact.streamed[0].rate
    if rate and why_not_resampled(artifact):
        return range(math.ceil(rate), math.floor(rate) + 1)
    return HOST_RATES


def audio_ports(artifact: Artifact) -> tuple[Port, Port]:
    """Of a model from wave to wave: its one streamed input, and the first output that a host can play."""
    inputs = artifact.streamed
    if len(inputs) != 1 or inputs[0].dtype != np.float32:
        found = ", ".join(f"{port.name!r} ({port.dtype})" for port in inputs) or "none"
        raise UsageError(f"a host's audio feeds one streamed float32 input, but the model has {found}")
    playable = [port for port in artifact.outputs if is_audio(artifact, port)]
    in_step = [port for port in playable if port.frames == inputs[0].frames]
    if in_step or (playable and not why_not_resampled(artifact)):
        return inputs[0], (in_step or playable)[0]
    raise UsageError(
        f"no output has a float32 frame for each frame of {inputs[0].name!r}, so there is nothing to play; "
        "this needs a model from wave to wave"
    )
