"""The processor that code is made for."""

import platform
from dataclasses import dataclass, field
from functools import cache

import llvmlite.binding as llvm

from pulsejit.errors import UsageError
from pulsejit.system.children import run_python

WIDTHS = (4, 8, 16)
WEB = "wasm32-unknown-unknown"
# Other names for them.
_ARCHITECTURES = {"arm64": "aarch64", "amd64": "x86_64", "arm": "armv7", "armv7a": "armv7", "armv7l": "armv7"}
_USUAL_WIDTHS = {(True, "x86-64-v3"): 8, (False, "generic"): 4}  # by (x86, cpu), which spares asking LLVM
# WebAssembly has no processors, so `cpu` picks its instructions. Relaxed SIMD adds a fused multiply-add.
_WEB_FEATURES = {"simd128": "+simd128", "relaxed-simd": "+simd128,+relaxed-simd"}
_WEB_REGISTERS = 14  # what V8 leaves of the 16 on x86, after its own scratch and one for each unfused product


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str
    width: int  # float32 elements in a vector
    registers: int
    named: bool = field(default=False, compare=False)  # by cpu= or target=, so that exports keep to it

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def wasm(self) -> bool:
        return self.triple == WEB

    @property
    def armv7(self) -> bool:
        return self.triple.startswith("armv7")

    @property
    def pointer_bytes(self) -> int:
        return 4 if self.wasm or self.armv7 else 8

    @property
    def system(self) -> str:
        return _system_of(self.triple)

    @property
    def local(self) -> bool:
        """Whether this is the processor at hand, at any vector width."""
        return self == select(width=self.width)

    def target_machine(self) -> llvm.TargetMachine:
        _initialize()
        target = llvm.Target.from_triple(self.triple)
        reloc = "static" if self.wasm else "pic"  # a module has its memory to itself
        return target.create_target_machine(self.cpu, self.features, opt=3, reloc=reloc, codemodel="small")


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def host_triple() -> str:
    """This process's, with the architecture under the name that targets have too."""
    architecture, _, rest = llvm.get_process_triple().partition("-")
    return f"{_ARCHITECTURES.get(architecture, architecture)}-{rest}"


def _system_of(triple: str) -> str:
    """LLVM's name for the operating system, such as "linux" or "windows"; "apple" for both names of macOS."""
    system = llvm.get_triple_parts(triple).OS
    return "apple" if system in ("darwin", "macosx") else system


def platform_of(triple: str) -> str:
    """The triple without its vendor, as cross compilers are named. All versions of macOS are one platform."""
    architecture, *rest = triple.split("-")
    system = ["apple-darwin"] if _system_of(triple) == "apple" else rest[1:] or rest
    return "-".join([architecture, *system])


def select(cpu: str | None = None, target: str | None = None, width: int | None = None) -> Machine:
    """This machine, or the one named by an LLVM `cpu` and `target` triple. `width` overrides its vectors'.

    A target with no cpu stands for any of its processors with AVX2, any ARMv8, or any ARMv7 with NEON.
    """
    for option, value in (("cpu", cpu), ("target", target)):
        if value is not None and not isinstance(value, str):
            raise UsageError(f"{option}={value!r} is not a name")
    if width is not None and width not in WIDTHS:
        raise UsageError(f"width={width!r} is not one of {WIDTHS}")
    triple = _triple(target) if target else host_triple()
    x86, named = triple.startswith("x86_64"), bool(cpu or target)
    if triple == WEB:
        return _web_machine(cpu or "simd128", width)
    if cpu == "native" or not named:
        if triple.split("-")[0] != host_triple().split("-")[0]:
            raise UsageError(f"cpu='native' is a {platform.machine()}, which is not the target {triple}")
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        present = features.split(",")
        natural = 16 if "+avx512f" in present else 8 if "+avx" in present else 4
    else:
        cpu, features = cpu or ("x86-64-v3" if x86 else "generic"), ""
        natural = _USUAL_WIDTHS.get((x86, cpu)) or _vector_width(Machine(triple, cpu, features, 4, 16))
    if triple.startswith("armv7"):
        return Machine(triple, cpu, features or "+neon", width or natural, 16, named)
    registers = 16 if x86 and natural < 16 else 32
    return Machine(triple, cpu, features, width or natural, registers, named)


def _web_machine(cpu: str, width: int | None) -> Machine:
    """One module runs on every processor, so its tiles must fit the one with the fewest registers."""
    if cpu not in _WEB_FEATURES:
        raise UsageError(f"WebAssembly has no cpu {cpu!r}; try {' or '.join(_WEB_FEATURES)}")
    return Machine(WEB, "generic", _WEB_FEATURES[cpu], width or 4, _WEB_REGISTERS, named=True)


def _triple(target: str) -> str:
    """With the system in third place, where LLVM looks for it when it picks the object format."""
    architecture, _, rest = target.partition("-")
    architecture = _ARCHITECTURES.get(architecture, architecture)
    if target in ("wasm32", WEB):
        return WEB
    triple = f"{architecture}-{rest or ('linux-gnueabihf' if architecture == 'armv7' else 'linux-gnu')}"
    readable = target.isascii() and target.replace("-", "").replace(".", "").isidentifier()
    if readable and architecture in ("x86_64", "aarch64", "armv7"):
        words, parts = triple.split("-"), llvm.get_triple_parts(triple)
        if "none" in words:  # no operating system
            return triple
        if parts.OS != "unknown" and not parts.Env.endswith("32"):  # x32 and ilp32 have short pointers
            # The system's own word may carry a version, as "macos13" does; "mingw32" stands for two words.
            system = next((i for i, word in enumerate(words) if word[:3] == parts.OS[:3]), None)
            tail = [parts.OS, parts.Env] if system is None else words[system:]
            return "-".join([architecture, parts.Vendor, *tail])
    raise UsageError(
        f"target {target!r} is not one that pulsejit knows. Name an x86_64 or aarch64 system with 64-bit pointers, "
        "such as x86_64-pc-windows-msvc, aarch64-apple-macos11 or aarch64-linux-gnu; or armv7-linux-gnueabihf or wasm32"
    )


# LLVM reports an unknown processor on standard error and may then abort, so a child process asks.
_ASK = """
import sys, llvmlite.binding as llvm
from pulsejit.artifact.machine import Machine
module = llvm.parse_assembly('''define void @f(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = fmul <16 x float> %x, %x
  store <16 x float> %y, ptr %p
  ret void }''')
print(Machine(sys.argv[1], sys.argv[2], "", 4, 16).target_machine().emit_assembly(module))
"""


@cache
def _vector_width(machine: Machine) -> int:
    result = run_python("-c", _ASK, machine.triple, machine.cpu)
    if result.returncode or "not a recognized processor" in result.stderr:
        examples = "x86-64-v3, x86-64-v4 or znver3" if machine.x86 else "generic, cortex-a72 or apple-m1"
        examples = "generic, cortex-a7 or cortex-a9" if machine.armv7 else examples
        raise UsageError(f"LLVM has no cpu {machine.cpu!r} for {machine.triple}; try {examples}")
    return 16 if "zmm" in result.stdout else 8 if "ymm" in result.stdout else 4
