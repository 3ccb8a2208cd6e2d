"""An artifact's code and weights, loaded into this process."""

import ctypes
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from pulsejit import abi
from pulsejit.artifact import Artifact
from pulsejit.errors import UsageError
from pulsejit.runtime import blocks

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64


class Native:
    """The functions of `pulsejit.abi`. Calling one releases the GIL."""

    def __init__(self, artifact: Artifact) -> None:
        machine = artifact.machine
        if not machine.local:
            raise UsageError(
                f"this program was compiled for {machine.cpu} on {machine.triple}, to be exported; "
                "compile without cpu= and target= to run it here"
            )
        self.weights = blocks.allocate(len(artifact.weights))
        self.weights[:] = np.frombuffer(artifact.weights, np.uint8)
        self.weights.flags.writeable = False
        self.weights_address = self.weights.ctypes.data
        empty = llvm.parse_assembly("")
        empty.triple = machine.triple
        self._engine = llvm.create_mcjit_compiler(empty, machine.target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(bytes(artifact.code)))
        self._engine.finalize_object()
        self.step = self._function(abi.STEP, _POINTER, _POINTER)
        self.process = self._function(abi.PROCESS, *[_POINTER] * 4, _INTEGER, _INTEGER)
        self.call_address = self._engine.get_function_address(abi.CALL)
        self.pool = self._function(abi.POOL, _POINTER, _INTEGER, _POINTER) if artifact.pooled else None
        # One turn on a spare block brings every page of the code in before the first real pulse.
        spare = blocks.fresh(artifact)
        self.step(spare.ctypes.data, self.weights_address)

    def _function(self, name: str, *arguments: Any) -> Any:
        function = ctypes.CFUNCTYPE(None, *arguments)(self._engine.get_function_address(name))
        function.owners = (self._engine, self.weights)  # type: ignore[attr-defined]
        return function
