"""What the cache knows models and options by. Files and ONNX messages need no compiler for it."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError


def plain(value: Any) -> Any:
    """With a repr that says everything, unlike an array's."""
    if isinstance(value, Mapping):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    return value


def file_digest(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        limits.require(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def content(model: Any) -> Any:
    """Changes whenever the model does. A file that cannot be read is left for its reader to explain."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        folder = path.parent if path.name == "graph.nnef" else path
        if os.path.isdir(folder) and (folder / "graph.nnef").is_file():
            return [(str(file.relative_to(folder)), file_digest(file)) for file in sorted(folder.rglob("*"))]
        return path.suffix.lower(), file_digest(path)
    if hasattr(model, "SerializeToString"):
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    from pulsejit.compiler import loading

    if not isinstance(model, loading.Graph):
        raise ModelError(f"a model is a path, a Graph or an ONNX ModelProto, not {type(model).__name__}")
    return loading.content(model)
