"""A program as a C library: an object or a shared library, and its header."""

import re
from pathlib import Path

from pulsejit.artifact.artifact import Artifact
from pulsejit.export.library import linking
from pulsejit.export.library.header import header
from pulsejit.export.library.interface import Interface
from pulsejit.system.files import replacing, require_writable


def identifier(stem: str) -> str:
    """The prefix of a library's symbols. C reserves names that begin with an underscore."""
    name = re.sub(r"[^A-Za-z0-9]", "_", stem)
    return name if name[:1].isalpha() else f"model_{name}"


def write(artifact: Artifact, path: Path, shared: bool) -> None:
    header_path, name = path.with_suffix(".h"), identifier(path.stem)
    # Two renames cannot be one, so what could fail the second is ruled out before the first.
    for target in (path, header_path):
        require_writable(target)
    linker = linking.find_linker(artifact.machine) if shared else None
    code = linking.object_code(Interface(artifact, name).module, artifact)
    if linker:
        code = linking.shared_library(code, linker, artifact.machine)
    with replacing(header_path) as new_header:
        new_header.write_text(header(artifact, name), encoding="ascii")
        with replacing(path) as new_library:
            new_library.write_bytes(code)
