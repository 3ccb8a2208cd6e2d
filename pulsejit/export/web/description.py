"""What the loader must know about a program, as data that JSON can hold."""

import math
from collections.abc import Sequence

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.errors import UsageError
from pulsejit.runtime import lengths
from pulsejit.runtime.audio_ports import holds_features, interleaving, is_audio, why_not_resampled
from pulsejit.runtime.port_layout import channels
from pulsejit.runtime.status import describe_fault

_ARRAYS = {
    "float32": "Float32Array", "float64": "Float64Array", "bool": "Uint8Array",
    "int8": "Int8Array", "int16": "Int16Array", "int32": "Int32Array", "int64": "BigInt64Array",
    "uint8": "Uint8Array", "uint16": "Uint16Array", "uint32": "Uint32Array", "uint64": "BigUint64Array",
}  # fmt: skip


def array_class(port: Port) -> str:
    """The name of the typed array that holds a port's elements."""
    if port.dtype.name not in _ARRAYS:
        raise UsageError(
            f"{port.name!r} is {port.dtype}, for which JavaScript has no array; cast it to float32"
        )
    return _ARRAYS[port.dtype.name]


def describe(artifact: Artifact) -> dict[str, object]:
    """The keys are JavaScript's names. Text from the model is only ever a value."""
    longest = lengths.longest(artifact)
    header = {"words": abi.HEADER_WORDS, "stepsRun": abi.STEPS_RUN, "status": abi.STATUS, "cause": abi.CAUSE}
    inputs = [
        {
            **described,
            "hasInitial": port.has_initial,
            "start": _parameter_start(artifact, port),
            "indices": port.indices,
            "mostFrames": port.total_frames(longest[0]) if longest and port.frames else None,
        }
        for port, described in zip(artifact.inputs, _ports(artifact, artifact.inputs))
    ]
    return {
        "pulse": artifact.pulse,
        "tickFrames": artifact.tick_frames,
        "lead": artifact.lead,
        "stateBytes": artifact.state_bytes,
        "alignment": abi.ALIGNMENT,
        "header": header,
        "inputs": inputs,
        "outputs": _ports(artifact, artifact.outputs),
        "canEnd": lengths.can_end(artifact),
        "requirements": [reason for _, _, reason in artifact.requirements],
        "limit": longest and longest[1],
        "faults": {abi.TOO_LONG: describe_fault(artifact, abi.TOO_LONG)},
        "indexChecks": artifact.index_checks,
        "whyNotResampled": why_not_resampled(artifact) if artifact.streamed else None,
    }


def _ports(artifact: Artifact, ports: Sequence[Port]) -> list[dict[str, object]]:
    return [
        {
            "index": index,
            "name": port.name,
            "dtype": port.dtype.name,
            "array": array_class(port),
            "shape": port.shape,
            "axis": port.axis,
            "frames": port.frames,
            "rows": math.prod(port.shape[: port.axis]),
            "width": 1 if port.axis is None else interleaving(port),
            "delay": port.delay,
            "rate": port.rate,
            "audio": _is_playable(artifact, port),
            "wave": _is_playable(artifact, port) and not holds_features(channels(port)),
            "address": port.address,
        }
        for index, port in enumerate(ports)
    ]


def _is_playable(artifact: Artifact, port: Port) -> bool:
    """Whether an adapter has one frame of the port for each of the host's."""
    if not port.frames or not is_audio(artifact, port):
        return False
    return port.frames == artifact.streamed[0].frames or not why_not_resampled(artifact)


def _parameter_start(artifact: Artifact, port: Port) -> float | None:
    """The starting value of a knob that can be an AudioParam, which holds one finite float32."""
    if port.frames or port.dtype != np.float32 or math.prod(port.shape) != 1:
        return None
    start = artifact.initial_value(port).item()
    return start if math.isfinite(start) else None
