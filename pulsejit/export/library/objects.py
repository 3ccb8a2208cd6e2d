"""Joining the interface, the compiled step and the data into one object file."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Blob
from pulsejit.artifact.machine import Machine
from pulsejit.codegen import backend
from pulsejit.compiler.adapter_code import adapter_code
from pulsejit.export.library.interface import INITIAL, PRIVATE, WEIGHTS
from pulsejit.system.memory import require_headroom

_LLVM_BYTES = 64 << 20  # more than LLVM needs to emit the code of a large model
_COPIES = 3  # of the object that LLVM holds at worst: a buffer that has just doubled, and its final copy
# How LLVM names its routines for arithmetic that a processor lacks: __aeabi_ldivmod, __extendhfsf2, __floatdisf.
_HELPER = re.compile(rb"__(aeabi_|gnu_[fh]2|[a-z]+[bhsdt][fi][234]|fix[a-z]+i|float[a-z]+f)")


@dataclass(frozen=True)
class ObjectFile:
    pieces: list[Blob]  # its content, in which the weights are not copied
    exports: list[str]
    needs_helpers: bool  # whether it may call one of LLVM's routines

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self.pieces)


def object_file(
    modules: Sequence[str],
    artifact: Artifact,
    exports: Sequence[str] | None = None,
    data: Mapping[str, Blob] | None = None,
) -> ObjectFile:
    """The artifact's code and data, joined to `modules` of IR text, which may call kernels.

    Only `exports` are visible outside, so any number of models link into one host. By default they are what
    the modules define under names that are not private. `data` is further constants, by name.
    """
    data = {WEIGHTS: artifact.weights, INITIAL: artifact.initial, **(data or {})}
    require_headroom(_LLVM_BYTES + _COPIES * sum(map(len, data.values())))
    machine, context = artifact.machine, llvm.create_context()
    module = backend.parsed(bytes(artifact.bitcode), machine, context)
    if artifact.streamed:
        module.link_in(backend.parsed(adapter_code(machine).bitcode, machine, context))
    for function in module.functions:
        if not function.is_declaration:
            function.name = PRIVATE + function.name
    for text in (*modules, *(_placeholder(name, len(content)) for name, content in data.items())):
        module.link_in(backend.parsed(_with_kernels(text, machine), machine, context))
    visible = [
        value
        for value in (*module.functions, *module.global_variables)
        if not value.is_declaration and value.linkage == llvm.Linkage.external
    ]
    if exports is None:
        exports = [value.name for value in visible if not value.name.startswith(PRIVATE)]
    for value in visible:
        if value.name not in exports:
            value.linkage = "internal"
    _drop_dead_code(module, machine)
    module = backend.parsed(_with_unwind_tables(str(module)), machine, context)
    module.verify()
    code = backend.object_code(module, machine)
    kept = {variable.name for variable in module.global_variables}
    pieces = _filled_in(code, {name: content for name, content in data.items() if name in kept})
    return ObjectFile(pieces, list(exports), bool(_HELPER.search(code)))


def _with_kernels(text: str, machine: Machine) -> str | bytes:
    calls_kernels = re.search(r'^\s*declare .*@"?kernel\.', text, flags=re.MULTILINE)
    return backend.optimized(text, machine).as_bitcode() if calls_kernels else text


def _drop_dead_code(module: llvm.ModuleRef, machine: Machine) -> None:
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    tuning = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(machine.target_machine(), tuning))


def _with_unwind_tables(text: str) -> str:
    """Debuggers, profilers and crash reporters need them to see past a frame. llvmlite cannot ask for them."""
    return re.sub(r"^attributes #\d+ = \{", r"\g<0> uwtable", text, flags=re.MULTILINE)


def _marker(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _placeholder(name: str, size: int) -> str:
    """A constant of at least `size` bytes: a marker, and then zeros.

    Data can enter LLVM only as text, which takes ten times its size. So it is put in afterwards.
    """
    marker = _marker(name)
    head, tail = f"[{len(marker)} x i8]", f"[{max(0, size - len(marker))} x i8]"
    escaped = "".join(f"\\{byte:02X}" for byte in marker)
    value = f'<{{ {head} c"{escaped}", {tail} zeroinitializer }}>'
    return f'@"{name}" = constant <{{ {head}, {tail} }}> {value}, align {abi.ALIGNMENT}'


def _filled_in(code: bytes, data: Mapping[str, Blob]) -> list[Blob]:
    """The object with each placeholder replaced."""
    places = sorted((code.index(_marker(name)), name) for name in data)
    pieces, done, view = list[Blob](), 0, memoryview(code)
    for start, name in places:
        pieces += [view[done:start], data[name]]
        done = start + len(data[name])
    return [*pieces, view[done:]]
