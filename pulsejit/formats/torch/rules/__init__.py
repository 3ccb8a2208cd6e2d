"""A rule for each PyTorch op. Importing a module here registers its rules; `call.py` describes them."""

from pulsejit.formats.torch.rules import (
    complex_numbers,
    indexing,
    layout,
    matrices,
    norms,
    pointwise,
    products,
    recurrent,
    reductions,
    scalars,
    sliding,
    sources,
    spectral,
)

__all__ = [
    "complex_numbers",
    "indexing",
    "layout",
    "matrices",
    "norms",
    "pointwise",
    "products",
    "recurrent",
    "reductions",
    "scalars",
    "sliding",
    "sources",
    "spectral",
]
