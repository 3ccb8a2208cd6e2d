"""Writing a program out for hosts that have no pulsejit."""

import gc
import os
from collections.abc import Mapping
from pathlib import Path

from pulsejit import limits
from pulsejit.artifact import graphs
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.machine import Machine
from pulsejit.compiler.cached import artifact_of
from pulsejit.errors import UsageError
from pulsejit.export.systems import machine_for, target_for
from pulsejit.runtime.executable import Executable
from pulsejit.system.memory import needing_memory, require_headroom

LIBRARIES = (".so", ".dll", ".dylib", ".o")
NNEF = (".nnef", ".nnef.tar", ".nnef.tgz", ".nnef.tar.gz")
_SUFFIXES = (*LIBRARIES, ".onnx", *NNEF)
_WORKING_BYTES = 64 << 20  # for loading a writer and running LLVM, whatever the weights


def suffix_of(path: Path, options: Mapping[str, object]) -> str:
    """The suffix that names the format, which must have each of `options`."""
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise UsageError(f"cannot tell the format of {path}: end its name in one of {', '.join(_SUFFIXES)}")
    if path.name.lower() in LIBRARIES:
        raise UsageError(f"{path} has no stem to name the library's functions by; try amp{suffix}")
    for name in options:
        if suffix not in LIBRARIES or name not in ("cpu", "target"):
            raise UsageError(f"export to {suffix} has no option {name}=; a library takes cpu= and target=")
    return suffix


def library_options(suffix: str, cpu: str | None = None, target: str | None = None) -> dict[str, str | None]:
    """The options of `compile` that give a library's code at once. By default it runs on any recent processor."""
    return {"cpu": cpu, "target": target_for(suffix, cpu, target)}


@needing_memory("to export the program")
def export(program: Executable, path: str | os.PathLike[str], **options: str | None) -> None:
    """Write the format that the suffix names. A library takes `cpu` and `target`, as `compile` does."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise UsageError(f"export takes a path, not {path!r}")
    path, given = Path(path), {name: value for name, value in options.items() if value is not None}
    suffix = suffix_of(path, given)
    require_headroom(_WORKING_BYTES)
    # Each writer is imported only when it is needed, since each takes a while.
    if suffix in NNEF:
        from pulsejit.formats import nnef

        nnef.write(graphs.pulsed(program.artifact), path)
    elif suffix == ".onnx":
        from pulsejit.export import onnx

        onnx.write(program, path)
    else:
        from pulsejit.export import library

        _require_linkable(program.artifact)  # before it is compiled again
        machine = machine_for(suffix, program.artifact.machine, **given)
        library.write(_compiled_for(program.artifact, machine), path, shared=suffix != ".o")


def _require_linkable(artifact: Artifact) -> None:
    size = len(artifact.weights) + len(artifact.initial)
    if size > limits.LIBRARY_BYTES:
        raise UsageError(
            f"a library holds at most {limits.LIBRARY_BYTES:,} bytes of weights, since its code and data must lie "
            f"within 2 GiB of each other, and this one needs {size:,}; run it from Python, or export it as ONNX"
        )


def _compiled_for(artifact: Artifact, machine: Machine) -> Artifact:
    if machine == artifact.machine:
        return artifact
    gc.collect()  # the graphs of the first compile are cycles, and may still hold the weights
    return artifact_of(graphs.pulsed(artifact), machine)
