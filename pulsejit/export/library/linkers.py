"""The command for each format of shared library, with the linkers of the `link` extra.

Each function links the workshop's `inputs` into `library`, whose name the file records as its own.
"""

import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import PurePosixPath

import llvmlite.binding as llvm

from pulsejit.artifact import cache
from pulsejit.artifact.machine import Machine
from pulsejit.codegen import backend
from pulsejit.export.library import c_runtime
from pulsejit.export.library.tools import Workshop, zig_folder

_OLDEST_MACOS = "11.0"  # the first for Apple silicon
# A call of memcpy that names no version gets glibc's oldest, which on x86-64 ignores wide vectors.
_X86_GLIBC_VERSIONS = "GLIBC_2.14 { memcpy; };"


def elf(shop: Workshop, inputs: Sequence[str], library: PurePosixPath, exports: Sequence[str]) -> None:
    stubs = [_elf_stub(shop, name, functions) for name, functions in c_runtime.imports(shop.machine).items()]
    shop.zig(
        *("ld.lld", "-shared", f"-soname={library.name}", "-o", str(library)),
        *("--no-undefined", "--gc-sections", "--eh-frame-hdr", "--build-id", "-Bsymbolic"),
        *("-z", "now"),  # so that the first step never enters the dynamic linker
        *(
            "-z",
            "max-page-size=65536",
            "-z",
            "common-page-size=16384",
        ),  # ARM has such pages, as in Android 15
        *("--as-needed", *stubs, *inputs),
    )


def _elf_stub(shop: Workshop, name: str, functions: Sequence[str]) -> str:
    """A library of empty functions that stands in for the system's while linking."""
    machine = shop.machine
    text = "\n".join(f"define void @{function}() nounwind {{ ret void }}" for function in functions)
    code = backend.object_code(backend.parsed(text, machine, llvm.create_context()), machine)
    (shop.folder / "stub.o").write_bytes(code)
    versions = []
    if machine.x86 and "gnu" in machine.triple and "memcpy" in functions:
        (shop.folder / "versions").write_text(_X86_GLIBC_VERSIONS, encoding="ascii")
        versions = ["--version-script=versions"]
    shop.zig("ld.lld", "-shared", f"-soname={name}", *versions, "-o", name, "stub.o")
    return name


def pe(shop: Workshop, inputs: Sequence[str], library: PurePosixPath, exports: Sequence[str]) -> None:
    """Also writes the import library, with the suffix .lib."""
    architecture = "-machine:x64" if shop.machine.x86 else "-machine:arm64"
    stubs = []
    for name, functions in c_runtime.imports(shop.machine).items():
        definition = "\n".join([f"LIBRARY {name}", "EXPORTS", *functions])
        (shop.folder / "stub.def").write_text(definition, encoding="ascii")
        shop.zig("lld-link", architecture, "-def:stub.def", f"-out:{name}.lib")
        stubs.append(f"{name}.lib")
    shop.zig(
        *("lld-link", "-dll", architecture, f"-out:{library}", f"-implib:{library.with_suffix('.lib')}"),
        *("-noentry", "-nodefaultlib", "-brepro"),
        # Code that uses floats names `_fltused`, but never reads it. MinGW has its own name for the stack probe.
        *("-alternatename:_fltused=__ImageBase", "-alternatename:___chkstk_ms=__chkstk"),
        *(f"-export:{name}" for name in exports),
        *stubs,
        *inputs,
    )


def mach_o(shop: Workshop, inputs: Sequence[str], library: PurePosixPath, exports: Sequence[str]) -> None:
    """For arm64 the linker adds the ad-hoc signature without which Apple silicon loads nothing."""
    shop.zig(
        *("build-lib", "-dynamic", *_zig_target(shop.machine), f"-femit-bin={library}"),
        *("-install_name", f"@rpath/{library.name}"),
        *("-headerpad", "1000"),  # in hexadecimal: room for codesign and install_name_tool to add commands
        *inputs,
    )


def wasm(shop: Workshop, inputs: Sequence[str], library: PurePosixPath, exports: Sequence[str]) -> None:
    """The module imports nothing, so a function that is left undefined is an error."""
    shop.zig(
        *("wasm-ld", "--no-entry", "--strip-all", "-o", str(library)),
        *(f"--export={name}" for name in (*exports, "__heap_base")),
        *inputs,
    )


def helpers(shop: Workshop) -> str:
    """An archive of the routines that LLVM calls for what a processor lacks, such as 64-bit division on ARMv7.

    The wheel has their source, which takes a few seconds to compile.
    """
    archive, target = shop.folder / "helpers.a", _zig_target(shop.machine)
    key = cache.key("helpers", target, metadata.version("ziglang"))
    if entry := cache.read(key):
        archive.write_bytes(entry[1]["archive"])
    else:
        options = ("-fPIC", "-fstrip", "-ffunction-sections", "-fdata-sections", "-fno-builtin")
        source = f"{zig_folder()}/lib/compiler_rt.zig"
        shop.zig("build-lib", *target, *options, f"-femit-bin={archive.name}", source)
        cache.write(key, {}, {"archive": archive.read_bytes()})
    return archive.name


def _zig_target(machine: Machine) -> list[str]:
    """The options that have zig build for the machine's architecture and system, and add nothing of its own."""
    architecture = machine.triple.partition("-")[0]
    if machine.system == "apple":
        named = re.search(r"macosx?(\d+)(\.\d+)?", machine.triple)
        version = named[1] + (named[2] or ".0") if named else _OLDEST_MACOS
        target = f"{architecture}-macos.{version}"
    elif machine.wasm:
        target = "wasm32-freestanding"
    else:
        environment = llvm.get_triple_parts(machine.triple).Env.replace("unknown", "gnu")
        if machine.armv7:
            architecture, environment = "arm", "androideabi" if "android" in environment else environment
        target = f"{architecture}-{machine.system}-{environment}"
    return ["-target", target, "-OReleaseFast", "-fno-compiler-rt"]
