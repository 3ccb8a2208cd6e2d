"""The names under which ops and records are saved, apart from the names of their classes and attributes.

The left side of each entry is in users' files, and never changes. The right side follows the code:
to rename an attribute, change the right side alone. A new attribute needs a default that means what
files without it meant, and is listed under `added`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pulsejit.formats.nnef.header import Header
from pulsejit.graph import Op, composite, compute, movement, pulsed
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.composite.scatter import Scatter
from pulsejit.graph.requirements import Requirement
from pulsejit.graph.scan import Scan
from pulsejit.graph.timing import Schedule, Timing


@dataclass(frozen=True)
class Layout:
    """How one class is saved. Both tables map a name in the file to the name of an attribute."""

    always: Mapping[str, str]
    # Files of earlier versions lack these.
    added: Mapping[str, str] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, str]:
        return {**self.always, **self.added}


# `pulsejit_window_3(x, axis = 2, ...)` is the op that is listed here as "window".
STORED_OPS: dict[str, type[Op]] = {
    "conv": composite.Conv,
    "deconv": composite.Deconv,
    "deconv_delay": pulsed.DeconvDelay,
    "delay": pulsed.Delay,
    "diag_gather": composite.DiagGather,
    "fft": composite.FFT,
    "map": compute.Map,
    "noise": Noise,
    "overlap_add": compute.OverlapAdd,
    "pad": movement.Pad,
    "pool": composite.Pool,
    "pulse_pad": pulsed.PulsePad,
    "range": compute.Range,
    "reduce": compute.Reduce,
    "scatter": Scatter,
    "slice": movement.Slice,
    "take": movement.Take,
    "turn": pulsed.StepIndex,
    "window": movement.Window,
}

_GEOMETRY = {"strides": "strides", "dilations": "dilations", "pads": "pads"}

LAYOUTS: dict[type, Layout] = {
    composite.Conv: Layout({**_GEOMETRY, "groups": "groups"}),
    composite.Deconv: Layout({**_GEOMETRY, "groups": "groups"}),
    composite.DiagGather: Layout({"offset": "offset", "width": "width"}),
    composite.FFT: Layout({"size": "size", "inverse": "inverse", "real": "real"}),
    composite.Pool: Layout({**_GEOMETRY, "kind": "kind", "kernel": "kernel"}),
    compute.Map: Layout({"function": "function"}),
    compute.OverlapAdd: Layout({"axis": "axis", "stride": "stride", "dilation": "dilation"}),
    compute.Range: Layout({"start": "start", "count": "count", "step": "step"}),
    compute.Reduce: Layout({"kind": "kind", "over": "over"}),
    movement.Pad: Layout(
        {"axis": "axis", "before": "before", "after": "after", "mode": "mode", "value": "value"}
    ),
    movement.Slice: Layout({"axis": "axis", "start": "start", "count": "count", "step": "step"}),
    movement.Take: Layout({"axis": "axis"}),
    movement.Window: Layout({"axis": "axis", "size": "size", "stride": "stride", "dilation": "dilation"}),
    Noise: Layout({"distribution": "distribution", "shape": "shape", "seed": "seed"}),
    Scatter: Layout({"reduction": "reduction"}),
    pulsed.DeconvDelay: Layout({"axis": "axis", "overlap": "overlap"}),
    pulsed.Delay: Layout({"axis": "axis", "delay": "delay", "overlap": "overlap", "fill": "fill"}),
    pulsed.PulsePad: Layout(
        {
            "axis": "axis",
            "pulse": "pulse",
            "delay": "delay",
            "length": "length",
            "mode": "mode",
            "value": "value",
        }
    ),
    pulsed.StepIndex: Layout({}),
    Scan: Layout({"body": "body", "carries": "carries", "scanned": "scanned", "reverse": "reverse"}),
    Timing: Layout({"axis": "axis", "pulse": "pulse", "delay": "delay", "length": "length"}),
    Requirement: Layout({"slack": "slack", "exact": "exact", "reason": "reason"}),
    Schedule: Layout(
        {
            "symbol": "symbol",
            "pulse": "pulse",
            "inputs": "inputs",
            "outputs": "outputs",
            "finals": "finals",
            "horizons": "horizons",
            "requirements": "requirements",
            "lead": "lead",
            "smallest_pulse": "smallest_pulse",
            "crops": "short_signals_raise",
        }
    ),
    Header: Layout(
        {
            "inputs": "inputs",
            "outputs": "outputs",
            "symbols": "symbols",
            "properties": "properties",
            "schedule": "schedule",
            "timings": "timings",
        },
        added={"initial": "initial", "requirements": "requirements"},
    ),
}


def stored_fields(instance: object) -> dict[str, object]:
    """What is saved of `instance`, by the names in the file."""
    attributes = LAYOUTS[type(instance)].attributes
    return {name: getattr(instance, attribute) for name, attribute in attributes.items()}
