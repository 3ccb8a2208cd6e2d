"""Turning an object file into a shared library, with the system's C compiler."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from pulsejit.artifact.machine import Machine, host_triple, platform_of
from pulsejit.errors import UsageError


def find_linker(machine: Machine) -> list[str]:
    """A C compiler for `machine`. $CC usually names the host's, so a cross compiler comes first."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise UsageError(f"$CC is not a command: {error}") from error
    platform = platform_of(machine.triple)
    foreign = platform != platform_of(host_triple())
    commands = [[f"{platform}-gcc"], chosen] if foreign else [chosen or ["cc"]]
    for command in commands:
        if command and shutil.which(command[0]):
            return command
    raise UsageError(
        f"a .so needs a linker for {platform}, and {commands[0][0]} was not found: install it, "
        "name another C compiler in $CC, or export a .o, which needs none"
    )


def _options(machine: Machine, name: str) -> list[str]:
    """The linker's options. `name` is what hosts record as their dependency, in place of a path."""
    if machine.system == "apple":
        return ["-install_name", f"@rpath/{name}"]
    if machine.system == "windows":
        return []
    # Symbols are bound at load time, so that the first step never enters the dynamic linker.
    return ["-soname", name, "-z", "now", "--as-needed", "--eh-frame-hdr"]


def link(source: Path, library: Path, name: str, linker: list[str], machine: Machine) -> None:
    options = [word for option in _options(machine, name) for word in ("-Xlinker", option)]
    command = [*linker, "-shared", *options, "-o", str(library), str(source), "-lm"]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        raise UsageError(f"cannot link with {linker[0]}: {error.strerror or error}") from error
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()[-2000:] or "it gave no reason"
        raise UsageError(f"{linker[0]} could not link for {machine.triple}: {reason}")
