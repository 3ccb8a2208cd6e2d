"""The machine that a library is compiled for, from its suffix, its options and those of `compile`."""

from dataclasses import dataclass

from pulsejit.artifact.machine import WEB, Machine, host_triple, select
from pulsejit.errors import UsageError

_ARCHITECTURES = ("x86_64", "amd64", "aarch64", "arm64")


@dataclass(frozen=True)
class _System:
    name: str  # as `Machine.system` has it
    ending: str  # of a triple
    usual: str  # the architecture of most of its computers


_SYSTEMS = {
    ".dll": _System("windows", "pc-windows-msvc", "x86_64"),
    ".dylib": _System("apple", "apple-macos11", "aarch64"),
}


def target_for(suffix: str, cpu: str | None = None, target: str | None = None) -> str:
    """The triple for a file that ends in `suffix`. For a .dll or a .dylib, `target` may be only an architecture."""
    if target and select(target=target).wasm != (suffix == ".wasm"):
        raise UsageError(
            f"a {suffix} is not for the target {target}; WebAssembly goes in a .wasm, and only it"
        )
    if suffix == ".wasm":
        return WEB
    here, system = select(), _SYSTEMS.get(suffix)
    if system is None:
        return target or (
            _architecture(here) if suffix == ".so" and here.system == "windows" else here.triple
        )
    if not target:
        if here.system == system.name:
            return here.triple
        target = _architecture(here) if cpu == "native" else system.usual
    if target in _ARCHITECTURES:
        return f"{target}-{system.ending}"
    named = select(target=target)
    if named.system != system.name or named.pointer_bytes != 8:
        raise UsageError(f"a {suffix} is not for the target {target}; try x86_64 or aarch64, or leave it out")
    return target


def machine_for(suffix: str, own: Machine, cpu: str | None = None, target: str | None = None) -> Machine:
    """A processor that was named, here or to `compile`, is kept to. One that was merely at hand is not."""
    if own.wasm or suffix == ".wasm":  # a processor says nothing about WebAssembly, nor the other way round
        machine = select(cpu, target_for(suffix, cpu, target))
        return own if own.wasm and machine.wasm and not cpu else machine
    if own.named and not target and cpu != "native":
        # Where only the processor was named, the suffix still decides the system.
        other_system = own.triple == host_triple() and select(target=target_for(suffix)).system != own.system
        target = target_for(suffix, target=_architecture(own) if other_system else own.triple)
        if not cpu and not other_system:
            return own
        cpu = cpu or ("native" if own.local else own.cpu)
    return select(cpu, target_for(suffix, cpu, target))


def _architecture(machine: Machine) -> str:
    """As a target, it stands for Linux."""
    return machine.triple.partition("-")[0]
