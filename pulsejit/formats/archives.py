"""The files of a tar archive, compressed or not. An archive is never unpacked to disk."""

import gzip
import io
import posixpath
import tarfile
import zlib
from pathlib import Path

from pulsejit import limits
from pulsejit.errors import ModelError

_GZIP_MAGIC = b"\x1f\x8b"
_TAR_MAGIC = slice(257, 262)

Members = dict[str, memoryview]


def is_named_as_archive(path: Path) -> bool:
    return path.name.lower().endswith((".tar", ".tgz", ".gz"))


def is_archive(path: Path, content: bytes) -> bool:
    """The first bytes of the content are enough."""
    return content.startswith(_GZIP_MAGIC) or content[_TAR_MAGIC] == b"ustar" or is_named_as_archive(path)


def members(content: bytes) -> Members:
    """The regular files, by their paths in the archive."""
    content = _inflated(content) if content.startswith(_GZIP_MAGIC) else content
    files, source = {}, io.BytesIO(content)
    try:
        with tarfile.open(fileobj=source, mode="r:") as archive:
            for count, member in enumerate(archive):
                limits.require("the number of files", count, limits.NODES)
                if not 0 <= member.size <= len(content) - member.offset_data:
                    raise ModelError(f"the archive is cut in {member.name!r}")
                if member.isreg() and not member.issparse():
                    name = posixpath.normpath(member.name)
                    files[name] = memoryview(content)[member.offset_data :][: member.size]
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise ModelError(f"not a sound tar archive at byte {source.tell():,}: {error}") from error
    return files


def _inflated(content: bytes) -> bytes:
    result = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as source:
            while block := source.read(1 << 20):
                result.write(block)
                limits.require("the unpacked size in bytes", result.tell(), limits.FILE_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise ModelError(
            f"the compressed data is cut or corrupt past {result.tell():,} bytes: {error}"
        ) from error
    return result.getvalue()
