"""Running a linker: those in the `link` extra's wheel, or a C compiler."""

import os
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pulsejit.artifact.machine import Machine
from pulsejit.errors import UsageError
from pulsejit.system.children import NO_WINDOW


def zig_folder() -> Path | None:
    """Where the `link` extra keeps its program, if it is installed."""
    spec = find_spec("ziglang")
    return Path(spec.origin).parent if spec and spec.origin else None


class Workshop:
    """A temporary folder in which tools run. Commands name its files by relative paths."""

    def __init__(self, folder: Path, machine: Machine) -> None:
        self.folder, self.machine = folder, machine

    def run(self, command: Sequence[str], **environment: str) -> None:
        tool = Path(command[0]).name
        try:
            result = subprocess.run(
                command,
                cwd=self.folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
                creationflags=NO_WINDOW,
            )
        except OSError as error:
            raise UsageError(f"cannot link with {tool}: {error.strerror or error}") from error
        if result.returncode:
            reason = result.stderr.decode(errors="replace").strip()[-2000:] or "it gave no reason"
            raise UsageError(f"{tool} could not link for {self.machine.triple}: {reason}")

    def zig(self, *arguments: str) -> None:
        """Its caches stay in the folder, so that it leaves nothing behind."""
        caches = str(self.folder / "caches")
        self.run([f"{zig_folder()}/zig", *arguments], ZIG_GLOBAL_CACHE_DIR=caches, ZIG_LOCAL_CACHE_DIR=caches)
