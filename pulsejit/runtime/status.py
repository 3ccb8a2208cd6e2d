"""The status word of a state, in words."""

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact


def describe_fault(artifact: Artifact, status: int, cause: int = 0) -> str | None:
    if status == abi.BAD_INDEX:
        return artifact.index_checks[cause]
    if status == abi.TOO_LONG:
        return "the signal went past the last position that the model has"
    return None
