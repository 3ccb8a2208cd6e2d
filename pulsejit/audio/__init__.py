"""Audio around a model: graph blocks that go from wave to wave, and streaming a file through it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pulsejit.audio.compose import chain, spectral
    from pulsejit.audio.running import run
    from pulsejit.graph.dsp import (
        complex_product,
        erb_bands,
        frames,
        istft,
        magnitude,
        mel,
        mel_filters,
        overlap_add,
        resample,
        smooth,
        stft,
    )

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
    "resample",
    "run",
    "smooth",
    "spectral",
    "stft",
]


def __getattr__(name: str) -> object:
    """Names load on first use: building graphs needs sympy, and a warm `run` does not."""
    if name == "run":
        from pulsejit.audio.running import run

        return run
    if name in ("chain", "spectral"):
        from pulsejit.audio import compose

        return getattr(compose, name)
    if name in __all__:
        from pulsejit.graph import dsp

        return getattr(dsp, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
