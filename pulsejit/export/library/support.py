"""`NAME_supported`, which says whether the processor at hand has every extension that the library's code may use.

The function itself is compiled for the first processor of its architecture, so it runs on all of them.
"""

from collections.abc import Iterable

import llvmlite.binding as llvm

from pulsejit.artifact.machine import Machine
from pulsejit.codegen import backend

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000000  # the first of CPUID's second range of leaves

# The extensions that LLVM may use unasked, by its names. For x86: the bits of CPUID by leaf, subleaf and register.
_CPUID_BITS = {
    (1, 0, _ECX): {
        "sse3": 0, "pclmul": 1, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23,
        "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19, "avx512ifma": 21,
        "avx512cd": 28, "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11, "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (_EXTENDED + 1, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}  # fmt: skip
# The operating system must also save the registers that an extension adds. These are its masks in XCR0.
_SAVED_REGISTERS = {"avx": 0x6, "avx512f": 0xE0, "egpr": 1 << 19}
_HAS_XCR0 = 1 << 27  # OSXSAVE, in ECX of leaf 1

# For ARM: the bits of Linux's AT_HWCAP (16) and AT_HWCAP2 (26).
_HWCAP_BITS = {
    16: {
        "crc": 7, "lse": 8, "fullfp16": 10, "rdm": 12, "jsconv": 13, "complxnum": 14, "rcpc": 15, "sha3": 17,
        "dotprod": 20, "sve": 22, "fp16fml": 23, "rcpc-immo": 26, "flagm": 27,
    },
    26: {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43},
}  # fmt: skip

# LLVM has no intrinsic for CPUID, and llvmlite can assemble only for the machine that it runs on. So the
# instruction, and the moves that make it `cpuid(leaf, subleaf, int32 *registers)`, are given as bytes.
_CPUID = bytes.fromhex(
    "4989d0 4989d9"  # keep the pointer in r8, and the caller's rbx in r9
    "89f8 89f1 0fa2"  # eax = leaf, ecx = subleaf, CPUID
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx
    "4c89cb"  # give rbx back
)


def _extensions(machine: Machine, names: Iterable[str]) -> set[str]:
    """Those of `names` that the machine has.

    llvmlite cannot list a named processor's extensions. But LLVM inlines a function only into one that has
    all of its extensions, so the calls that vanish tell.
    """
    names = list(names)
    # LLVM's generic ARM processor has two extensions for tracing, which real ones may lack.
    baseline, without = ("x86-64", "") if machine.x86 else ("generic", "-ete,-trbe,")
    text = f'attributes #0 = {{ "target-cpu"="{machine.cpu}" "target-features"="{machine.features}" }}'
    for index, name in enumerate(names):
        text += f"""
        define void @needs{index}(ptr %p) "target-cpu"="{baseline}" "target-features"="{without}+{name}"
                "tune-cpu"="{machine.cpu}" {{
          store volatile i8 0, ptr %p
          ret void
        }}
        define void @asks{index}(ptr %p) #0 {{
          call void @needs{index}(ptr %p)
          ret void
        }}"""
    module = backend.parsed(text, machine, llvm.create_context())
    builder = llvm.create_pass_builder(machine.target_machine(), llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    return {name for i, name in enumerate(names) if f"@needs{i}" not in str(module.get_function(f"asks{i}"))}


def needed_extensions(machine: Machine) -> set[str]:
    tables = _CPUID_BITS.values() if machine.x86 else _HWCAP_BITS.values()
    return _extensions(machine, (name for bits in tables for name in bits))


def _mask(bits: dict[str, int], needed: set[str]) -> int:
    return sum(1 << bit for name, bit in bits.items() if name in needed)


class _Checks:
    """The text of a function that returns 1 if every condition holds, and 0 at the first that fails."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def require(self, comparison: str) -> None:
        holds, label = self.value(f"icmp {comparison}"), f"passed{len(self.lines)}"
        self.lines += [f"br i1 {holds}, label %{label}, label %failed", f"{label}:"]

    def require_bits(self, kind: str, value: str, mask: int) -> None:
        self.require(f"eq {kind} {self.value(f'and {kind} {value}, {mask}')}, {mask}")

    def body(self) -> str:
        return "\n".join([*self.lines, "ret i32 1", "failed:", "ret i32 0"])


def _x86_checks(needed: set[str]) -> str:
    checks = _Checks()
    registers = checks.value("alloca [4 x i32]")

    def cpuid(leaf: int, subleaf: int, register: int) -> str:
        checks.lines.append(f"call x86_64_sysvcc void @.cpuid(i32 {leaf}, i32 {subleaf}, ptr {registers})")
        address = checks.value(f"getelementptr i32, ptr {registers}, i32 {register}")
        return checks.value(f"load volatile i32, ptr {address}")

    masks = {place: _mask(bits, needed) for place, bits in _CPUID_BITS.items()}
    saved = sum(mask for name, mask in _SAVED_REGISTERS.items() if name in needed)
    if saved:
        masks[1, 0, _ECX] |= _HAS_XCR0
    for (leaf, subleaf, register), mask in masks.items():
        if mask:
            # A leaf past the last gives junk. The first leaf of each range says which is the last.
            checks.require(f"uge i32 {cpuid(leaf & _EXTENDED, 0, _EAX)}, {leaf}")
            checks.require_bits("i32", cpuid(leaf, subleaf, register), mask)
    if saved:
        checks.require_bits("i64", checks.value("call i64 @llvm.x86.xgetbv(i32 0)"), saved)
    return checks.body()


def _arm_checks(needed: set[str], machine: Machine) -> str:
    if needed and machine.system != "linux":
        return "ret i32 -1"
    checks = _Checks()
    for entry, bits in _HWCAP_BITS.items():
        if mask := _mask(bits, needed):
            checks.require_bits("i64", checks.value(f"call i64 @getauxval(i64 {entry})"), mask)
    return checks.body()


def supported_ir(name: str, machine: Machine) -> str:
    """A module, as text, that defines `int name(void)`."""
    needed = needed_extensions(machine)
    if not machine.x86:
        if machine.system == "apple":  # every Mac has what the first of them has
            needed -= needed_extensions(Machine(machine.triple, "apple-m1", "", 4, 32))
        return f"""
        declare i64 @getauxval(i64)
        define i32 @{name}() #0 {{ {_arm_checks(needed, machine)} }}
        attributes #0 = {{ nounwind "target-cpu"="generic" "target-features"="+neon" }}"""
    code = ", ".join(f"i8 {byte}" for byte in _CPUID)
    return f"""
    declare i64 @llvm.x86.xgetbv(i32)
    define internal x86_64_sysvcc void @.cpuid(i32, i32, ptr) #0 prologue [{len(_CPUID)} x i8] [{code}] {{
      ret void
    }}
    define i32 @{name}() #0 {{ {_x86_checks(needed)} }}
    attributes #0 = {{ noinline nounwind "target-cpu"="x86-64" "target-features"="+sse2,+xsave" }}"""
