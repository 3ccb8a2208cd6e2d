"""Rewriting a whole-signal graph into one that advances by a pulse."""

from pulsejit.pulsify.by_hand import with_feedback
from pulsejit.pulsify.driver import prepare, pulsify, smallest_pulse

__all__ = ["prepare", "pulsify", "smallest_pulse", "with_feedback"]
