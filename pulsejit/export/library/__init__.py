"""A program as a C library: an object or a shared library, and its header."""

import re
import tempfile
from pathlib import Path

from pulsejit.artifact.artifact import Artifact, Blob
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
    header_path, name = path.with_suffix(".h"), identifier(path.stem)
    # Two renames cannot be one, so what could fail the second is ruled out before the first.
    for target in (path, header_path):
        require_writable(target)
    linker = linking.find_linker(artifact.machine) if shared else None
    interface = [str(Interface(artifact, name).module), supported_ir(f"{name}_supported", artifact.machine)]
    pieces = object_file(interface, artifact)
    with replacing(header_path) as new_header:
        new_header.write_text(header(artifact, name), encoding="ascii")
        with replacing(path) as new_library:
            if not linker:
                _write_pieces(new_library, pieces)
                return
            with tempfile.TemporaryDirectory() as folder:
                _write_pieces(Path(folder, "model.o"), pieces)
                linking.link(Path(folder, "model.o"), new_library, path.name, linker, artifact.machine)


def _write_pieces(path: Path, pieces: list[Blob]) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
