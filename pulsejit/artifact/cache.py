"""The compile cache: private to its user, bounded, and disposable. Any failure here is just a miss."""

import hashlib
import json
import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs

from pulsejit.artifact.abi import ALIGNMENT
from pulsejit.errors import Error
from pulsejit.system import hashing
from pulsejit.system.files import replacing
from pulsejit.system.privacy import create_private, is_private

MOST_BYTES = 8 << 30
MAPPED_BYTES = 64 << 20  # a smaller entry is copied, so that its weights can have huge pages
_SUFFIX = ".pulsejit"
_DIGEST = 32


def folder() -> Path:
    return Path(os.environ.get("PULSEJIT_CACHE_DIR") or platformdirs.user_cache_dir("pulsejit"))


@cache
def compiler_digest() -> str:
    """Changes whenever the compiler's own code does."""
    digest = hashlib.sha256()
    for package in ("pulsejit", "pulsejit_kernels"):
        spec = find_spec(package)
        assert spec and spec.origin
        for path in sorted(Path(spec.origin).parent.rglob("*")):
            if path.suffix in (".py", ".lark", ".nnef"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _numba_version() -> str | None:
    """From its package's records, since a warm start does not import Numba."""
    try:
        return metadata.version("numba")
    except metadata.PackageNotFoundError:
        return None


def key(*parts: object) -> str:
    """A name for what these parts, which must have faithful reprs, compile to."""
    tools = (compiler_digest(), llvmlite.__version__, _numba_version(), sys.version_info[:2])
    return hashlib.sha256(repr((tools, parts)).encode()).hexdigest()


def read(name: str, just_written: bool = False) -> tuple[Any, dict[str, memoryview]] | None:
    """The description, as JSON gives it, and the blobs.

    A large entry is mapped, so that processes share it. That is safe because an entry is never written in place:
    one that is replaced or removed lives on for whoever has it mapped, and Windows refuses to do either.
    """
    path = folder() / (name + _SUFFIX)
    try:
        with path.open("rb") as file:
            if not is_private(file.fileno()):  # entries hold native code
                return None
            is_large = os.fstat(file.fileno()).st_size >= MAPPED_BYTES
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
    except (OSError, ValueError):
        return None
    view = memoryview(content)
    # Checking an entry that was just written would bring it into memory beside its source.
    if not just_written and _digest(name, [view[_DIGEST:]]) != content[:_DIGEST]:
        return None
    with suppress(OSError):
        os.utime(path)
    at = content.find(b"\n", _DIGEST) + 1
    description, sizes = json.loads(content[_DIGEST:at])
    blobs = {}
    for label, size in sizes.items():
        start = at + -at % ALIGNMENT
        blobs[label], at = view[start : start + size], start + size
    return description, blobs


def write(name: str, description: object, blobs: Mapping[str, bytes | memoryview]) -> None:
    """An entry is | digest of its name and the rest | a line of JSON | the blobs, each aligned |."""
    header = json.dumps([description, {label: len(blob) for label, blob in blobs.items()}]).encode() + b"\n"
    parts: list[bytes | memoryview] = [header]
    size = _DIGEST + len(header)
    for blob in blobs.values():
        parts += [bytes(-size % ALIGNMENT), blob]
        size += -size % ALIGNMENT + len(blob)
    if size > MOST_BYTES:  # it would push out every other entry, and then itself
        return
    with suppress(OSError, Error):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder() / (name + _SUFFIX)) as temporary:
            create_private(temporary)
            with temporary.open("r+b") as file:
                file.writelines([_digest(name, parts), *parts])
        _trim(MOST_BYTES)


def _digest(name: str, parts: Sequence[bytes | memoryview]) -> bytes:
    digest = hashing.hasher(sum(map(len, parts)))
    for part in (name.encode(), *parts):
        digest.update(part)
    return digest.digest(_DIGEST)


def entries() -> list[os.DirEntry[str]]:
    """Every file of the cache, with any that a killed writer left. Other files in the folder are not ours."""
    try:
        with os.scandir(folder()) as found:  # every write lists them all, which `Path.glob` is slow at
            return [entry for entry in found if entry.name.endswith(_SUFFIX) and entry.is_file()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _trim(most: int) -> tuple[int, list[OSError]]:
    """Remove the entries used longest ago, down to `most` bytes. Returns the bytes freed, and why any stayed."""
    found, failures = [], []
    for file in entries():
        with suppress(FileNotFoundError):
            found.append((file.stat(), file))
    total, freed = sum(status.st_size for status, _ in found), 0
    for status, file in sorted(found, key=lambda entry: entry[0].st_mtime):
        if total - freed > most:
            try:
                Path(file).unlink(missing_ok=True)
                freed += status.st_size
            except OSError as error:  # as on Windows, while any process has it mapped
                failures.append(error)
    return freed, failures


def clear() -> int:
    """Empty the cache; returns the bytes freed. An entry that cannot be removed does not save the others."""
    try:
        freed, failures = _trim(-1)
        if failures:
            raise failures[0]
    except OSError as error:
        raise Error(f"cannot clear the cache in {folder()}: {error.strerror}") from error
    return freed
