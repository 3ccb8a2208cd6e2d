"""The model that a command's flags describe."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

import numpy as np

from pulsejit import api
from pulsejit.audio.arrays import load_arrays
from pulsejit.cli.display import status
from pulsejit.errors import UsageError
from pulsejit.program import Program

if TYPE_CHECKING:
    from pulsejit.compiler.user_graph import Graph

_BY_NAME = ("dims", "shapes", "constants", "state", "axes", "context")
_PLAIN = ("inputs", "outputs", "rate", "settle")


class Model:
    """`source` and `options` are what `load` takes: the path, or under --stft the graph that wraps it."""

    def __init__(self, arguments: Namespace) -> None:
        flags = {name: value for name, value in vars(arguments).items() if value is not None}
        self.source: Any = arguments.model
        self.pulse, self.symbol, self.lanes = arguments.pulse, arguments.symbol, arguments.lanes
        self.options: dict[str, Any] = {name: dict(flags[name]) for name in _BY_NAME if name in flags}
        self.options |= {name: flags[name] for name in _PLAIN if name in flags}
        for name, value in self.options.get("constants", {}).items():
            self.options["constants"][name] = _array(value) if isinstance(value, str) else value
        if "axes" in self.options or "context" in self.options:
            self.options.setdefault("state", {})
        if arguments.stft:
            from pulsejit.audio.compose import spectral

            with status() as show:
                show("reading the model")
                self.source = spectral(self.source, *arguments.stft, **self.options)
            self.symbol, self.options = None, {}

    def load(self) -> "Graph":
        return api.load(self.source, **self.options)

    def compile_options(self) -> dict[str, Any]:
        """What `compile` takes besides `source` and `pulse`."""
        return {"symbol": self.symbol, "lanes": self.lanes, **self.options}

    def compile(self, **machine: Any) -> Program:
        with status() as show:
            return api.compile(self.source, self.pulse, progress=show, **self.compile_options(), **machine)


def _array(path: str) -> np.ndarray:
    arrays = load_arrays(path)
    if list(arrays) != [""]:
        raise UsageError(f"{path} is an archive of arrays; a constant takes a .npy file of one")
    return np.array(arrays[""])
