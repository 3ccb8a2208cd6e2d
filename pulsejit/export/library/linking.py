"""Joining the interface, the compiled step and the data into one object, and that into a shared library."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact
from pulsejit.artifact.machine import Machine
from pulsejit.codegen import backend
from pulsejit.errors import UsageError
from pulsejit.export.library.interface import INITIAL, PRIVATE, WEIGHTS

_ESCAPES = np.array([b"\\%02X" % byte for byte in range(256)])


def _constant(name: str, data: Any) -> str:
    """As IR text. llvmlite would escape the bytes one at a time, in Python."""
    text = str(_ESCAPES[np.frombuffer(data, np.uint8)].data, "ascii")
    return f'@"{name}" = constant [{len(text) // 3} x i8] c"{text}", align {abi.ALIGNMENT}'


def object_code(interface: ir.Module, artifact: Artifact) -> bytes:
    """Only what `interface` defines is visible outside, so any number of models link into one host."""
    machine, context = artifact.machine, llvm.create_context()
    module = backend.parsed(bytes(artifact.bitcode), machine, context)
    for function in module.functions:
        if not function.is_declaration:
            function.name = PRIVATE + function.name
    module.link_in(backend.parsed(str(interface), machine, context))
    for name, data in ((WEIGHTS, artifact.weights), (INITIAL, artifact.initial)):
        module.link_in(backend.parsed(_constant(name, data), machine, context))
    for value in (*module.functions, *module.global_variables):
        if value.name.startswith(PRIVATE):
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(
        module, llvm.create_pass_builder(machine.target_machine(), llvm.create_pipeline_tuning_options())
    )
    module.verify()
    return backend.object_code(module, machine)


def _platform(triple: str) -> str:
    """The triple without its vendor, as the names of cross compilers have it."""
    architecture, _, system = triple.split("-", 2) if triple.count("-") > 1 else triple.partition("-")
    return f"{architecture}-{system}"


def find_linker(machine: Machine) -> list[str]:
    """A C compiler for `machine`. $CC usually names the host's, so a cross compiler comes first."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise UsageError(f"$CC is not a command: {error}") from error
    platform = _platform(machine.triple)
    if platform == _platform(llvm.get_process_triple()):
        commands = [chosen or ["cc"]]
    else:
        commands = [[f"{platform}-gcc"], *[chosen] * bool(chosen)]
    for command in commands:
        if shutil.which(command[0]):
            return command
    raise UsageError(
        f"a .so needs a linker for {platform}, and {commands[0][0]} was not found: install it, "
        "name another C compiler in $CC, or export a .o, which needs none"
    )


def shared_library(code: bytes, linker: list[str], machine: Machine) -> bytes:
    # Symbols are bound at load time, so that the first step never enters the dynamic linker.
    flags = ["-Wl,-z,now", "-Wl,--as-needed"] if "linux" in machine.triple else []
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(folder, "model.o"), Path(folder, "model.so")
            source.write_bytes(code)
            command = [*linker, "-shared", *flags, "-o", str(library), str(source), "-lm"]
            result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
            if result.returncode:
                reason = result.stderr.decode(errors="replace").strip()[-2000:] or "it gave no reason"
                raise UsageError(f"{linker[0]} could not link for {machine.triple}: {reason}")
            return library.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot link with {linker[0]}: {error.strerror or error}") from error
