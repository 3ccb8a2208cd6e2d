"""Libraries for every system link with the `link` extra alone, and need nothing that their system lacks."""

import ctypes
import hashlib
import os
import platform
import re
import shutil
import struct
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers.c_hosts import STRICT, build, hosted, needs_aarch64, needs_cc, needs_wine, run
from helpers.embedded_models import amp, many_ports, signals_for
from helpers.support import assert_law, streamed
from helpers.web_hosts import needs_link

import pulsejit
from pulsejit.artifact.machine import select
from pulsejit.export.library import linking, objects, support, tools
from pulsejit.export.systems import machine_for
from pulsejit.graph.pointwise import FUNCTIONS

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "host.c"
on_x86_linux = pytest.mark.skipif(
    (platform.machine(), platform.system()) != ("x86_64", "Linux"), reason="needs Linux on x86-64"
)


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16)


@pytest.fixture(scope="module")
def demanding():
    """Has all the arithmetic for which some processor has no instruction."""
    g = pulsejit.Graph()
    x = g.input("x", ("T",)) * 9
    double, whole = g.cast(x, "float64"), g.cast(x * 1e9, "int64")
    for name in ("floor", "ceil", "round", "fmod", "sin", "tanh"):
        for operand in (x, double):
            g.output(
                f"{name}{len(g.outputs)}",
                g.map(name, *(operand, g.map("abs", operand) + 1)[: FUNCTIONS[name].arity]),
            )
    g.output("quotient", g.cast(g.map("div", whole, g.cast(g.map("abs", x), "int64") + 3), "float32"))
    return pulsejit.compile(g, 4)


@pytest.fixture
def lief():
    return pytest.importorskip("lief")


def declared(path):
    """The functions in a library's header."""
    return set(re.findall(r"^\w.*?(amp_\w+)\(", path.with_suffix(".h").read_text(), re.M))


@on_x86_linux
@pytest.mark.parametrize(
    ("suffix", "compiled", "options", "triple", "cpu"),
    [
        (".dll", {}, {}, "x86_64-pc-windows-msvc", "x86-64-v3"),
        (".dll", {}, {"target": "arm64"}, "aarch64-pc-windows-msvc", "generic"),
        (".dll", {"target": "x86_64-windows-gnu"}, {}, "x86_64-unknown-windows-gnu", "x86-64-v3"),
        (".dll", {"cpu": "native"}, {}, "x86_64-pc-windows-msvc", llvm.get_host_cpu_name()),
        (".dylib", {}, {}, "aarch64-apple-macos11", "generic"),
        (".dylib", {}, {"target": "x86_64"}, "x86_64-apple-macos11", "x86-64-v3"),
        (".dylib", {"cpu": "x86-64-v3"}, {}, "x86_64-apple-macos11", "x86-64-v3"),
        (".so", {"target": "aarch64"}, {}, "aarch64-unknown-linux-gnu", "generic"),
    ],
)
def test_the_suffix_implies_the_system(suffix, compiled, options, triple, cpu):
    machine = machine_for(suffix, select(**compiled), **options)
    assert (machine.triple, machine.cpu) == (triple, cpu)


@pytest.mark.parametrize(("name", "target"), [("amp.dll", "aarch64-linux-gnu"), ("amp.dylib", "armv7")])
def test_a_target_must_suit_the_suffix(program, name, target, tmp_path):
    with pytest.raises(pulsejit.UsageError, match="is not for the target"):
        program.export(tmp_path / name, target=target)
    assert not list(tmp_path.iterdir())


def test_without_the_extra_a_dll_says_what_to_install(program, tmp_path, monkeypatch):
    monkeypatch.setattr(linking, "zig_folder", lambda: None)
    with pytest.raises(pulsejit.UsageError, match=r"pip install .*\[link\]"):
        program.export(tmp_path / "amp.dll")
    assert not list(tmp_path.iterdir())


@needs_cc
def test_without_the_extra_a_c_compiler_links_for_this_machine(program, tmp_path, monkeypatch):
    monkeypatch.setattr(linking, "zig_folder", lambda: None)
    signals = signals_for(program, 100)
    assert_law(hosted(program, signals, tmp_path), streamed(program, signals))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs x86-64")
def test_the_encodings_of_cpuid_are_those_of_llvms_assembler():
    llvm.initialize_native_asmparser()
    module = llvm.parse_assembly("\n".join(f'module asm "{line}"' for line in support.CPUID))
    assert bytes.fromhex(" ".join(support.CPUID.values())) in select().target_machine().emit_object(module)


@needs_link
@pytest.mark.parametrize(
    ("target", "cpu", "libraries"),
    [
        ("x86_64-linux-gnu", "x86-64", {"libc.so.6", "libm.so.6"}),
        ("aarch64-linux-gnu", None, {"libc.so.6", "libm.so.6"}),
        ("aarch64-linux-android", None, {"libc.so", "libm.so"}),
        ("armv7-linux-androideabi", None, {"libc.so", "libm.so"}),
    ],
)
def test_elf(demanding, lief, target, cpu, libraries, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # so no compiler can help
    monkeypatch.delenv("CC", raising=False)
    demanding.export(path := tmp_path / "amp.so", target=target, cpu=cpu)
    library = lief.parse(path)
    assert {
        symbol.name for symbol in library.exported_symbols if symbol.binding.name == "GLOBAL"
    } == declared(path)
    assert set(library.libraries) <= libraries
    assert not library.has(lief.ELF.DynamicEntry.TAG.TEXTREL)  # Android refuses these
    assert library.has_nx
    for segment in library.segments:
        if segment.type.name == "LOAD":
            assert segment.alignment >= 16384 and (segment.virtual_address - segment.file_offset) % 16384 == 0
        if segment.type.name == "GNU_RELRO":
            assert (segment.virtual_address + segment.virtual_size) % 16384 == 0


@needs_link
@pytest.mark.parametrize(
    ("target", "cpu", "kind"), [("x86_64", "x86-64", "AMD64"), ("arm64", "cortex-a76", "ARM64")]
)
def test_pe(demanding, lief, target, cpu, kind, tmp_path):
    demanding.export(path := tmp_path / "amp.dll", target=target, cpu=cpu)
    library = lief.parse(path)
    assert library.header.machine.name == kind and library.is_pie and library.has_nx
    assert library.get_export().name == "amp.dll"
    assert {entry.name for entry in library.get_export().entries} == declared(path)
    assert {entry.name for entry in library.imports} <= {"ucrtbase.dll", "ntdll.dll", "kernel32.dll"}
    assert library.get_section(".pdata").virtual_size  # Windows unwinds by this table alone
    import_library = (tmp_path / "amp.lib").read_bytes()
    assert all(f"{name}\0amp.dll\0".encode() in import_library for name in declared(path))


@needs_link
@pytest.mark.parametrize(
    ("target", "cpu", "kind"), [("x86_64", "x86-64", "X86_64"), ("arm64", "apple-m2", "ARM64")]
)
def test_mach_o(demanding, lief, target, cpu, kind, tmp_path):
    demanding.export(path := tmp_path / "amp.dylib", target=target, cpu=cpu)
    library = lief.parse(path)
    assert (library.header.cpu_type.name, library.header.file_type.name) == (kind, "DYLIB")
    assert lief.MachO.check_layout(library) == (True, "")
    assert [entry.name for entry in library.libraries] == ["@rpath/amp.dylib", "/usr/lib/libSystem.B.dylib"]
    assert library.build_version.minos == [11, 0, 0]
    assert {symbol.name for symbol in library.exported_symbols} >= {f"_{name}" for name in declared(path)}
    assert not any("model" in symbol.name for symbol in library.exported_symbols)
    assert library.get_section("__unwind_info").size
    assert library.available_command_space >= 1024
    if kind == "ARM64":
        assert_signed(path.read_bytes(), library.code_signature.data_offset)


def assert_signed(content, start):
    """An ad-hoc signature is a directory of the SHA-256 of each page before it."""
    magic, _, _, slot, offset = struct.unpack_from(">5I", content, start)
    directory = content[start + offset :]
    kind, _, _, flags, hashes, _, _, pages, limit, size, method, _, log_page = struct.unpack_from(
        ">9I4B", directory
    )
    assert (magic, slot, kind, flags & 2, limit, size, method) == (0xFADE0CC0, 0, 0xFADE0C02, 2, start, 32, 2)
    page, signed = 1 << log_page, content[:start]
    digests = b"".join(hashlib.sha256(signed[at : at + page]).digest() for at in range(0, start, page))
    assert directory[hashes : hashes + pages * size] == digests


@needs_link
@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "x86_64-windows-msvc", "aarch64-apple-macos11"])
def test_a_function_that_the_system_lacks_fails_the_link(target, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    artifact = pulsejit.compile(amp(), 16, target=target).artifact
    module = "declare void @missing() define void @entry() { call void @missing() ret void }"
    (path := tmp_path / "library").write_text("old")
    with pytest.raises(pulsejit.UsageError, match="missing"):
        linking.link(objects.object_file([module], artifact), path, artifact.machine)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@needs_link
def test_the_header_suits_msvc(program, tmp_path):
    """As far as clang can tell, when it imitates that compiler."""
    program.export(tmp_path / "amp.dll")
    (tmp_path / "host.c").write_text('#include "amp.h"\nsize_t size(void) { return amp_state_size(); }\n')
    headers = tools.zig_folder() / "lib" / "include"
    for language in ("c", "c++"):
        options = (
            "--target=x86_64-pc-windows-msvc",
            "-ffreestanding",
            "-nostdinc",
            "-isystem",
            headers,
            *STRICT,
        )
        run(
            tools.zig_folder() / "zig",
            "clang",
            *options,
            "-fsyntax-only",
            "-x",
            language,
            tmp_path / "host.c",
        )


# A frame of many pages must be probed on Windows, and the first x86-64 has no instruction for float16.
LARGE_FRAME = """
declare ptr @calloc(i64, i64)
declare void @free(ptr)
define float @rounded(float %x) {
  %frame = alloca [300000 x i8]
  %heap = call ptr @calloc(i64 1, i64 4)
  %short = fptrunc float %x to half
  store volatile half %short, ptr %frame
  %stored = load volatile half, ptr %frame
  %zero = load volatile float, ptr %heap
  call void @free(ptr %heap)
  %wide = fpext half %stored to float
  %sum = fadd float %wide, %zero
  ret float %sum
}"""


@needs_link
@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param("a.so", "x86_64-linux-gnu", marks=[needs_cc, on_x86_linux]),
        pytest.param("a.dll", "x86_64-windows-msvc", marks=needs_wine, id="wine"),
        pytest.param("a.dll", "x86_64-windows-gnu", marks=needs_wine, id="wine-mingw"),
    ],
)
def test_a_library_has_memory_a_large_stack_and_float16(name, target, tmp_path):
    artifact = pulsejit.compile(amp(), 16, cpu="x86-64", target=target).artifact
    code, import_library = objects.object_file([LARGE_FRAME], artifact), tmp_path / "a.lib"
    linking.link(
        code, tmp_path / name, artifact.machine, import_library=import_library if name == "a.dll" else None
    )
    host = '#include <stdio.h>\nfloat rounded(float);\nint main(void) { printf("%.17g", rounded(-0.1f)); }\n'
    assert float(run(*build(tmp_path, host, name))) == float(np.float16(-0.1))


@needs_link
@pytest.mark.skipif(os.name != "nt", reason="needs Windows")
def test_a_dll_with_any_name_loads_here(program, tmp_path):
    program.export(path := tmp_path / "Ampli à 音.dll", cpu="native")
    assert ctypes.CDLL(str(path)).Ampli_____supported() == 1


@needs_link
@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("model.so", {"cpu": "x86-64"}, marks=[needs_cc, on_x86_linux]),
        pytest.param("model.so", {"target": "aarch64-linux-gnu"}, marks=needs_aarch64),
        pytest.param("model.dll", {"cpu": "x86-64"}, marks=needs_wine, id="wine"),
        pytest.param("model.dll", {"target": "x86_64-windows-gnu"}, marks=needs_wine, id="wine-mingw"),
    ],
)
def test_the_systems_own_maths_gives_the_streams_output(demanding, name, options, tmp_path):
    signals = signals_for(demanding, 50)
    assert_law(hosted(demanding, signals, tmp_path, name, **options), streamed(demanding, signals))


@needs_link
@needs_wine
def test_a_dll_of_many_ports_runs_under_wine(tmp_path):
    program = pulsejit.compile(many_ports(), 4)
    signals = signals_for(program, 30)
    assert_law(hosted(program, signals, tmp_path, "model.dll"), streamed(program, signals))


@needs_link
@needs_wine
def test_the_example_runs_under_wine(program, tmp_path):
    program.export(tmp_path / "amp.dll")
    shutil.copy(EXAMPLE, tmp_path)
    run("x86_64-w64-mingw32-gcc", *STRICT, "host.c", "amp.lib", "-o", "host.exe", cwd=tmp_path)
    (x,) = signals_for(program, 5000)  # long enough to hold the bytes that text mode would change
    y = np.frombuffer(run("wine", tmp_path / "host.exe", stdin=x.tobytes()), np.float32)
    assert_law([y.reshape(x.shape)], streamed(program, [x]))
