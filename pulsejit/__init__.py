"""Stream a neural audio model written for whole signals, a pulse at a time, as one native function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pulsejit.errors import Error, ModelError, StreamError, UsageError

if TYPE_CHECKING:
    from pulsejit import audio
    from pulsejit.api import compile, from_torch, load
    from pulsejit.artifact.artifact import Port
    from pulsejit.graph import Carried, Composite, Graph, Scanned, Wire, Yield
    from pulsejit.runtime.program import Program
    from pulsejit.runtime.stream import Stream

# Names load on first use, so that a warm start imports neither onnx, sympy nor Numba.
_HOMES = {
    **dict.fromkeys(("compile", "from_torch", "load"), "api"),
    **dict.fromkeys(("Carried", "Composite", "Graph", "Scanned", "Wire", "Yield"), "graph"),
    "Port": "artifact.artifact",
    "Program": "runtime.program",
    "Stream": "runtime.stream",
}

__all__ = [
    "Carried",
    "Composite",
    "Error",
    "Graph",
    "ModelError",
    "Port",
    "Program",
    "Scanned",
    "Stream",
    "StreamError",
    "UsageError",
    "Wire",
    "Yield",
    "audio",
    "compile",
    "from_torch",
    "load",
]


def __getattr__(name: str) -> Any:
    if name == "audio":
        return import_module("pulsejit.audio")
    if name not in _HOMES:
        raise AttributeError(f"module 'pulsejit' has no attribute {name!r}")
    return getattr(import_module(f"pulsejit.{_HOMES[name]}"), name)
