"""What a library may take from the system that loads it, and from which of the system's files.

A linker needs only these names, never the files, so no target needs its SDK. Any other name fails the link.
"""

from pulsejit.artifact.machine import Machine

_MEMORY = ["calloc", "malloc", "free", "memcpy", "memmove", "memset", "memcmp", "strlen", "strcmp"]
# LLVM calls the first row where a processor lacks the instruction. Each has a form for float32, such as `ceilf`.
_MATHS = [
    name + suffix
    for name in (
        *("ceil", "floor", "trunc", "rint", "nearbyint", "round", "sqrt", "fma", "fmin", "fmax", "fmod"),
        *("sin", "cos", "exp", "exp2", "log", "log2", "log10", "pow"),
    )
    for suffix in ("", "f")
]


def imports(machine: Machine) -> dict[str, list[str]]:
    """The functions by file, for Windows or Linux. The linker for macOS brings its own list."""
    if machine.system == "windows":
        # A function with a large frame calls `__chkstk`, which grows the stack a page at a time.
        return {
            "ucrtbase.dll": _MEMORY + _MATHS,
            "ntdll.dll": ["__chkstk"],
            "kernel32.dll": ["IsProcessorFeaturePresent"],
        }
    if "android" in machine.triple:
        return {"libc.so": [*_MEMORY, "getauxval"], "libm.so": _MATHS}
    # These are glibc's names, and musl answers to them too. LLVM turns some calls of memcmp into bcmp.
    return {"libc.so.6": [*_MEMORY, "getauxval", "bcmp"], "libm.so.6": _MATHS}
