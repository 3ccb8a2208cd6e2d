"""An artifact's code and weights, loaded into this process."""

import ctypes
import mmap
import weakref
from collections.abc import Callable

import llvmlite.binding as llvm
import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Blob
from pulsejit.artifact.machine import Machine
from pulsejit.errors import Error, UsageError
from pulsejit.runtime import states
from pulsejit.system.memory import needing_memory, require_headroom

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_LINKER_BYTES = 16 << 20  # more than LLVM needs to link, besides its copies of the code
_HUGE_PAGE = (
    2 << 20
)  # in one, weights spread evenly over the cache, and prefetching never stops at a page's end
_LEAST_FOR_HUGE_PAGES = 256 << 10
_Loaded = tuple[dict[str, int], Callable[[], object]]  # addresses by name, and what unloads the code


def _linked(code: Blob, machine: Machine, names: list[str], owner: np.ndarray) -> dict[str, int]:
    """Link the object file, and return the addresses of `names`, which are valid while `owner` lives.

    The owner is an array because the cycle collector ignores arrays. It runs the callbacks of other objects
    before the `__del__` methods and `finally` blocks of their cycle, which may still flush a stream.
    """
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise Error(f"this process may not run compiled code: {error.strerror}") from error
    require_headroom(_LINKER_BYTES + 4 * len(code))
    link = _with_mcjit if machine.system == "windows" else _with_jitlink
    addresses, unload = link(bytes(code), machine, names)
    weakref.finalize(owner, unload).atexit = False  # at exit, a daemon thread may still be inside the code
    return addresses


def _with_jitlink(code: bytes, machine: Machine, names: list[str]) -> _Loaded:
    """JITLink maps an object in one piece, so its constants lie within the 2 GiB that its code can reach."""
    linker = llvm.create_lljit_compiler(machine.target_machine(), use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    library = builder.link(linker, "pulsejit")
    return {name: library[name] for name in names}, lambda: (library.close(), linker.close())


def _with_mcjit(code: bytes, machine: Machine, names: list[str]) -> _Loaded:
    """llvmlite has no JITLink on Windows.

    LLVM's other linkers map code and constants apart, at any distance. Only MCJIT can be given llvmlite's own
    memory manager (`use_lmm`), which reserves one piece for both.
    """
    empty = llvm.parse_assembly(f'target triple = "{machine.triple}"')
    engine = llvm.create_mcjit_compiler(empty, machine.target_machine(), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    # The engine holds on to `code` without copying it.
    return {name: engine.get_function_address(name) for name in names}, lambda: (engine.close(), code)


def _resident(content: Blob) -> np.ndarray:
    """A new array of the weights, aligned and with every page touched. Mapped weights are used where they lie."""
    weights = np.frombuffer(content, np.uint8)
    if isinstance(memoryview(content).obj, mmap.mmap):
        weights[:: mmap.PAGESIZE].sum()
        return weights
    if len(weights) < _LEAST_FOR_HUGE_PAGES:
        aligned = states.allocate(len(weights))
    else:  # NumPy asks for huge pages under an array of two or more, and those never touched cost nothing
        raw = np.empty(len(weights) + 2 * _HUGE_PAGE, np.uint8)
        aligned = raw[-raw.ctypes.data % _HUGE_PAGE :][: len(weights)]
    aligned[:] = weights
    aligned.flags.writeable = False
    return aligned


class Native:
    """The functions of `pulsejit.artifact.abi`. Calling one releases the GIL."""

    @needing_memory("to load the program's code and weights")
    def __init__(self, artifact: Artifact) -> None:
        self.machine = machine = artifact.machine
        if not machine.local:
            raise UsageError(
                f"this program was compiled for {machine.cpu} on {machine.triple}, to be exported; "
                "compile without cpu= and target= to run it here"
            )
        self.weights = _resident(artifact.weights)
        self.weights_address = self.weights.ctypes.data
        names = [abi.STEP, abi.PROCESS, abi.CALL, abi.ADVANCE, *[abi.POOL] * artifact.pooled]
        self.addresses = _linked(artifact.code, machine, names, owner=self.weights)
        self.step = self._function(abi.STEP, _POINTER, _POINTER)
        self.process = self._function(abi.PROCESS, *[_POINTER] * 4, _INTEGER, _INTEGER)
        self.pool = self._function(abi.POOL, _POINTER, _INTEGER, _POINTER) if artifact.pooled else None
        # One step on a spare state brings every page of the code in before the first real pulse.
        spare = states.fresh(artifact)
        self.step(spare.ctypes.data, self.weights_address)

    def _function(self, name: str, *arguments: type) -> Callable[..., int]:
        return _function(self.addresses[name], self.weights, *arguments)


class NativeAdapter:
    """The adapter's functions of `pulsejit.artifact.abi`, which serve every model."""

    @needing_memory("to load the adapter's code")
    def __init__(self, code: Blob, machine: Machine) -> None:
        owner = np.empty(0)
        addresses = _linked(code, machine, list(abi.ADAPTER), owner)

        def function(name: str, *arguments: type) -> Callable[..., int]:
            return _function(addresses[name], owner, _POINTER, _POINTER, *arguments)

        self.create = function(abi.CREATE_ADAPTER, _INTEGER, _INTEGER)
        self.reset = function(abi.RESET_ADAPTER)
        self.latency = function(abi.ADAPTER_LATENCY, _INTEGER)
        self.frames = function(abi.ADAPTER_FRAMES, _POINTER, _INTEGER, _INTEGER)
        self.run = function(abi.RUN_ADAPTER, *[_POINTER] * 5, _INTEGER)


def _function(address: int, owner: np.ndarray, *arguments: type) -> Callable[..., int]:
    """It keeps its code loaded. Where `abi` gives it no result, ignore what it returns."""
    function = ctypes.CFUNCTYPE(_INTEGER, *arguments)(address)
    function.owner = owner  # type: ignore[attr-defined]
    return function
