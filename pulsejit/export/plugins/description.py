"""What a plug-in says of itself, in any format, and whether a program can be one."""

import uuid
from dataclasses import dataclass

from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.errors import UsageError
from pulsejit.export.plugins.parameters import Parameter, Ranges, parameters_of
from pulsejit.runtime import lengths
from pulsejit.runtime.audio_ports import MOST_CHANNELS, audio_ports, holds_features
from pulsejit.runtime.port_layout import channels

MAKER = "pulsejit"
_REMEDY = (
    "For a model of spectra, add its front end with stft= (--stft), or with front_end=True if it has a preset. "
    "Export any other model as a C library"
)
_NAMESPACE = uuid.UUID("6f1d0c52-8a47-4b39-9d5e-27c3b1e0a864")  # of every identifier, so it can never change


@dataclass(frozen=True)
class Description:
    name: str
    artifact: Artifact
    source: Port
    sink: Port
    parameters: list[Parameter]

    @property
    def identifier(self) -> uuid.UUID:
        """A project finds its plug-in by this. Only the name decides it, so it outlives retraining and upgrades."""
        return uuid.uuid5(_NAMESPACE, self.name.encode(errors="replace").decode())


def _waves(artifact: Artifact) -> tuple[Port, Port]:
    """The input and the output that a host's audio goes through."""
    try:
        ports = audio_ports(artifact)
    except UsageError as error:
        raise UsageError(f"this model cannot be a plug-in: {error}. {_REMEDY}") from error
    for port in ports:
        layered = sum(extent > 1 for extent in port.with_frames(1)) > 1
        if layered or holds_features(channels(port), port.rate):
            pace = f", {port.rate:g} times a second" if port.rate else ""
            raise UsageError(
                f"this model cannot be a plug-in: {port.name!r} has frames of {list(port.with_frames(1))}{pace}, "
                f"which is not a wave of at most {MOST_CHANNELS} channels. {_REMEDY}"
            )
    return ports


def describe(artifact: Artifact, name: str, ranges: Ranges) -> Description:
    source, sink = _waves(artifact)
    if artifact.machine.pointer_bytes != 8 or artifact.machine.system not in ("linux", "windows", "apple"):
        raise UsageError(
            f"plug-ins are for 64-bit Linux, Windows and macOS, not for {artifact.machine.triple}; "
            "export a C library for that target"
        )
    if longest := lengths.longest(artifact):
        raise UsageError(
            f"a plug-in runs for as long as its host does, but this model stops at a length of {longest[0]:,}: "
            f"{longest[1]}. Export it as a C library, and reset that between signals"
        )
    return Description(name, artifact, source, sink, parameters_of(artifact, ranges))
