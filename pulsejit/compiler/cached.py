"""Finding a model's artifact in the cache, or else compiling it. Only a miss imports the compiler."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pulsejit.artifact import cache
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.machine import Machine
from pulsejit.compiler import digests
from pulsejit.compiler.snr.budget import Budget
from pulsejit.errors import Error, ModelError, StreamError
from pulsejit.inference.options import Options
from pulsejit.runtime.executable import Executable


@contextmanager
def within_means() -> Iterator[None]:
    """Turn running out of memory or of stack, which a large model can cause anywhere, into `ModelError`."""
    try:
        yield
    except MemoryError as error:
        raise ModelError(
            "the model needs more memory than this process may have; try a shorter pulse"
        ) from error
    except RecursionError as error:
        raise ModelError("the model's expressions are nested too deeply") from error


@within_means()
def artifact_of(
    model: object,
    machine: Machine,
    pulse: int | None = None,
    symbol: str | None = None,
    options: Options | None = None,
    pooled: bool = False,
    timed: bool = False,
    report: Callable[[str], object] = lambda stage: None,
    budget: Budget | None = None,
) -> Artifact:
    """`options` are those of `load`, already checked. `report` hears of each stage as it begins."""
    options, content = options or {}, digests.content(model)
    key = cache.key(
        content, pulse, symbol, pooled, machine, timed, digests.plain(options), budget and budget.digest()
    )
    folder = Path(model).parent if isinstance(model, str | os.PathLike) else None
    if entry := cache.read(key):
        (description, files), blobs = entry
        if not folder or all(digest == digests.file_digest(folder / name) for name, digest in files.items()):
            return Artifact.joined(description, blobs)

    report("reading the model")
    from pulsejit.compiler import loading, pipeline
    from pulsejit.compiler.build import build
    from pulsejit.compiler.long_pulse import with_long_pulse

    loaded = loading.resolve(model, options, symbol, pulse)
    # Files that the model refers to are recorded by their place beside it, wherever it is next found.
    files = {
        os.path.relpath(name, folder.resolve()): digests.file_digest(Path(name))
        for name in loaded.graph.notes.get("external_files", ())
        if folder
    }
    # If the file changed meanwhile, what was read is not what the key names.
    unchanged = not folder or digests.content(model) == content
    report("pulsifying")
    try:
        streamable = None if loaded.graph.schedule else pipeline.streamable(loaded.graph, symbol)
        pulsed = pipeline.pulsed(loaded.graph, pulse, symbol, streamable)
    except StreamError as error:
        if loaded.is_one_long_call:
            error.args = (f"{error}\nIf the model is meant for calls of one length, give shapes= and axes=",)
        raise
    if budget:
        from pulsejit.compiler.snr.choosing import rounded  # which loads the libraries for audio files

        pulsed = rounded(pulsed, machine, budget, report)
    artifact = replace(build(pulsed, machine, pooled, timed, report), assumed=loaded.assumed)
    if streamable and not timed:
        artifact = with_long_pulse(artifact, streamable, loaded.graph.settle, pulsed)
    if not unchanged:
        return artifact
    description, new_blobs = artifact.split()
    cache.write(key, [description, files], new_blobs)
    if len(artifact.weights) >= cache.MAPPED_BYTES:
        del loaded, streamable, pulsed
        gc.collect()  # graphs are cycles, and these hold a copy of the weights
        if entry := cache.read(key, just_written=True):
            (description, written_files), blobs = entry
            if written_files == files:  # this process shares the mapped weights too
                return Artifact.joined(description, blobs)
    return artifact


def long_artifact_of(short: Executable) -> Artifact | None:
    """The program's model at its `long_pulse`. None if its streams cannot use that, and keep to their own."""
    key = cache.key("long pulse", short.artifact.identity, short.artifact.machine)
    if entry := cache.read(key):
        return Artifact.joined(*entry) if entry[0] else None
    from pulsejit.compiler.long_pulse import build_long

    try:
        artifact = build_long(short)
    except (Error, MemoryError):  # the longer pulse is past some limit
        return None
    cache.write(key, *artifact.split() if artifact else (None, {}))
    return artifact
