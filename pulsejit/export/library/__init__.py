"""A program as a C library: an object or a shared library, and its header."""

import re
from pathlib import Path

from pulsejit.artifact.artifact import Artifact
from pulsejit.export.library import linking
from pulsejit.export.library.header import header
from pulsejit.export.library.interface import Interface
from pulsejit.export.library.objects import object_file
from pulsejit.export.library.support import supported_ir
from pulsejit.system.files import replacing, require_writable


def identifier(stem: str) -> str:
    """The prefix of a library's symbols. C reserves names that begin with an underscore."""
    name = re.sub(r"[^A-Za-z0-9]", "_", stem)
    return name if name[:1].isalpha() else f"model_{name}"


def write(artifact: Artifact, path: Path, shared: bool) -> None:
    """A shared library for Windows comes with its import library, as a .lib."""
    header_path, name, machine = path.with_suffix(".h"), identifier(path.stem), artifact.machine
    import_library = path.with_suffix(".lib") if shared and machine.system == "windows" else None
    # Several renames cannot be one, so what could fail a later one is ruled out before the first.
    for target in filter(None, (path, header_path, import_library)):
        require_writable(target)
    if shared:
        linking.require_linker(machine)
    modules = [str(Interface(artifact, name).module), supported_ir(f"{name}_supported", machine)]
    code = object_file(modules, artifact)
    with replacing(header_path) as new_header:
        new_header.write_text(header(artifact, name), encoding="ascii")
        if shared:
            linking.link(code, path, machine, import_library=import_library)
        else:
            with replacing(path) as new_object:
                code.write(new_object)
