"""Stream a neural audio model written for whole signals, a pulse at a time, as one native function."""

from typing import TYPE_CHECKING

from pulsejit.errors import Error, ModelError, StreamError, UsageError

if TYPE_CHECKING:
    from pulsejit import audio
    from pulsejit.api import compile, from_torch, load, load_torch
    from pulsejit.artifact.artifact import Port
    from pulsejit.compiler.user_graph import Graph
    from pulsejit.graph import Carried, Composite, Scanned, Wire, Yield
    from pulsejit.program import Program
    from pulsejit.runtime.stream import Stream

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
    "load_torch",
]


def __getattr__(name: str) -> object:
    """Names load on first use, so that a warm start imports neither onnx, sympy nor Numba."""
    match name:
        case "audio":
            import pulsejit.audio as audio

            return audio
        case "compile" | "from_torch" | "load" | "load_torch":
            from pulsejit import api

            return getattr(api, name)
        case "Port" | "Program" | "Stream":
            from pulsejit.artifact.artifact import Port
            from pulsejit.program import Program
            from pulsejit.runtime.stream import Stream

            return {"Port": Port, "Program": Program, "Stream": Stream}[name]
        case "Graph":
            from pulsejit.compiler.user_graph import Graph

            return Graph
        case "Carried" | "Composite" | "Scanned" | "Wire" | "Yield":
            from pulsejit import graph

            return getattr(graph, name)
    raise AttributeError(f"module 'pulsejit' has no attribute {name!r}")
