"""Reading a model's files within the limits, with errors that name them."""

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from pulsejit import limits
from pulsejit.errors import ModelError

HEAD_BYTES = 512  # enough to tell what a file is
_NOT_MODELS: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`",
    (b"<!", b"<html", b"<head", b"<?xml"): "a web page, not a model; download the raw file instead",
}


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any ModelError from the block."""
    try:
        yield
    except ModelError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def guarded() -> Iterator[None]:
    """Values of the wrong size or range, which no check foresaw, are faults of the file too."""
    try:
        yield
    except RecursionError as error:
        raise ModelError("an expression is nested too deeply") from error
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise ModelError(f"the values do not fit together: {error}") from error


def read_unchecked(path: str | os.PathLike[str], count: int = -1) -> bytes:
    """A file, or its first `count` bytes, whatever they hold."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError("it is not a regular file")
        limits.require("the file's size in bytes", status.st_size, limits.FILE_BYTES)
        with open(path, "rb") as file:
            return file.read(count)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read it: {getattr(error, 'strerror', error)}") from error


def read_bytes(path: str | os.PathLike[str], count: int = -1) -> bytes:
    """A file, or its first `count` bytes. What a failed download leaves in a model's place is refused."""
    content = read_unchecked(path, count)
    head = content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for starts, what in _NOT_MODELS.items():
        if head.startswith(starts):
            raise ModelError(f"it is {what}")
    return content


def require_short(text: bytes | memoryview) -> None:
    """Parsed text takes tens of times its own size in memory."""
    limits.require("the text's size in bytes", len(text), limits.TEXT_BYTES)
