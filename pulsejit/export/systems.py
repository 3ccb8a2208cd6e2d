"""The target that a library's suffix implies."""

from pulsejit.artifact.machine import host_triple, select
from pulsejit.errors import UsageError

_WINDOWS, _MACOS, _LINUX = "pc-windows-msvc", "apple-macos11", "unknown-linux-gnu"
# By suffix: the system, as LLVM calls it and as a triple ends, and the architecture of most of its computers.
_SYSTEMS = {".dll": ("windows", _WINDOWS, "x86_64"), ".dylib": ("apple", _MACOS, "aarch64")}


def target_for(suffix: str, cpu: str | None = None, target: str | None = None) -> str:
    """The triple for a library that ends in `suffix`. A .o is for any system, and a .so for any that is named."""
    here = select()
    architecture = host_triple().partition("-")[0]
    if suffix not in _SYSTEMS:
        return target or (
            f"{architecture}-{_LINUX}" if suffix == ".so" and here.system == "windows" else here.triple
        )
    system, ending, usual = _SYSTEMS[suffix]
    if target is None:
        return (
            here.triple if here.system == system else f"{architecture if cpu == 'native' else usual}-{ending}"
        )
    if target in ("x86_64", "amd64", "aarch64", "arm64"):
        return f"{target}-{ending}"
    named = select(target=target)
    if named.system != system or named.pointer_bytes != 8:
        raise UsageError(f"a {suffix} is not for the target {target}; try x86_64 or aarch64, or leave it out")
    return target
