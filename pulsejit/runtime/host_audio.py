"""Between a host's audio, which may be int16 PCM and have several channels, and the arrays of a program's ports."""

from collections.abc import Mapping, Sequence

import numpy as np

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.errors import UsageError
from pulsejit.runtime import arguments
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.audio_ports import is_audio
from pulsejit.runtime.port_layout import channels as channels_of

_FULL_SCALE = np.float32(1 << 15)


def _is_pcm(block: object) -> bool:
    return isinstance(block, np.ndarray) and block.dtype == np.int16


def _as_pcm(audio: np.ndarray) -> np.ndarray:
    """Rounded and clipped. A NaN becomes silence."""
    clipped = np.minimum(np.maximum(audio, -1), (_FULL_SCALE - 1) / _FULL_SCALE)
    clipped[np.isnan(clipped)] = 0
    return np.rint(clipped * _FULL_SCALE).astype(np.int16)


def _is_mono(port: Port) -> bool:
    return channels_of(port) == 1


class HostAudio:
    """`channels` is None for blocks that have their ports' own shapes."""

    def __init__(self, artifact: Artifact, channels: int | None) -> None:
        if channels is not None:
            if not isinstance(channels, int | np.integer) or channels < 1:
                raise UsageError(f"channels={channels!r} is not a positive whole number")
            for port in artifact.streamed:
                if not _is_mono(port):
                    raise UsageError(
                        f"channels= is for mono models, but {port.name!r} has shape {port.shape}"
                    )
        self._artifact, self._channels = artifact, channels
        self._audio_inputs = [port.name for port in artifact.streamed if is_audio(artifact, port)]
        self._audio_outputs = [is_audio(artifact, port) for port in artifact.outputs]

    def split(self, blocks: Sequence[Argument]) -> tuple[list[Sequence[Argument]], bool]:
        """The arguments of each channel's stream, and whether the first audio input was PCM."""
        if not self._channels and not any(_is_pcm(block) or isinstance(block, Mapping) for block in blocks):
            return [blocks], False
        given = dict(arguments.by_name(self._artifact.inputs, blocks))
        pcm = any(_is_pcm(given[name]) for name in self._audio_inputs[:1])
        for name in self._audio_inputs:
            if _is_pcm(given[name]):
                given[name] = np.divide(given[name], _FULL_SCALE)
        if not self._channels:
            return [[given]], pcm
        rows = {port.name: self._rows(port, given[port.name]) for port in self._artifact.streamed}
        return [[given | {name: rows[name][i] for name in rows}] for i in range(self._channels)], pcm

    def _rows(self, port: Port, block: object) -> np.ndarray:
        """A block of [channel, frame], with each channel in the port's shape."""
        array = arguments.as_array(port, block)
        if array.ndim != 2 or len(array) != self._channels:
            raise UsageError(
                f"input {port.name!r} takes shape ({self._channels}, n), not {array.shape}; reshape or transpose it"
            )
        return array.reshape(len(array), *port.with_frames(array.shape[1]))

    def joined(self, made: Sequence[Sequence[np.ndarray | None]], pcm: bool) -> tuple[np.ndarray | None, ...]:
        """From each channel's outputs, the host's. With channels, a mono output is [channel, frame]."""
        results = []
        for port, audio, arrays in zip(self._artifact.outputs, self._audio_outputs, zip(*made)):
            block = arrays[0]
            if block is not None and self._channels:
                block = np.array([array.ravel() for array in arrays] if _is_mono(port) else arrays)
            results.append(_as_pcm(block) if pcm and audio else block)
        return tuple(results)
