"""Rewriting a whole-signal graph into one that advances by a pulse."""

from pulsejit.pulsify.driver import pulsify, smallest_pulse, start_delays

__all__ = ["pulsify", "smallest_pulse", "start_delays"]
