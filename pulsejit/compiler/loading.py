"""From whatever the user has, and their options, to a graph.

open the file -> add its preset -> infer the rest -> read it -> close the loop of its states -> add a front end
"""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pulsejit.compiler import digests
from pulsejit.compiler.opening import Opened, opened
from pulsejit.errors import Error, UsageError
from pulsejit.front_ends import spectral
from pulsejit.graph import Graph
from pulsejit.inference.axes import output_axes
from pulsejit.inference.driver import inferred
from pulsejit.inference.options import Options, as_data
from pulsejit.presets import lookup
from pulsejit.pulsify import by_hand

# These say how a model is called. Whoever gives one to `load` wants the graph that `compile` would see.
_OF_CALLS = ("state", "axes", "context", "advance", "counters", "masks", "stft", "front_end")


@dataclass(frozen=True)
class Loaded:
    graph: Graph
    assumed: Options  # each option that was inferred or added to, whole
    is_one_long_call: bool  # the model has states, and streams along a time axis of its own


def load(model: object, symbol: str | None = None, **options: object) -> Graph:
    """Unless it is asked to infer, the graph has the file's own ports."""
    options.setdefault("infer", not options.keys().isdisjoint(_OF_CALLS))
    return resolve(model, options, symbol).graph


def resolve(model: object, given: Options, symbol: str | None = None, pulse: int | None = None) -> Loaded:
    """`given` is already checked. `symbol` and `pulse` are those of `compile`."""
    source = opened(model, given)
    if source.is_pulsed:
        if refused := [name for name in (*_OF_CALLS[:-1], "settle") if given.get(name) not in (None, 0)]:
            raise UsageError(f"the model is already pulsed, so {refused[0]}= does not apply")
        return Loaded(_timed(_started(source.read(given), given), given), {}, False)
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    digest = None if isinstance(model, Graph) else digests.bytes_digest(model)
    options = dict(given)
    try:
        if given.get("infer", True):
            preset = lookup.preset_for(digest, source.outline, given, partial(_neighbours, path))
            options = inferred(source.outline, source.read, preset.under(given), symbol, pulse)
            _add_frame_rate(options, preset.front_end, source)
        graph, is_one_long_call = _assembled(source, options, symbol, path)
        _require_time_axis(graph, given, pulse)
    except Error as error:
        if offer := lookup.offer(digest, source.outline):
            error.args = (f"{error}\n{offer}",)
        raise
    changed = {
        name: value
        for name, value in options.items()
        if digests.plain(value) != digests.plain(given.get(name))
    }
    return Loaded(graph, as_data(changed), is_one_long_call)


def _neighbours(path: Path | None) -> dict[str | None, str]:
    """The files of the same kind in a model's folder, by their digests."""
    files = sorted(file for file in path.parent.iterdir() if file.suffix == path.suffix) if path else []
    small = [file for file in files if file.is_file() and file.stat().st_size < 1 << 26]
    return {digests.published_digest(file): file.name for file in small}


def _add_frame_rate(options: Options, front_end: Options, source: Opened) -> None:
    """A model of spectra that is used without its STFT gets one frame for each hop."""
    if (
        "rate" in front_end
        and not options.keys() & {"rate", "stft"}
        and ("axes" in options or source.read(options).symbols())
    ):
        options["rate"] = front_end["rate"] / front_end["stft"][1]


def _assembled(source: Opened, options: Options, symbol: str | None, path: Path | None) -> tuple[Graph, bool]:
    """The graph, and whether it is one long call. Adds to `options` the axes that it finds."""
    graph = _started(source.read(options), options)
    stft = spectral.Stft(*options["stft"]) if "stft" in options else None
    if not stft:
        _timed(graph, options)
    state = {**options.get("state", {})}
    if "state" in options:
        state |= {name: output for name, output in source.outline.variables.items() if name in graph.inputs}
    if "counters" in options or "masks" in options:
        graph, bookkeeping = by_hand.with_bookkeeping(
            graph, options.get("counters", {}), options.get("masks", {})
        )
        state |= bookkeeping
    has_time = not all(wire.fact.concrete for wire in graph.inputs.values())
    if has_time:
        _require_no_calls(graph, options)
        graph = by_hand.one_long_call(graph, state) if state else graph
    elif stft or options.keys() & {"axes", "context", "advance"}:
        graph = _call_after_call(graph, state, options, stft)
    elif "state" in options or state:
        graph = by_hand.one_call_a_step(graph, state)
    if stft:
        graph = _timed(_with_front_end(graph, stft, options.get("second_stage"), symbol, path), options)
    return graph, has_time and bool(state)


def _started(graph: Graph, options: Options) -> Graph:
    for name, value in options.get("initial", {}).items():
        graph.set_initial(name, value)
    return graph


def _timed(graph: Graph, options: Options) -> Graph:
    if "rate" in options:
        graph.rate = int(options["rate"]) if options["rate"] % 1 == 0 else float(options["rate"])
    if "settle" in options:
        graph.settle = int(options["settle"])
    return graph


def _require_no_calls(graph: Graph, options: Options) -> None:
    """For a model with a time axis, which axes= may name, but which is not cut into calls."""
    axes = options.get("axes", {})
    by_hand.require_known("axes", axes, {**graph.inputs, **graph.outputs}, "ports")
    shapes = [(wire.shape, axes[name]) for name, wire in graph.inputs.items() if name in axes]
    fixed = any(
        not -len(shape) <= axis < len(shape) or isinstance(shape[axis], int) for shape, axis in shapes
    )
    if axes and not fixed and not options.get("state") and not options.keys() & {"context", "advance"}:
        raise UsageError(
            "the model has an open time axis already; axes= is for calls of a length that shapes= fixes"
        )
    if fixed or options.keys() & {"context", "advance", "counters", "masks"}:
        ports = ", ".join(
            f"{name}: {wire.fact}" for name, wire in graph.inputs.items() if not wire.fact.concrete
        )
        raise UsageError(
            f"cutting a signal into calls needs concrete shapes ({ports}): give dims= or shapes="
        )


def _call_after_call(
    call: Graph, state: dict[str, str], options: Options, stft: spectral.Stft | None
) -> Graph:
    call = by_hand.without_empty_outputs(call, kept=state.values())
    inputs, outputs = by_hand.open_ports(call, state)
    axes, advance = dict(options.get("axes", {})), options.get("advance", {})
    by_hand.require_known("axes", axes, {**inputs, **outputs}, "ports")
    if stft:
        axes |= {
            layout.port: layout.time for layout in spectral.layouts(stft, inputs, outputs, axes) if layout
        }
    framed = by_hand.framings(inputs, axes, options.get("context", {}), advance)
    if missing := [name for name, wire in outputs.items() if name not in axes and wire.rank]:
        axes |= output_axes(call, missing, axes, next(iter(framed.values())).advance, bool(advance))
    if not stft:
        options["axes"] = axes
    return by_hand.call_after_call(call, state, framed, axes)


def _with_front_end(
    model: Graph, stft: spectral.Stft, second_stage: str | None, symbol: str | None, path: Path | None
) -> Graph:
    files, second = list(model.notes.get("external_files", ())), None
    if second_stage is not None:
        beside = (path.parent if path else Path()) / second_stage
        frames = next(iter(opened(beside, {}).outline.inputs), "")
        second = load(beside, axes={frames: 1})
        files += [str(beside.parent.resolve() / beside.name), *second.notes.get("external_files", ())]
    graph = spectral.wave_to_wave(model, stft, symbol or "T", second)
    if files:
        graph.notes["external_files"] = tuple(files)
    return graph


def _require_time_axis(graph: Graph, given: Options, pulse: int | None) -> None:
    if graph.schedule and (given.get("front_end") or pulse not in (None, 1)):
        ports = ", ".join(f"{name}: {wire.fact}" for name, wire in graph.inputs.items())
        problem = "no input has a time axis to feed audio along"
        if not given.get("front_end"):
            problem = (
                f"cannot stream with pulse={pulse}: no input has the time symbol, so the pulse is fixed at 1"
            )
        raise UsageError(
            f"{problem} ({ports}). For a model that is called on one window after another, name the windows' axis "
            "with axes=, or give stft= if they are spectra. For one that was exported at a fixed length, "
            "open its time axis with shapes="
        )
