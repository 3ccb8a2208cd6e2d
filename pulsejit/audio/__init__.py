"""Audio around a model: graph blocks that go from wave to wave, and streaming a file through it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pulsejit.audio.blocks import (
        complex_product,
        erb_bands,
        frames,
        istft,
        magnitude,
        mel,
        mel_filters,
        overlap_add,
        smooth,
        stft,
    )
    from pulsejit.audio.compose import chain, spectral
    from pulsejit.audio.running import run

# Names load on first use: building graphs needs sympy, and a warm `run` does not.
_HOMES = {
    "blocks": (
        "complex_product",
        "erb_bands",
        "frames",
        "istft",
        "magnitude",
        "mel",
        "mel_filters",
        "overlap_add",
        "smooth",
        "stft",
    ),
    "compose": ("chain", "spectral"),
    "running": ("run",),
}

__all__ = [
    "chain",
    "complex_product",
    "erb_bands",
    "frames",
    "istft",
    "magnitude",
    "mel",
    "mel_filters",
    "overlap_add",
    "run",
    "smooth",
    "spectral",
    "stft",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
