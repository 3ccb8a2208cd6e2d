"""`compile` and `load`. The compiler is imported only when the cache has no answer."""

import hashlib
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pulsejit import cache, limits
from pulsejit.artifact import Artifact
from pulsejit.errors import ModelError, UsageError
from pulsejit.machine import select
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
    from pulsejit import loading

    return loading.load(model, **_checked(options))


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
    options = _checked(options)
    pulse, lanes = _count("pulse", pulse, limits.PULSE), _count("lanes", lanes, limits.LANES)
    for name, value in (("symbol", symbol), ("cpu", cpu), ("target", target)):
        if value is not None and not isinstance(value, str):
            raise UsageError(f"{name}={value!r} is not a name")
    machine, report = select(cpu, target, width), progress or (lambda stage: None)
    content = _content(model)
    key = cache.key(content, pulse, symbol, bool(lanes), machine, bool(profile), _plain(options))
    if entry := cache.read(key):
        (description, files), blobs = entry
        if all(digest == _file_digest(Path(model).parent / name) for name, digest in files.items()):
            return Program(Artifact.joined(description, blobs), lanes or 0)

    report("reading the model")
    from pulsejit import compiler, loading

    graph = loading.load(model, **options)
    # Files that the model refers to are recorded by their place beside it, wherever it is next found.
    on_disk = isinstance(model, str | os.PathLike)
    beside = graph.properties.get("external_files", ()) if on_disk else ()
    files = {os.path.relpath(name, Path(model).parent.resolve()): _file_digest(Path(name)) for name in beside}
    unchanged = not on_disk or _content(model) == content  # else what was read is not what the key names
    report("pulsifying")
    pulsed = loading.pulsed(graph, pulse, symbol)
    artifact = compiler.build(pulsed, machine, bool(lanes), bool(profile), report)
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


def _count(name: str, value: Any, most: int, least: int = 1) -> Any:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise UsageError(f"{name}={value!r} is not an integer of {least} or more")
    if int(value) > most:
        raise UsageError(f"{name}={value} is past the limit of {most:,}")
    return int(value)


_KINDS: dict[str, Any] = {
    **dict.fromkeys(("shapes", "dims", "constants", "state", "axes", "context"), (Mapping, "a dict by name")),
    **dict.fromkeys(("inputs", "outputs"), (list | tuple, "a list of names")),
    "rate": (numbers.Real, "a number"),
    "settle": (numbers.Integral, "an integer"),
}


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in _KINDS:
            raise UsageError(f"there is no option {name}=; the graph's options are {', '.join(_KINDS)}")
        kind, description = _KINDS[name]
        named = not isinstance(value, Mapping | Sequence) or all(isinstance(key, str) for key in value)
        if not isinstance(value, kind) or not named:
            raise UsageError(f"{name}= takes {description}, not {value!r}")
    if "rate" in given and not 0 < given["rate"] < float("inf"):
        raise UsageError(f"rate={given['rate']!r} is not a positive number of frames per second")
    _count("settle", given.get("settle"), limits.SETTLE, 0)
    for name, least in (("dims", 0), ("context", 0), ("axes", -limits.RANK)):
        for key, value in given.get(name, {}).items():
            _count(f"{name}[{key!r}]", "None" if value is None else value, 1 << 31, least)
    if not all(isinstance(name, str) for name in given.get("state", {}).values()):
        raise UsageError("state= maps the name of each input to the name of an output")
    if "state" not in given and ("axes" in given or "context" in given):
        raise UsageError(
            "axes= and context= describe a model streamed by hand: give state= too, even if empty"
        )
    return given


def _plain(value: Any) -> Any:
    """With a repr that says everything, unlike an array's."""
    if isinstance(value, Mapping):
        return [(key, _plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return value


def _file_digest(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        limits.require(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _content(model: Any) -> Any:
    """What the cache knows a model by. A file that cannot be read is left for its reader to explain."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        folder = path.parent if path.name == "graph.nnef" else path
        if os.path.isdir(folder) and (folder / "graph.nnef").is_file():
            return [(str(file.relative_to(folder)), _file_digest(file)) for file in sorted(folder.rglob("*"))]
        return path.suffix.lower(), _file_digest(path)
    if hasattr(model, "SerializeToString"):
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    from pulsejit import loading

    if not isinstance(model, loading.Graph):
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    return loading.content(model)
