"""`compile` and `load`. The compiler is imported only when the cache has no answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pulsejit import limits
from pulsejit.artifact import cache
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.machine import select
from pulsejit.compiler import digests
from pulsejit.compiler.options import checked, count
from pulsejit.errors import ModelError, UsageError
from pulsejit.runtime.program import Program

if TYPE_CHECKING:
    from pulsejit.graph import Graph


_EXPORT_OPTIONS = ("time_axis", "input_names", "output_names", "dynamo")


@contextmanager
def _within_means() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ModelError(
            "the model needs more memory than this process may have; try a shorter pulse"
        ) from error
    except RecursionError as error:
        raise ModelError("the model's expressions are nested too deeply") from error


@_within_means()
def load(model: Any, **options: Any) -> "Graph":
    """The typed graph of a path, `Graph` or ONNX `ModelProto`.

    Takes the options of `compile` that shape the graph: `shapes`, `dims`, `constants`, `inputs`,
    `outputs`, `state`, `axes`, `context`, `rate` and `settle`.
    """
    from pulsejit.compiler import loading

    return loading.load(model, **checked(options))


@_within_means()
def compile(
    model: Any,
    pulse: int | None = None,
    *,
    symbol: str | None = None,
    lanes: int | None = None,
    cpu: str | None = None,
    target: str | None = None,
    width: int | None = None,
    profile: bool = False,
    progress: Callable[[str], Any] | None = None,
    **options: Any,
) -> Program:
    """Rewrite a whole-signal model to run a pulse at a time, and compile its step.

    `options` are those of `load`. `cpu` and `target` name another machine to export for, and `width`
    another vector width. `profile` times each kernel. `progress` is told of each stage of a long compile.
    """
    options = checked(options)
    pulse, lanes = count("pulse", pulse, limits.PULSE), count("lanes", lanes, limits.LANES)
    for name, value in (("symbol", symbol), ("cpu", cpu), ("target", target)):
        if value is not None and not isinstance(value, str):
            raise UsageError(f"{name}={value!r} is not a name")
    machine, report = select(cpu, target, width), progress or (lambda stage: None)
    content = digests.content(model)
    key = cache.key(content, pulse, symbol, bool(lanes), machine, bool(profile), digests.plain(options))
    if entry := cache.read(key):
        (description, files), blobs = entry
        if all(digest == digests.file_digest(Path(model).parent / name) for name, digest in files.items()):
            return Program(Artifact.joined(description, blobs), lanes or 0)

    report("reading the model")
    from pulsejit.compiler import loading
    from pulsejit.compiler.build import build

    graph = loading.load(model, **options)
    # Files that the model refers to are recorded by their place beside it, wherever it is next found.
    on_disk = isinstance(model, str | os.PathLike)
    beside = graph.properties.get("external_files", ()) if on_disk else ()
    files = {
        os.path.relpath(name, Path(model).parent.resolve()): digests.file_digest(Path(name))
        for name in beside
    }
    # If the file changed meanwhile, what was read is not what the key names.
    unchanged = not on_disk or digests.content(model) == content
    report("pulsifying")
    pulsed = loading.pulsed(graph, pulse, symbol)
    artifact = build(pulsed, machine, bool(lanes), bool(profile), report)
    if unchanged:
        description, blobs = artifact.split()
        cache.write(key, [description, files], blobs)
    return Program(artifact, lanes or 0)


def from_torch(module: Any, example: Any, pulse: int | None = None, **options: Any) -> Program:
    """Export a `torch.nn.Module` by running it on `example`, and compile it.

    `time_axis`, `input_names`, `output_names` and `dynamo` steer the export; other options are `compile`'s.
    """
    from pulsejit.formats import torch

    steering = {name: options.pop(name) for name in _EXPORT_OPTIONS if name in options}
    return compile(torch.from_torch(module, example, **steering), pulse, **options)
