"""Reading a model's files within the limits, with errors that name them."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from pulsejit import limits
from pulsejit.errors import ModelError


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any ModelError from the block."""
    try:
        yield
    except ModelError as error:
        error.args = (f"{place}: {error}",)
        raise


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError("it is not a file")
        limits.require("the file's size in bytes", status.st_size, limits.FILE_BYTES)
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot be read: {getattr(error, 'strerror', error)}") from error
