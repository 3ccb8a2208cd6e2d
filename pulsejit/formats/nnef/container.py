"""The files of a model, in a folder or in a tar archive."""

import contextlib
import gzip
import hashlib
import io
import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

from pulsejit import limits
from pulsejit.errors import ModelError, UsageError
from pulsejit.formats import archives
from pulsejit.formats.contents import read_bytes
from pulsejit.system.files import replacing, within

GRAPH = "graph.nnef"
QUANTISATION = "graph.quant"
_DIGEST_DIGITS = 20

# The content of a model's file, by its name relative to the graph; None if there is no such file.
Files = Callable[[str], bytes | memoryview | None]


def open_model(path: Path) -> Files:
    """`path` is a folder, an archive, or the text of a graph with its tensors beside it."""
    if os.path.isdir(path):
        return _folder(path)
    content = read_bytes(path)
    if archives.is_archive(path, content):
        return in_archive(archives.members(content))
    beside = _folder(path.parent)
    return lambda name: content if name == GRAPH else beside(name)


def _folder(path: Path) -> Files:
    total = 0

    def read(name: str) -> bytes | None:
        nonlocal total
        if not within(path, name):
            raise ModelError("it lies outside the model's folder")
        if not os.path.exists(path / name):
            return None
        content = read_bytes(path / name)
        total += len(content)
        limits.require("the model's size in bytes", total, limits.FILE_BYTES)
        return content

    return read


def in_archive(files: archives.Members) -> Files:
    # An archive of the folder itself has the model one level down.
    roots = sorted((name[: -len(GRAPH)] for name in files if posixpath.basename(name) == GRAPH), key=len)
    if len(roots) > 1 and roots[0]:
        raise ModelError(f"the archive holds several models, in {roots[0]!r} and {roots[1]!r}")
    root = roots[0] if roots else ""
    return {name.removeprefix(root): data for name, data in files.items() if name.startswith(root)}.get


def label_of(content: bytes) -> str:
    """Tensor files are named by their content, so writing new ones never harms an older graph."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_DIGITS]


def save(path: Path, text: str, tensors: Mapping[str, bytes]) -> None:
    files = {f"{label}.dat": content for label, content in tensors.items()} | {GRAPH: text.encode()}
    if not archives.is_named_as_archive(path):
        _save_folder(path, files)
        return
    with replacing(path) as temporary, contextlib.ExitStack() as stack:
        target: io.BufferedIOBase = stack.enter_context(open(temporary, "wb"))
        if not path.name.lower().endswith(".tar"):
            # With no name and no time in it, equal graphs give equal bytes.
            target = stack.enter_context(gzip.GzipFile("", "wb", 1, target, mtime=0))
        archive = stack.enter_context(tarfile.open(fileobj=target, mode="w"))
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _save_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """The graph goes last: replacing it is the one step that switches from the old model to the new."""
    try:
        existed = path.exists()
        path.mkdir(exist_ok=True)
        before = {entry.name for entry in path.iterdir()}
    except OSError as error:
        raise UsageError(f"cannot write the folder {path}: {error.strerror}") from error
    if before and (GRAPH not in before or QUANTISATION in before):
        raise UsageError(f"cannot write {path}: the folder holds other files; give an empty or a new one")
    unwanted = set(files) - before
    try:
        for name, content in files.items():
            with replacing(path / name) as temporary:
                temporary.write_bytes(content)
        ours = re.compile(rf"[0-9a-f]{{{_DIGEST_DIGITS}}}\.dat")
        unwanted = set(filter(ours.fullmatch, before)) - set(files)
    finally:
        with contextlib.suppress(OSError):
            for name in unwanted:
                (path / name).unlink(missing_ok=True)
            if not existed:
                path.rmdir()  # fails unless the write did
