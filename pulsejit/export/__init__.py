"""Writing a program out for hosts that have no pulsejit."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulsejit.artifact.machine import select
from pulsejit.compiler.cached import artifact_of
from pulsejit.errors import UsageError
from pulsejit.runtime.executable import Executable

LIBRARIES = (".so", ".o")
NNEF = (".nnef", ".nnef.tar", ".nnef.tgz", ".nnef.tar.gz")
_SUFFIXES = (*LIBRARIES, ".onnx", *NNEF)


def suffix_of(path: Path, options: Mapping[str, Any]) -> str:
    """The suffix that names the format, which must have each of `options`."""
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise UsageError(f"cannot tell the format of {path}: end its name in one of {', '.join(_SUFFIXES)}")
    if path.name.lower() in LIBRARIES:
        raise UsageError(f"{path} has no stem to name the library's functions by; try amp{suffix}")
    for name in options:
        if suffix not in LIBRARIES or name not in ("cpu", "target"):
            raise UsageError(f"export to {suffix} has no option {name}=; .so and .o take cpu= and target=")
    return suffix


def export(program: Executable, path: str | os.PathLike[str], **options: Any) -> None:
    """Write the format that the suffix names. A library takes `cpu` and `target`, as `compile` does."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise UsageError(f"export takes a path, not {path!r}")
    path, options = Path(path), {name: value for name, value in options.items() if value is not None}
    suffix = suffix_of(path, options)
    artifact = program.artifact
    # Each writer is imported only when it is needed, since each takes a while.
    if suffix in NNEF:
        from pulsejit.formats import nnef

        nnef.write(pickle.loads(artifact.graph), path)
    elif suffix == ".onnx":
        from pulsejit.export import onnx

        onnx.write(program, path)
    else:
        from pulsejit.export import library

        if options.get("cpu", "native") != "native":
            options.setdefault("target", artifact.machine.triple)
        if options:
            artifact = artifact_of(pickle.loads(artifact.graph), select(**options))
        library.write(artifact, path, shared=suffix == ".so")
