"""A program for node and browsers: WebAssembly, the ES module that loads it, and that module's types."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from urllib.parse import quote

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.codegen.library import POINTER, VOID, declare, define
from pulsejit.export.library import linking
from pulsejit.export.library.interface import PRIVATE, Interface
from pulsejit.export.library.objects import object_file
from pulsejit.export.web.description import array_class, describe
from pulsejit.export.web.packing import packed_initial
from pulsejit.runtime import arguments, lengths
from pulsejit.system.files import replacing, require_writable

_NAME = "web"  # the prefix of the native functions, by which the loader calls them
_ADAPTER_FUNCTIONS = ("size", "init", "reset", "latency", "frames", "process")
# These files are joined into one module, so each sees the names of the others.
_LOADER_PARTS = ("ports", "memory", "streams", "adapters", "mixing", "worklet", "loading")
# With the stack below the data, an overflow traps instead of overwriting the weights.
_LINKER_OPTIONS = ("--stack-first", "-z", "stack-size=262144")


def companions(path: Path) -> tuple[Path, Path]:
    """The module and its types, which are written beside a .wasm file."""
    return path.with_suffix(".mjs"), path.with_suffix(".d.mts")


def write(artifact: Artifact, path: Path) -> None:
    module_path, types_path = companions(path)
    # Several renames cannot be one, so what could fail a later one is ruled out before the first.
    for target in (path, module_path, types_path):
        require_writable(target)
    linking.require_linker(artifact.machine)
    initial = packed_initial(artifact)
    description = {**describe(artifact), "initialBytes": len(initial)}
    loader = "\n".join(_source(f"{part}.js") for part in _LOADER_PARTS)
    # The loader accepts only WebAssembly that exports this name, since another's ports would lie elsewhere.
    stamp = "stamp_" + hashlib.sha256(json.dumps([description, loader]).encode()).hexdigest()[:16]
    blank = replace(artifact, initial=b"")  # so a native reset only clears, and the loader unpacks the rest
    code = object_file(
        [_interface(blank, stamp)], blank, [*_exports(blank), stamp], {f"{_NAME}_initial": initial}
    )
    with replacing(module_path) as new_module, replacing(types_path) as new_types:
        new_module.write_text(_preamble({**description, "stamp": stamp}, path) + loader, encoding="ascii")
        new_types.write_text(_port_types(artifact) + _source("types.d.ts"), encoding="ascii")
        linking.link(code, path, artifact.machine, _LINKER_OPTIONS)


def _source(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="ascii")


def _interface(artifact: Artifact, stamp: str) -> str:
    """The C library's functions, and a step that copies nothing, since the loader writes to the ports itself."""
    interface = Interface(artifact, _NAME)
    module = interface.module
    b = define(module, f"{_NAME}_advance", VOID, [POINTER], "external")
    b.call(declare(module, PRIVATE + abi.STEP, VOID, [POINTER] * 2), [*b.function.args, interface.weights])
    b.ret_void()
    define(module, stamp, VOID, [], "external").ret_void()
    return str(module)


def _exports(artifact: Artifact) -> list[str]:
    names = ["initial", "reset", "advance"]
    if lengths.can_end(artifact):
        names.append("end")
    if artifact.streamed:
        names += [f"adapter_{name}" for name in _ADAPTER_FUNCTIONS]
    return [f"{_NAME}_{name}" for name in names]


def _preamble(description: dict[str, object], path: Path) -> str:
    """Bundlers find the .wasm file by this spelling of its URL."""
    url = json.dumps("./" + quote(path.name, errors="surrogateescape"))
    return (
        "// Written by pulsejit. The .d.mts file beside this one describes what it exports.\n\n"
        f"const MODEL = {json.dumps(description, allow_nan=False)};\n"
        f"const besideThisModule = () => new URL({url}, import.meta.url);\n\n"
    )


def _port_types(artifact: Artifact) -> str:
    def arrays(ports: Sequence[Port], fixed: str) -> str:
        """`fixed` is the type of a port that does not stream, given its array's."""
        kinds = (array_class(port) if port.frames else fixed.format(array_class(port)) for port in ports)
        return f"[{', '.join(kinds)}]"

    forms = (artifact.inputs, arguments.required(artifact.inputs))
    inputs = " | ".join(dict.fromkeys(f"readonly {arrays(ports, '{} | number')}" for ports in forms))
    knobs = " | ".join(json.dumps(port.name) for port in artifact.inputs if not port.frames)
    return (
        "// Written by pulsejit.\n\n"
        "/** One array per input, in port order. The knobs that have a starting value may be left out. */\n"
        f"export type Inputs = {inputs};\n"
        f"export type Outputs = {arrays(artifact.outputs, '{}')};\n"
        f"export type Blocks = {arrays(artifact.outputs, 'null')};\n"
        f"export type KnobName = {knobs or 'never'};\n\n"
    )
