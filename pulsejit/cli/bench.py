"""`pulsejit bench`: the time that each pulse takes."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pulsejit.cli import display, measuring
from pulsejit.cli.model import Model
from pulsejit.errors import UsageError
from pulsejit.profiling import profile
from pulsejit.system import extras
from pulsejit.system.files import replacing, require_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NODES = 3


def main(arguments: Namespace) -> None:
    figure = _blank_figure(arguments.plot, arguments.model) if arguments.plot else None
    model = Model(arguments)
    program = model.compile()
    with display.status() as show:
        show("measuring")
        times = measuring.step_times(program, arguments.seconds)
        found = measuring.summary(program, times)
        kernels = []
        if arguments.profile:
            show("profiling")
            kernels = profile(model.source, model.pulse, symbol=model.symbol, **model.budget, **model.options)
    if figure:
        _draw(figure, times.ravel(), found, Path(arguments.model).name)
        with replacing(arguments.plot) as temporary:
            figure.savefig(temporary, format=Path(arguments.plot).suffix[1:].lower())
    if arguments.json:
        rounding = {"snr_db": program.snr if program.formats else None, "formats": program.formats}
        shown = {**found, **({} if program.snr is None else rounding)}
        print(json.dumps({**shown, "profile": kernels} if arguments.profile else shown, indent=2))
        return
    lanes = [("lanes", program.lanes)] if program.lanes else []
    hints = [("hint", hint)] if (hint := measuring.longer_pulse_hint(program)) else []
    print(display.table([("pulse", program.pulse), *lanes, *measuring.summary_rows(found), *hints]))
    if program.snr is not None:
        print(f"\n{display.rounding(program.snr, program.formats if arguments.profile else {})}")
    if arguments.profile:
        print(f"\n{_profile_table(kernels)}")


def _profile_table(kernels: list[dict[str, Any]]) -> str:
    total = sum(kernel["microseconds"] for kernel in kernels) or 1
    rows = [("µs", "of step", "kernel", "multiply-adds", "weights", "of limit", "nodes")]
    for kernel in sorted(kernels, key=lambda kernel: -kernel["microseconds"]):
        nodes, spent = list(kernel["nodes"]), kernel["microseconds"]
        more = f" and {len(nodes) - _MOST_NODES} more" if len(nodes) > _MOST_NODES else ""
        work = f"{kernel['multiply_adds']:,}", display.size(kernel["weight_bytes"])
        share, names = f"{kernel['share_of_limit'] or 0:.0%}", ", ".join(nodes[:_MOST_NODES]) + more
        rows.append((f"{spent:.2f}", f"{spent / total:.0%}", kernel["kernel"], *work, share, names))
    return display.table(rows)


def _blank_figure(path: str, model: str) -> "Figure":
    """Made before measuring, so that a plot which cannot be written is refused at once."""
    figures = extras.imported("matplotlib.figure", "plot", "--plot")
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"cannot tell what kind of plot {path} is; end it in .png, .svg or .pdf")
    require_writable(path, model)
    return figures.Figure(figsize=(8, 4), layout="constrained")


def _draw(figure: "Figure", times: np.ndarray, found: measuring.Summary, name: str) -> None:
    axes = figure.subplots()
    low, high = min(times.min(), found["budget_us"] or np.inf), max(times.max(), found["budget_us"] or 0)
    axes.hist(times, np.geomspace(max(low, 0.01) / 1.2, high * 1.2, 120).tolist(), log=True, color="tab:blue")
    for time, label, style in (
        (found["median_us"], "median", "k-"),
        (found["p99_us"], "p99", "k:"),
        (found["budget_us"], "real-time budget", "r--"),
    ):
        if time:
            axes.axvline(time, color=style[0], linestyle=style[1:], label=f"{label}, {time:.1f} µs")
    axes.set(xscale="log", xlabel="µs per pulse", ylabel="steps", title=f"{name}, pulse {found['pulse']}")
    axes.legend()
