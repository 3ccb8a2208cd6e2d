"""A compiled model, as users hold it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pulsejit.artifact import cache, graphs
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.machine import select
from pulsejit.compiler.adapter_code import native_adapter
from pulsejit.compiler.cached import artifact_of, long_artifact_of
from pulsejit.errors import UsageError
from pulsejit.runtime.adapter import Adapter
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.pool import Pool
from pulsejit.runtime.stream import Stream

if TYPE_CHECKING:
    from pulsejit.compiler.user_graph import Graph


class Program(Executable):
    """What `compile` returns. It makes streams, and writes itself out for other hosts.

    `inputs` and `outputs` are its ports. `pulse` is the size of a step, and `smallest_pulse` the least that the
    model allows. `state_bytes` is the memory of one stream. `longest` is set if a table of positions limits the
    length of a signal.
    """

    @property
    def assumed(self) -> dict[str, Any]:
        """The options that were inferred, or taken from a preset or from metadata, as `compile` takes them."""
        return copy.deepcopy(self.artifact.assumed)

    @property
    def snr(self) -> float | None:
        """How many decibels the error on `sample=` is below the worst output. None unless `snr=` was given.

        It is infinite if nothing was worth rounding. `compile(path, snr=60, sample="speech.wav").snr` is 60 or more.
        """
        return self.artifact.snr

    @property
    def formats(self) -> dict[str, str]:
        """The products that `snr=` rounded, such as `{"conv1": "int16 products"}`. All others are exact."""
        return dict(self.artifact.formats)

    @cached_property
    def graph(self) -> "Graph":
        """The pulsed graph that was compiled."""
        from pulsejit.compiler.user_graph import Graph  # needs sympy, which a warm start does not import

        return Graph.copy_of(graphs.pulsed(self.artifact))

    @cached_property
    def for_long_blocks(self) -> Executable | None:
        """The same model with a longer pulse, compiled when `push` first gets a long block."""
        artifact = long_artifact_of(self)
        return Executable(artifact) if artifact else None

    def stream(self) -> Stream:
        """A new `Stream`, at the start of a signal. Streams share the program's code and weights.

        Example:

            left, right = program.stream(), program.stream()
        """
        return Stream(self)

    def adapter(
        self, block: int | None = None, *, rate: float | None = None, channels: int | None = None
    ) -> Adapter:
        """A stream that returns as many frames as it is given, whatever the host's block size.

        `block` is a number of frames that divides every block, if the host has one. `rate` is the host's sample
        rate, to and from which audio is resampled. `channels` runs a mono model on each row of a block.
        The first adapter on a machine takes a few seconds, to compile the resampler into the cache.

        Example:

            adapter = program.adapter(rate=44100, channels=2)
            (out,) = adapter.process(np.zeros((2, 441), np.float32))  # adapter.latency frames late
        """
        return Adapter(self, native_adapter(self.native.machine), block, rate, channels)

    def pool(self) -> Pool:
        """A new `Pool`, whose streams step together. The program must have been compiled with `lanes=`.

        Example:

            lane = program.pool().open()
        """
        if not self.lanes:
            raise UsageError("this program has no lanes; compile it with lanes=16, say")
        return Pool(self)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        ranges: Mapping[str, Sequence[float]] | None = None,
        **options: str | None,
    ) -> None:
        """Write the program for a host that has no pulsejit, in the format that the suffix of `path` names.

        That is a C library (`.so`, `.dll`, `.dylib`, `.o`), a `.vst3` plug-in, a `.wasm` module, a state-passing
        `.onnx` model, or the pulsed graph as NNEF. `ranges` gives the lowest and the highest value of a plug-in's
        knobs, by name. Among the `options`, `format="ladspa"` makes a shared library a LADSPA plug-in, and `cpu=`
        and `target=` name the machine, as for `compile`.

        Example:

            program.export("amp.vst3", ranges={"gain": (0, 2)})
        """
        from pulsejit.export import export

        export(self, path, ranges, **options)

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[object, ...]]:
        description, blobs = self.artifact.split()
        local = self.artifact.machine.local
        copies = {name: bytes(blob) for name, blob in blobs.items()}
        return _unpickled, (cache.compiler_digest(), description, copies, self.lanes, local)

    def __repr__(self) -> str:
        ports = (
            ", ".join(f"{port.name}{list(port.shape)}" for port in side)
            for side in (self.inputs, self.outputs)
        )
        return "<Program pulse={}: {} -> {}>".format(self.pulse, *ports)


def _unpickled(
    compiler: str, description: dict[str, Any], blobs: dict[str, bytes], lanes: int, was_local: bool
) -> Program:
    """A program that ran where it was pickled is compiled again if this machine's processor differs."""
    if compiler != cache.compiler_digest():
        raise UsageError("this program was pickled by another version of pulsejit; compile the model again")
    program = Program(Artifact.joined(description, blobs), lanes)
    if was_local and not program.artifact.machine.local:
        return Program(artifact_of(program.graph, select(), pooled=bool(lanes)), lanes)
    return program
