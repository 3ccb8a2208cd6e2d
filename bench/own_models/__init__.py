"""PyTorch models from families that the shared zoo lacks, with random weights."""

from bench.own_models import fresh, published, varied
from bench.own_models.parts import MODELS

__all__ = ["MODELS", "fresh", "published", "varied"]
