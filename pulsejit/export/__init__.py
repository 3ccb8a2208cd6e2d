"""Writing a program out for hosts that have no pulsejit."""

import gc
import os
from collections.abc import Mapping, Sequence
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
_PLUGIN_SUFFIXES = {"ladspa": (".so", ".dll", ".dylib"), "vst3": (".vst3",)}
_SUFFIXES = (*LIBRARIES, ".vst3", ".wasm", ".onnx", *NNEF)
_WORKING_BYTES = 64 << 20  # for loading a writer and running LLVM, whatever the weights


def suffix_of(path: Path, options: Mapping[str, object]) -> str:
    """The suffix that names the format, which must have each of `options`."""
    suffix = next((suffix for suffix in _SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise UsageError(f"cannot tell the format of {path}: end its name in one of {', '.join(_SUFFIXES)}")
    if path.name.lower() in (*LIBRARIES, ".vst3", ".wasm"):
        raise UsageError(f"{path} has no stem to name the library by; try amp{suffix}")
    plugin = plugin_format(suffix, options.get("format"))
    has_code = suffix in (*LIBRARIES, ".wasm")
    taken = ("cpu", "target", "format", "ranges") if plugin else ("cpu", "target") * has_code
    for name in options:
        if name not in taken:
            raise UsageError(
                f"export to {suffix} has no option {name}=; a library takes cpu= and target=, "
                'and a plug-in (.vst3, or .so with format="ladspa") also takes ranges='
            )
    return suffix


def plugin_format(suffix: str, format: object) -> str | None:
    """The kind of plug-in that a suffix and the option `format` ask for, if any."""
    if format is None:
        return "vst3" if suffix == ".vst3" else None
    if not isinstance(format, str) or suffix not in _PLUGIN_SUFFIXES.get(format, ()):
        raise UsageError(
            f'format={format!r} does not suit {suffix}: "ladspa" is for a .so, .dll or .dylib, and "vst3" for a .vst3'
        )
    return format


def library_options(suffix: str, cpu: str | None = None, target: str | None = None) -> dict[str, str | None]:
    """The options of `compile` that give a library's code at once. By default it runs on any recent processor."""
    return {"cpu": cpu, "target": target_for(suffix, cpu, target)}


@needing_memory("to export the program")
def export(
    program: Executable,
    path: str | os.PathLike[str],
    ranges: Mapping[str, Sequence[float]] | None = None,
    **options: str | None,
) -> None:
    """Write the format that the suffix names. A library or a plug-in takes `cpu` and `target`, as `compile` does."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise UsageError(f"export takes a path, not {path!r}")
    path, given = Path(path), {name: value for name, value in options.items() if value is not None}
    suffix = suffix_of(path, given if ranges is None else {**given, "ranges": ranges})
    plugin = plugin_format(suffix, given.pop("format", None))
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
        artifact = _compiled_for(program.artifact, machine)
        if plugin:
            from pulsejit.export import plugins

            plugins.write(artifact, path, plugin, ranges)
        elif machine.wasm:
            from pulsejit.export import web

            web.write(artifact, path)
        else:
            library.write(artifact, path, shared=suffix != ".o")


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
