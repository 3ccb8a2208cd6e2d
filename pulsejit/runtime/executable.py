"""An artifact, made ready to run."""

from functools import cached_property

from pulsejit.artifact.artifact import Artifact
from pulsejit.runtime import lengths
from pulsejit.runtime.native import Native


class Executable:
    """Code and weights, shared by any number of streams on any number of threads.

    This is the part of a `pulsejit.Program` that streams need.
    """

    def __init__(self, artifact: Artifact, lanes: int = 0) -> None:
        self.artifact, self.lanes = artifact, lanes
        self.inputs, self.outputs = artifact.inputs, artifact.outputs
        self.pulse, self.smallest_pulse = artifact.pulse, artifact.smallest_pulse
        self.state_bytes = artifact.state_bytes
        self.longest = lengths.longest(artifact)

    @cached_property
    def native(self) -> Native:
        return Native(self.artifact)

    @cached_property
    def for_long_blocks(self) -> "Executable | None":
        """The same model with a longer pulse. Only a `Program` can compile one."""
        return None
