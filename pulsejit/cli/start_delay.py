"""What `inspect` says of the delay that only the start of a signal needs."""

from contextlib import suppress
from typing import Any

from pulsejit.cli import display
from pulsejit.cli.model import Model
from pulsejit.compiler.pipeline import streamable
from pulsejit.errors import Error
from pulsejit.program import Program
from pulsejit.pulsify import start_delays

PortFindings = dict[str, Any]  # as JSON holds them


def note_start_delays(outputs: list[PortFindings], model: Model, program: Program) -> None:
    """Add "start" to each output that has such a delay, or would have it without `--settle`."""
    if not program.artifact.lead and not any(port["delay"] for port in outputs):
        return
    with suppress(Error):  # the model may stream only after its silence
        graph = model.load()
        if graph.schedule:
            return
        graph.settle = None
        found = start_delays(streamable(graph, model.symbol), program.pulse)
        for port, cold, least in zip(outputs, found.cold, found.least):
            if least < cold:
                gone = port["delay"] <= least
                frames = (cold if gone else port["delay"]) - least
                ms = port["rate"] and 1000 * frames / port["rate"]
                port["start"] = {"frames": frames, "ms": ms, "gone": gone, "settle": found.settle}


def start_rows(port: PortFindings) -> list[tuple[str, str]]:
    if not (start := port.get("start")):
        return []
    amount = display.duration(start["frames"], start["ms"])
    if start["gone"]:
        return [("", f"--settle has taken away {amount} that only the start needs")]
    return [("", f"{amount} only for the start, which --settle {start['settle']} takes away")]
