"""The model that a command's flags describe."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np

from pulsejit import api
from pulsejit.audio.arrays import load_arrays
from pulsejit.audio.layout import holds_arrays
from pulsejit.audio.sizing import pulse_near
from pulsejit.cli.display import status
from pulsejit.compiler.cached import within_means
from pulsejit.compiler.options import BY_NAME, KINDS, checked
from pulsejit.compiler.snr.budget import Sample
from pulsejit.errors import UsageError
from pulsejit.inference.options import Options, assuming
from pulsejit.program import Program

if TYPE_CHECKING:
    from pulsejit.compiler.user_graph import Graph

_USUAL_BLOCK = 64


class Model:
    """`options` are the flags that `load` takes. `assumed` is known once the model is loaded or compiled."""

    def __init__(self, arguments: Namespace) -> None:
        self.source: str = arguments.model
        self.pulse, self.symbol, self.lanes = arguments.pulse, arguments.symbol, arguments.lanes
        flags = {
            name: value for name, value in vars(arguments).items() if name in KINDS and value is not None
        }
        self.options: Options = {
            name: dict(value) if name in BY_NAME else value for name, value in flags.items()
        }
        self.assumed: Options = {}
        self.budget: Options = {"snr": arguments.snr, "sample": _sample(arguments.sample)}
        for values in (self.options.get("constants", {}), self.options.get("initial", {})):
            values.update({name: _array(value) for name, value in values.items() if isinstance(value, str)})

    @within_means()
    def load(self) -> "Graph":
        """The graph that `compile` sees."""
        from pulsejit.compiler import loading  # a warm start does without the compiler
        from pulsejit.compiler.user_graph import Graph

        loaded = loading.resolve(self.source, checked(self.options), self.symbol, self.pulse)
        self._announce(loaded.assumed)
        return Graph.copy_of(loaded.graph)

    def one_call(self) -> tuple["Graph", dict[str, str] | None]:
        """For a model that is loaded or compiled: its graph with the states still as ports, and their pairs."""
        options = {**self.options, **self.assumed, "infer": False}
        state = options.pop("state", None)
        graph = api.load(self.source, **{n: v for n, v in options.items() if n not in ("counters", "masks")})
        return graph, state

    def compile_options(self) -> Options:
        """What `compile` takes besides `source` and `pulse`."""
        return {"symbol": self.symbol, "lanes": self.lanes, **self.budget, **self.options}

    def fit_to_audio(self, block: int | None = None) -> None:
        """Where no flag says otherwise, add a preset's front end, and choose a pulse near a host's `block`."""
        self.options.setdefault("front_end", True)
        if self.pulse is None:
            self.pulse = pulse_near(block or _USUAL_BLOCK, self.source, self.symbol, **self.options)

    def fit_to_web(self) -> None:
        """As `fit_to_audio`, but a model of features or tokens keeps its smallest pulse."""
        self.options.setdefault("front_end", True)
        if self.pulse is None:
            self.pulse = pulse_near(_USUAL_BLOCK, self.source, self.symbol, waves_only=True, **self.options)

    def compile(self, cpu: str | None = None, target: str | None = None) -> Program:
        with status() as show:
            options = self.compile_options()
            program = api.compile(self.source, self.pulse, cpu=cpu, target=target, progress=show, **options)
        self._announce(program.assumed)
        return program

    def _announce(self, assumed: Options) -> None:
        if assumed and not self.assumed:
            print(f"pulsejit: {assuming(assumed)}", file=sys.stderr)
        self.assumed = assumed


def _sample(path: str | None) -> Sample | None:
    if path is None or not holds_arrays(path):
        return path
    arrays = load_arrays(path)
    return arrays.get("", arrays)


def _array(path: str) -> np.ndarray:
    arrays = load_arrays(path)
    if list(arrays) != [""]:
        raise UsageError(f"{path} is an archive of arrays; an input's value takes a .npy file of one")
    return np.array(arrays[""])
