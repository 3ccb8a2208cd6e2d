"""Stream a neural audio model written for whole signals, a pulse at a time, as one native function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pulsejit.errors import Error, ModelError, StreamError, UsageError

if TYPE_CHECKING:
    from pulsejit.api import compile, load
    from pulsejit.graph import Carried, Composite, Graph, Scanned, Yield

# Names load on first use, so that a warm start imports neither onnx, sympy nor Numba.
_HOMES = {
    "pulsejit.api": ("compile", "load"),
    "pulsejit.graph": ("Carried", "Composite", "Graph", "Scanned", "Yield"),
}

__all__ = [
    "Carried",
    "Composite",
    "Error",
    "Graph",
    "ModelError",
    "Scanned",
    "StreamError",
    "UsageError",
    "Yield",
    "compile",
    "load",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'pulsejit' has no attribute {name!r}")
