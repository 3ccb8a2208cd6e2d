"""What a model keeps from call to call: resource variables, and the memories of its recurrent operators.

Each becomes an input, for its value before the call, and an output, for its value after it.
"""

from collections.abc import Collection

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.tflite.model import Tensor
from pulsejit.graph import Graph, Wire
from pulsejit.graph.op import FLOAT

# A resource variable goes by its name. A memory goes by its tensor, whose name need not be unique.
Key = str | Tensor


class Variables:
    """The variables named in `constants` are never written, so they keep their starting values."""

    def __init__(self, graph: Graph, constants: Collection[Key] = ()) -> None:
        self._graph, self._constants = graph, constants
        self._ports: dict[Key, str] = {}
        self.starts: dict[Key, Wire] = {}
        self.written: dict[Key, Wire] = {}

    def read(self, key: Key) -> Wire:
        if key in self.written:
            return self.written[key]
        name = key if isinstance(key, str) else key.name
        if key not in self.starts:
            raise ModelError(f"the variable {name!r} is read before it has a value")
        start = self.starts[key]
        if key in self._constants:
            return start
        if key not in self._ports:
            value = self._graph.constant_value(start)
            if value is None:
                raise ModelError(f"the variable {name!r} does not start from a constant")
            self._ports[key] = _unused(name or "variable", self._graph.inputs)
            self._graph.input(self._ports[key], start.shape, start.dtype, initial=value)
        return self._graph.inputs[self._ports[key]]

    def read_tensor(self, tensor: Tensor) -> Wire:
        if tensor not in self.starts:
            dtype = FLOAT if tensor.quantisation else tensor.dtype
            self.starts[tensor] = self._graph.const(np.zeros(tensor.shape), dtype)
        return self.read(tensor)

    def unwritten(self) -> set[Key]:
        return self._ports.keys() - self.written.keys()

    def close(self) -> dict[str, str]:
        """Add the outputs. Returns the name of each input, with that of its output."""
        pairs = {}
        for key, name in self._ports.items():
            before, after = self._graph.inputs[name], self.read(key)
            if before.fact != after.fact:
                raise ModelError(f"the variable {name!r} starts as {before.fact}, and becomes {after.fact}")
            pairs[name] = _unused(f"{name}_out", self._graph.outputs)
            self._graph.output(pairs[name], after)
        return pairs


def _unused(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else _unused(f"{name}_{len(taken)}", taken)
