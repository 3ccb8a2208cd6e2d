"""The floating-point mode in which native code runs, whatever its caller's is."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from pulsejit.artifact.machine import Machine
from pulsejit.codegen.library import I32, I64, POINTER, VOID, declare, stack

_MXCSR = 0x1F80  # round to nearest, and mask every exception; on ARM that is 0
_MXCSR_FLUSH, _FPCR_FLUSH = 0x8040, 1 << 24  # denormal results and operands count as zero


@contextmanager
def own_float_mode(b: ir.IRBuilder, machine: Machine, flush: bool) -> Iterator[None]:
    """Set the mode for the code inside, and then restore the caller's. `flush` zeroes denormals."""
    if machine.wasm:  # which has one mode, and keeps denormals
        yield
        return
    if machine.x86:
        saved, wanted = stack(b, I32, 1), stack(b, I32, 1)
        set_mode = declare(b.module, "llvm.x86.sse.ldmxcsr", VOID, [POINTER])
        b.call(declare(b.module, "llvm.x86.sse.stmxcsr", VOID, [POINTER]), [saved])
        b.store(I32(_MXCSR | _MXCSR_FLUSH * flush), wanted)
    else:
        name, bits = ("llvm.arm.{}.fpscr", I32) if machine.armv7 else ("llvm.aarch64.{}.fpcr", I64)
        saved, wanted = b.call(declare(b.module, name.format("get"), bits, []), []), bits(_FPCR_FLUSH * flush)
        set_mode = declare(b.module, name.format("set"), VOID, [bits])
    b.call(set_mode, [wanted])
    yield
    b.call(set_mode, [saved])
