"""The signal-processing blocks. They live with the graph, since readers of formats use them too."""

from pulsejit.graph.dsp import (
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

__all__ = [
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
]
