"""Graph transforms by name."""

import inspect
from collections.abc import Callable

from pulsejit.compiler.pipeline import optimize, pulsify_whole_signal, streamable
from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.passes.rewriting import checked
from pulsejit.passes.simplify.declutter import declutter
from pulsejit.passes.streamable.batchify import batchify_data_free

TRANSFORMS: dict[str, Callable[..., Graph]] = {
    "batchify_data_free": batchify_data_free,
    "blockify": streamable,
    "declutter": declutter,
    "optimize": optimize,
    "pulse": pulsify_whole_signal,
}


def transform(graph: Graph, name: str, **options: object) -> Graph:
    if name not in TRANSFORMS:
        raise UsageError(f"there is no transform {name!r}; choose from {', '.join(TRANSFORMS)}")
    known = list(inspect.signature(TRANSFORMS[name]).parameters)[1:]
    if unknown := [option for option in options if option not in known]:
        raise UsageError(
            f"transform {name!r} has no option {unknown[0]!r}; it has: {', '.join(known) or 'none'}"
        )
    return checked(TRANSFORMS[name](graph, **options), name)
