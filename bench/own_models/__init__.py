"""PyTorch models with random weights: families that the shared zoo lacks, and its own at other sizes."""

from bench.own_models import fresh, large, published, resized, varied
from bench.own_models.parts import MODELS

__all__ = ["MODELS", "fresh", "large", "published", "resized", "varied"]
