"""The folder that a VST3 plug-in is. It can hold a library for each of several systems.

amp.vst3/Contents/Info.plist              macOS needs it, and it shows that pulsejit wrote the bundle
                  x86_64-linux/amp.so
                  x86_64-win/amp.vst3
                  MacOS/amp
"""

import os
import plistlib
import secrets
import shutil
from importlib.metadata import version
from pathlib import Path
from xml.parsers.expat import ExpatError

from pulsejit.artifact.machine import Machine
from pulsejit.errors import UsageError
from pulsejit.export.library import linking
from pulsejit.export.plugins import vst3
from pulsejit.export.plugins.description import Description
from pulsejit.system.files import require_writable

_PLIST, _IDENTIFIER_PREFIX = Path("Contents", "Info.plist"), "pulsejit.vst3."


def _library(name: str, machine: Machine) -> Path:
    if machine.system == "apple":
        return Path("Contents", "MacOS", name)
    if machine.system == "windows":
        return Path("Contents", "x86_64-win" if machine.x86 else "arm64-win", f"{name}.vst3")
    return Path("Contents", "x86_64-linux" if machine.x86 else "aarch64-linux", f"{name}.so")


def _plist(description: Description) -> bytes:
    return plistlib.dumps(
        {
            "CFBundleExecutable": description.name,
            "CFBundleIdentifier": _IDENTIFIER_PREFIX + description.identifier.hex,
            "CFBundleInfoDictionaryVersion": "6.0",
            "CFBundleName": description.name,
            "CFBundlePackageType": "BNDL",
            "CFBundleShortVersionString": version("pulsejit"),
            "CFBundleSignature": "????",
            "CFBundleVersion": version("pulsejit"),
        }
    )


def _is_ours(bundle: Path) -> bool:
    try:
        plist = plistlib.loads((bundle / _PLIST).read_bytes())
    except (OSError, ValueError, ExpatError):
        return False
    return isinstance(plist, dict) and str(plist.get("CFBundleIdentifier")).startswith(_IDENTIFIER_PREFIX)


def _require_room(path: Path) -> None:
    require_writable(path, folder=True)
    if path.exists() and not _is_ours(path) and (path.is_file() or any(path.iterdir())):
        raise UsageError(
            f"{path} exists, and is not a plug-in that pulsejit wrote; move it, or choose another name"
        )


def write(description: Description, path: Path) -> None:
    """All is made beside `path` first. In a bundle that exists, two files are then replaced and none is deleted."""
    if not description.name.isprintable():
        raise UsageError(f"{description.name!r} cannot be a plug-in's name; use only printable characters")
    machine, target = description.artifact.machine, Path(os.path.realpath(path))
    library, new = _library(description.name, machine), target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        _require_room(path)
        code = vst3.object_file(description)
        (new / library).parent.mkdir(parents=True)
        (new / _PLIST).write_bytes(_plist(description))
        linking.link(code, new / library, machine)
        if target.exists():
            (target / library).parent.mkdir(parents=True, exist_ok=True)
            for file in (library, _PLIST):
                os.replace(new / file, target / file)
        else:
            new.rename(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(new, ignore_errors=True)
