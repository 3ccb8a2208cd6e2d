"""A compiled model."""

import os
import pickle
from functools import cached_property
from importlib import import_module
from typing import Any

from pulsejit.artifact import cache
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime import lengths
from pulsejit.runtime.adapter import Adapter
from pulsejit.runtime.native import Native
from pulsejit.runtime.pool import Pool
from pulsejit.runtime.stream import Stream


class Program:
    """Code and weights, shared by any number of streams on any number of threads."""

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
    def graph(self) -> Any:
        """The pulsed graph that was compiled."""
        return pickle.loads(self.artifact.graph)

    def stream(self) -> Stream:
        return Stream(self)

    def adapter(self, block: int | None = None) -> Adapter:
        """A stream that returns as many frames as it is given, whatever the host's block size."""
        return Adapter(self, block)

    def pool(self) -> Pool:
        if not self.lanes:
            raise UsageError("this program has no lanes; compile it with lanes=16, say")
        return Pool(self)

    def export(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write a C library (`.so`, `.o`), a state-passing `.onnx` model, or the pulsed graph as NNEF."""
        import_module("pulsejit.export").export(self, path, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        description, blobs = self.artifact.split()
        local = self.artifact.machine.local
        blobs = {name: bytes(blob) for name, blob in blobs.items()}
        return _arrived, (cache.compiler_digest(), description, blobs, self.lanes, local)

    def __repr__(self) -> str:
        ports = (
            ", ".join(f"{port.name}{list(port.shape)}" for port in side)
            for side in (self.inputs, self.outputs)
        )
        return "<Program pulse={}: {} -> {}>".format(self.pulse, *ports)


def _arrived(compiler: str, description: Any, blobs: Any, lanes: int, local: bool) -> Program:
    if compiler != cache.compiler_digest():
        raise UsageError("this program was pickled by another version of pulsejit; compile the model again")
    program = Program(Artifact.joined(description, blobs), lanes)
    if local and not program.artifact.machine.local:
        return import_module("pulsejit.api").compile(program.graph, lanes=lanes or None)
    return program
