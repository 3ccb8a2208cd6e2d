"""Writing files so that a failure leaves what was there and no input is replaced, and finding a model's own."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pulsejit.errors import UsageError


def within(folder: Path, name: str) -> Path | None:
    """Where a name from a model leads, once links are followed; None if that is outside `folder`."""
    # To resolve a name such as \\server\share, Windows would call that server and offer it the user's login.
    if "\0" in name or os.path.splitdrive(name)[0]:
        return None
    path = Path(os.path.realpath(folder / name))
    return path if path.is_relative_to(os.path.realpath(folder)) else None


def require_writable(output: str | os.PathLike[str], *inputs: object, folder: bool = False) -> None:
    """Refuse an output that would replace a device, a pipe, or one of `inputs` under whatever name.

    Inputs that are not paths are ignored. `folder` allows the output to be a folder that holds no input.
    """
    target = Path(os.path.realpath(output))
    exists = os.path.exists(target)
    for name in inputs:
        if exists and isinstance(name, str | os.PathLike) and os.path.exists(name):
            source = Path(os.path.realpath(name))
            if target.samefile(source) or target in source.parents or source in target.parents:
                raise UsageError(f"writing {output} would overwrite the input {name}; choose another name")
    if not os.path.isdir(target.parent):
        raise UsageError(f"cannot write {output}: there is no folder {target.parent}")
    if exists and not target.is_file() and not (folder and target.is_dir()):
        what = "a folder, not" if target.is_dir() else "not"
        raise UsageError(f"cannot write {output}: it is {what} a regular file")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(6)}.part{target.suffix}")
    try:
        yield temporary
        if target.exists():  # what was private stays so
            temporary.chmod(temporary.stat().st_mode & (target.stat().st_mode | stat.S_IRWXU))
        os.replace(temporary, target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
