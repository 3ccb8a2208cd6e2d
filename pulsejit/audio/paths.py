"""Checking an output's path before any work is done for it."""

import os
from pathlib import Path
from typing import Any

from pulsejit.errors import UsageError


def require_writable(output: str | os.PathLike[str], *inputs: Any, folder: bool = False) -> None:
    """Refuse an output that would replace one of `inputs`, under whatever name, or a folder that holds one.

    Inputs that are not paths are ignored. `folder` allows the output to be a folder.
    """
    target = Path(os.path.realpath(output))
    for name in inputs:
        if isinstance(name, str | os.PathLike) and os.path.exists(name) and target.exists():
            source = Path(os.path.realpath(name))
            if target.samefile(source) or target in source.parents or source in target.parents:
                raise UsageError(f"writing {output} would overwrite the input {name}; choose another name")
    if not target.parent.is_dir():
        raise UsageError(f"cannot write {output}: there is no folder {target.parent}")
    if target.exists() and not target.is_file() and not (folder and target.is_dir()):
        raise UsageError(f"cannot write {output}: it is not a regular file")
