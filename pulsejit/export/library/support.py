"""`NAME_supported`, which says whether the processor at hand has every extension that the library's code may use.

The function itself is compiled for the first processor of its architecture, so it runs on all of them.
"""

from dataclasses import replace

from pulsejit.artifact import extensions
from pulsejit.artifact.machine import Machine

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

# ARM lets only the system read such bits. Linux gives them as AT_HWCAP (16) and AT_HWCAP2 (26).
_HWCAP_BITS = {
    16: {
        "crc": 7, "lse": 8, "fullfp16": 10, "rdm": 12, "jsconv": 13, "complxnum": 14, "rcpc": 15, "sha3": 17,
        "dotprod": 20, "sve": 22, "fp16fml": 23, "rcpc-immo": 26, "flagm": 27,
    },
    26: {"sve2": 1, "fptoint": 8, "i8mm": 13, "bf16": 14, "cssc": 34, "mops": 43},
}  # fmt: skip
_ARMV7_HWCAP_BITS = {16: {"neon": 12, "vfp4": 16, "hwdiv-arm": 17}}
# Windows has a number for some, as PF_ARM_* in winnt.h. An extension that ARM makes compulsory no later than a
# numbered one goes by that number: whatever has the atomics of ARMv8.1 has its "rdm".
_WINDOWS_NUMBERS = {
    "crc": 31, "lse": 34, "rdm": 34, "dotprod": 43, "jsconv": 44, "complxnum": 44, "rcpc": 45, "sve": 46,
    "sve2": 47, "sha3": 64, "i8mm": 66, "fullfp16": 67, "bf16": 68,
}  # fmt: skip

# The body of `cpuid(leaf, subleaf, int32 *registers)`. LLVM has no intrinsic for the instruction, and llvmlite
# assembles only for the machine that it runs on, so each line comes with its encoding.
CPUID = {
    "movq %rdx, %r8": "49 89 d0",  # CPUID overwrites rdx, which holds the pointer
    "movq %rbx, %r9": "49 89 d9",  # and rbx, which belongs to the caller
    "movl %edi, %eax": "89 f8",
    "movl %esi, %ecx": "89 f1",
    "cpuid": "0f a2",
    "movl %eax, (%r8)": "41 89 00",
    "movl %ebx, 4(%r8)": "41 89 58 04",
    "movl %ecx, 8(%r8)": "41 89 48 08",
    "movl %edx, 12(%r8)": "41 89 50 0c",
    "movq %r9, %rbx": "4c 89 cb",
}


def _hwcap_bits(machine: Machine) -> dict[int, dict[str, int]]:
    return _ARMV7_HWCAP_BITS if machine.armv7 else _HWCAP_BITS


def needed_extensions(machine: Machine) -> set[str]:
    tables = _CPUID_BITS.values() if machine.x86 else _hwcap_bits(machine).values()
    return extensions.present(machine, (name for bits in tables for name in bits))


def _mask(bits: dict[str, int], needed: set[str]) -> int:
    return sum(1 << bit for name, bit in bits.items() if name in needed)


class _Checks:
    """The text of a function that returns 0 at the first condition that fails."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def variable(self, kind: str, content: str) -> str:
        address = self.value(f"alloca {kind}")
        self.lines.append(f"store {kind} {content}, ptr {address}")
        return address

    def require(self, comparison: str) -> None:
        holds, label = self.value(f"icmp {comparison}"), f"passed{len(self.lines)}"
        self.lines += [f"br i1 {holds}, label %{label}, label %failed", f"{label}:"]

    def require_bits(self, kind: str, value: str, mask: int) -> None:
        self.require(f"eq {kind} {self.value(f'and {kind} {value}, {mask}')}, {mask}")

    def body(self, otherwise: int = 1) -> str:
        return "\n".join([*self.lines, f"ret i32 {otherwise}", "failed:", "ret i32 0"])


def _x86_checks(needed: set[str], machine: Machine) -> str:
    checks = _Checks()
    registers = checks.value("alloca [4 x i32]")

    def cpuid(leaf: int, subleaf: int, register: int) -> str:
        checks.lines.append(f"call x86_64_sysvcc void @.cpuid(i32 {leaf}, i32 {subleaf}, ptr {registers})")
        address = checks.value(f"getelementptr i32, ptr {registers}, i32 {register}")
        return checks.value(f"load volatile i32, ptr {address}")

    masks = {place: _mask(bits, needed) for place, bits in _CPUID_BITS.items()}
    saved = sum(mask for name, mask in _SAVED_REGISTERS.items() if name in needed)
    if machine.system == "apple":  # macOS starts to save AVX-512's registers when a thread first uses them
        saved &= ~_SAVED_REGISTERS["avx512f"]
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


def _linux_arm_checks(needed: set[str], machine: Machine) -> str:
    checks, long = _Checks(), f"i{8 * machine.pointer_bytes}"
    for entry, bits in _hwcap_bits(machine).items():
        if mask := _mask(bits, needed):
            checks.require_bits(long, checks.value(f"call {long} @getauxval({long} {entry})"), mask)
    return checks.body()


def _windows_arm_checks(needed: set[str]) -> str:
    checks = _Checks()
    for number in sorted({number for name, number in _WINDOWS_NUMBERS.items() if name in needed}):
        checks.require(f"ne i32 {checks.value(f'call i32 @IsProcessorFeaturePresent(i32 {number})')}, 0")
    return checks.body(otherwise=1 if needed <= _WINDOWS_NUMBERS.keys() else -1)


def _apple_arm_checks(needed: set[str], machine: Machine) -> str:
    """Every Mac has what the first of them has. The system is asked about the rest, by ARM's names for them."""
    checks = _Checks()
    for extension in sorted(needed - needed_extensions(replace(machine, cpu="apple-m1", features=""))):
        key = f"hw.optional.arm.FEAT_{extension.upper()}"
        name = checks.variable(f"[{len(key) + 1} x i8]", f'c"{key}\\00"')
        answer, size = (
            checks.variable("i32", "0"),
            checks.variable("i64", "4"),
        )  # an unknown name leaves the 0
        checks.value(f"call i32 @sysctlbyname(ptr {name}, ptr {answer}, ptr {size}, ptr null, i64 0)")
        checks.require(f"ne i32 {checks.value(f'load i32, ptr {answer}')}, 0")
    return checks.body()


def _arm_checks(needed: set[str], machine: Machine) -> str:
    match machine.system:
        case "linux":
            return _linux_arm_checks(needed, machine)
        case "windows":
            return _windows_arm_checks(needed)
        case "apple":
            return _apple_arm_checks(needed, machine)
    return _Checks().body(otherwise=-1 if needed else 1)


def supported_ir(name: str, machine: Machine) -> str:
    """A module, as text, that defines `int name(void)`. It gives -1 where the system cannot tell."""
    needed = needed_extensions(machine)
    if not machine.x86:
        long = f"i{8 * machine.pointer_bytes}"
        return f"""
        declare {long} @getauxval({long})
        declare i32 @IsProcessorFeaturePresent(i32)
        declare i32 @sysctlbyname(ptr, ptr, ptr, ptr, i64)
        define i32 @{name}() #0 {{ {_arm_checks(needed, machine)} }}
        attributes #0 = {{ noinline nounwind "target-cpu"="generic" "target-features"="+neon" }}"""
    code = bytes.fromhex(" ".join(CPUID.values()))
    prologue = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
    return f"""
    declare i64 @llvm.x86.xgetbv(i32)
    define internal x86_64_sysvcc void @.cpuid(i32, i32, ptr) #0 prologue {prologue} {{
      ret void
    }}
    define i32 @{name}() #0 {{ {_x86_checks(needed, machine)} }}
    attributes #0 = {{ noinline nounwind "target-cpu"="x86-64" "target-features"="+sse2,+xsave" }}"""
