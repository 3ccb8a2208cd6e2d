"""Turning an object file into a shared library, with the `link` extra or else with a C compiler."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from pulsejit.artifact.machine import Machine, host_triple, platform_of
from pulsejit.errors import UsageError
from pulsejit.export.library import linkers
from pulsejit.export.library.objects import ObjectFile
from pulsejit.export.library.tools import Workshop, zig_folder
from pulsejit.system.extras import how_to_install
from pulsejit.system.files import replacing

_INSTALL = how_to_install("link")
_SYSTEM_LINKERS = {"linux": linkers.elf, "windows": linkers.pe, "apple": linkers.mach_o}

Linker = Callable[[Workshop, Sequence[str], PurePosixPath, Sequence[str]], None]


def require_linker(machine: Machine) -> Linker | list[str]:
    """One of the `link` extra's, or the command of a C compiler. $CC wins for the host's own platform."""
    linker = linkers.wasm if machine.wasm else _SYSTEM_LINKERS.get(machine.system)
    platform = platform_of(machine.triple)
    if machine.wasm or machine.system == "windows":
        if linker and zig_folder():
            return linker
        raise UsageError(f"a library for {platform} needs a linker: {_INSTALL}")
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise UsageError(f"$CC is not a command: {error}") from error
    foreign = platform != platform_of(host_triple())
    if linker and zig_folder() and (foreign or not chosen):
        return linker
    # $CC usually names the host's compiler, so a cross compiler comes first.
    cross = f"{platform}-gcc".replace("armv7-", "arm-")  # GCC has one name for every 32-bit ARM
    commands = [[cross], chosen] if foreign else [chosen or ["cc"]]
    for command in commands:
        if command and (program := shutil.which(command[0])):
            return [os.path.abspath(program), *command[1:]]
    extra = f"{_INSTALL}; or " if linker and not zig_folder() else ""
    raise UsageError(
        f"a library for {platform} needs a linker, and {commands[0][0]} was not found: {extra}"
        "name a C compiler in $CC, or export a .o, which needs none"
    )


def link(
    code: ObjectFile,
    path: Path,
    machine: Machine,
    options: Sequence[str] = (),
    import_library: Path | None = None,
) -> None:
    """Write a shared library in the machine's format, whatever the suffix. A failure leaves what was there.

    `options` go to the linker as they are. `import_library` is what a Windows host links against.
    """
    linker, library = require_linker(machine), PurePosixPath("linked", path.name)
    with replacing(path) as new_library, tempfile.TemporaryDirectory() as folder:
        shop, inputs = Workshop(Path(folder), machine), ["model.o", *options]
        (shop.folder / library.parent).mkdir()
        code.write(shop.folder / "model.o")
        if isinstance(linker, list):
            _with_compiler(linker, shop, inputs, library)
        else:
            helpers = [linkers.helpers(shop)] if code.needs_helpers else []
            linker(shop, inputs + helpers, library, code.exports)
        shutil.move(shop.folder / library, new_library)
        if import_library:
            with replacing(import_library) as new_import_library:
                shutil.move(shop.folder / library.with_suffix(".lib"), new_import_library)


def _with_compiler(
    compiler: list[str], shop: Workshop, inputs: Sequence[str], library: PurePosixPath
) -> None:
    """Hosts record the library's name as their dependency, in place of a path."""
    if shop.machine.system == "apple":
        options = ["-install_name", f"@rpath/{library.name}"]
    else:
        options = ["-soname", library.name, "-z", "now", "--as-needed", "--eh-frame-hdr", "-Bsymbolic"]
    passed_on = [word for option in options for word in ("-Xlinker", option)]
    shop.run([*compiler, "-shared", *passed_on, "-o", str(library), *inputs, "-lm"])
