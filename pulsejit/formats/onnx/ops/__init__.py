"""A rule for each ONNX op. Importing a module here registers its rules."""

from pulsejit.formats.onnx.call import RULES
from pulsejit.formats.onnx.ops import (
    attention,
    control,
    convolution,
    indexing,
    layout,
    loops,
    noise,
    pointwise,
    products,
    recurrent,
    reductions,
    resize,
    scatter,
    sequences,
    slicing,
    sources,
    spectral,
)

__all__ = [
    "RULES",
    "attention",
    "control",
    "convolution",
    "indexing",
    "layout",
    "loops",
    "noise",
    "pointwise",
    "products",
    "recurrent",
    "reductions",
    "resize",
    "scatter",
    "sequences",
    "slicing",
    "sources",
    "spectral",
]
