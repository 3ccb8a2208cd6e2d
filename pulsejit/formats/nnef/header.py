"""What a saved graph holds besides its nodes: a fragment that no other reader calls."""

from dataclasses import dataclass

from pulsejit.graph.requirements import Requirement
from pulsejit.graph.timing import Schedule, Timing

HEADER_FRAGMENT = "pulsejit_header"
PROPERTIES_FRAGMENT = "tract_core_properties"
VERSION_EXTENSION = "pulsejit_format"


@dataclass(frozen=True)
class Header:
    inputs: tuple[str, ...]  # the ports' own names, which need not be identifiers
    outputs: tuple[str, ...]
    symbols: tuple[tuple[str, str], ...]  # identifier and name
    properties: tuple[tuple[str, object], ...]
    schedule: Schedule | None = None
    timings: tuple[tuple[str, Timing], ...] = ()  # by the tensors' identifiers
    initial: tuple[tuple[str, object], ...] = ()  # the inputs' starting values, as nested lists
    requirements: tuple[Requirement, ...] = ()  # of a whole-signal graph; a schedule has its own
