"""Every NNEF operation that the reader knows. Importing a module here defines its operations."""

from pulsejit.formats.nnef.operations import (
    attention,
    layers,
    loops,
    movement,
    own,
    pointwise,
    pulse,
    sources,
)

__all__ = ["attention", "layers", "loops", "movement", "own", "pointwise", "pulse", "sources"]
