"""What the cache knows models and options by. Files and ONNX messages need no compiler for it."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.system import hashing


def plain(value: object) -> object:
    """With a repr that says everything, unlike an array's."""
    if isinstance(value, Mapping):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return value


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def published_digest(path: Path) -> str | None:
    """SHA-256, by which presets know files."""
    return file_digest(path, _sha256)


def file_digest(path: Path, digest: Callable[[Path], str] = hashing.of_file) -> str | None:
    try:
        if not path.is_file():
            return None
        limits.require(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
        return digest(path)
    except OSError:
        return None


def bytes_digest(model: object) -> str | None:
    """Of a file or of an ONNX message, which are equal if the one was parsed from the other."""
    if hasattr(model, "SerializeToString"):
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    return published_digest(Path(model)) if isinstance(model, str | os.PathLike) else None


def content(model: object) -> object:
    """Changes whenever the model does. A file that cannot be read is left for its reader to explain."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        folder = path.parent if path.name == "graph.nnef" else path
        if os.path.isdir(folder) and (folder / "graph.nnef").is_file():
            return [(str(file.relative_to(folder)), file_digest(file)) for file in sorted(folder.rglob("*"))]
        return path.suffix.lower(), file_digest(path)
    if digest := bytes_digest(model):
        return digest
    from pulsejit.graph import Graph
    from pulsejit.passes.simplify.expand import expand

    if not isinstance(model, Graph):
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    # A user's op is known only by its expansion, and options refer to labels.
    labels = {name: wire.name for name, wire in model.labels.items()}
    return expand(model).fingerprint(), model.fingerprint(), labels, model.notes.get("variables")
