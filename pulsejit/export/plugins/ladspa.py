"""The tables of a LADSPA plug-in. Its entry points are in `pulsejit_kernels.plugins.ladspa`."""

import math
import re
import struct
from pathlib import Path

from pulsejit_kernels.plugins import knobs, ladspa

from pulsejit.export.library import linking
from pulsejit.export.plugins.description import MAKER, Description
from pulsejit.export.plugins.parameters import Parameter
from pulsejit.export.plugins.tables import Field, Tables
from pulsejit.runtime.port_layout import channels

_HARD_RT_CAPABLE = 0x4
_INPUT, _OUTPUT, _CONTROL, _AUDIO = 0x1, 0x2, 0x4, 0x8
_BOUNDED, _TOGGLED, _INTEGER = 0x3, 0x4, 0x20
# A default cannot be any number. It is one of these constants, or one of these shares of the way between the bounds.
_DEFAULT_CONSTANTS: dict[float, int] = {0: 0x200, 1: 0x240, 100: 0x280, 440: 0x2C0}
_DEFAULT_SHARES = {0: 0x40, 0.25: 0x80, 0.5: 0xC0, 0.75: 0x100, 1: 0x140}
# Lower ones are for plug-ins in development, and hosts assume that there are no higher.
_IDS = range(1001, 1 << 24)


def _hint(flags: int = 0, lower_bound: float = 0, upper_bound: float = 0) -> dict[str, Field]:
    return {"flags": flags, "lower_bound": lower_bound, "upper_bound": upper_bound}


def _range_hint(parameter: Parameter) -> dict[str, Field]:
    """A default that LADSPA cannot name is put at a share that it can, by widening the bounds that hosts see.

    From 0 to 2 with a default of 0.7 is shown as from 0 to 2.8, of which 0.7 is a quarter. The plug-in keeps
    to the true range.
    """
    lowest, highest, default = parameter.lowest, parameter.highest, parameter.default
    if parameter.kind >= knobs.BOOL:  # a switch may have no bounds
        return _hint(_TOGGLED | _DEFAULT_CONSTANTS[default])
    flags = _BOUNDED | _INTEGER * parameter.whole
    if default in _DEFAULT_CONSTANTS:
        return _hint(flags | _DEFAULT_CONSTANTS[default], lowest, highest)
    for share, flag in _DEFAULT_SHARES.items():
        if math.isclose(default, lowest + share * (highest - lowest), rel_tol=1e-6):
            return _hint(flags | flag, lowest, highest)
    span, share = min(
        (max((default - lowest) / share, (highest - default) / (1 - share)), share)
        for share in (0.25, 0.5, 0.75)
    )
    return _hint(flags | _DEFAULT_SHARES[share], default - share * span, default + (1 - share) * span)


def _channel_names(side: str, count: int) -> list[str]:
    return [side] if count == 1 else [f"{side} {number + 1}" for number in range(count)]


def write(description: Description, path: Path) -> None:
    ports = [
        *((name, _INPUT | _AUDIO, _hint()) for name in _channel_names("Input", channels(description.source))),
        *((name, _OUTPUT | _AUDIO, _hint()) for name in _channel_names("Output", channels(description.sink))),
        *((each.name, _INPUT | _CONTROL, _range_hint(each)) for each in description.parameters),
        ("latency", _OUTPUT | _CONTROL, _hint(_DEFAULT_CONSTANTS[0])),  # hosts look for this very name
    ]
    names, kinds, hints = zip(*ports)
    tables = Tables(description)
    entry_points = (ladspa.instantiate, ladspa.connect_port, ladspa.activate, ladspa.run, ladspa.cleanup)
    descriptor = tables.structures(
        ladspa.Descriptor,
        {
            "unique_id": _IDS[description.identifier.int % len(_IDS)],
            "label": tables.text(re.sub(r"\s", "_", description.name)),  # it may hold no white space
            "properties": _HARD_RT_CAPABLE,
            "name": tables.text(description.name),
            "maker": tables.text(MAKER),
            "copyright": tables.text("That of the model's authors"),
            "port_count": len(ports),
            "port_kinds": tables.data(struct.pack(f"<{len(kinds)}i", *kinds)),
            "port_names": tables.addresses([*map(tables.text, names)]),
            "range_hints": tables.structures(ladspa.RangeHint, *hints),
            "model": tables.model,
            **{kernel.__name__: tables.function(kernel) for kernel in entry_points},
            **dict.fromkeys(("run_adding", "set_run_adding_gain", "deactivate"), 0),
        },
    )
    tables.function(ladspa.ladspa_descriptor, descriptor, export="ladspa_descriptor")
    linking.link(tables.object_file(), path, description.artifact.machine)
