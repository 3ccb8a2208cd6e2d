"""Per-pulse latency beside three peers: `python -m bench.compare [--own] [--chart FILE] [MODEL ...]`."""

import argparse
from statistics import geometric_mean

import numpy as np

from bench import peers, timing, workloads
from pulsejit.profiling import limits

_SNR = 60
_ROUNDED = f"snr={_SNR}"


def measure(entry, pulse=None, rounded=False):
    pulse = pulse or entry.get("pulse")
    own = {"pulsejit": workloads.stepper(entry, pulse=pulse)}
    if rounded:
        own[_ROUNDED] = workloads.stepper(entry, pulse=pulse, snr=_SNR)
    others = peers.calls(entry, pulse or 1)
    samples = timing.race(own | others)
    row = {name: float(np.median(values)) for name, values in samples.items()}
    best = min((row[peer] for peer in peers.NAMES if peer in row), default=None)
    stages = workloads.compiled(entry, pulse=pulse).artifact.stages
    work = (sum(stage[key] for stage in stages) for key in ("multiply_adds", "weight_bytes"))
    row |= {"p99": np.percentile(samples["pulsejit"], 99), "limit": limits().seconds(*work) * 1e6}
    swept = timing.swept_medians({"pulsejit": own["pulsejit"], **others})
    row["swept"] = swept.pop("pulsejit")
    row["swept ratio"] = min(swept.values()) / row["swept"] if swept else None
    row["rounded ratio"] = best / row[_ROUNDED] if best and rounded else None
    return {**row, "model": entry["name"], "pulse": pulse or "call", "ratio": best and best / row["pulsejit"]}


def chart(rows, path):
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row["ratio"])
    figure = Figure(figsize=(7, 0.32 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    for key, label, colour, shift in (
        ("ratio", "exact", "#3b6ea5", 0.2),
        ("rounded ratio", _ROUNDED, "#e0a458", -0.2),
    ):
        if rows[0][key]:
            bars = axes.barh(
                np.arange(len(rows)) + shift, [row[key] for row in rows], 0.4, color=colour, label=label
            )
            axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows])
    axes.legend(loc="lower right", frameon=False)
    axes.axvline(1, color="#444444", linewidth=0.8)
    axes.set(xlabel="speed per pulse, relative to the fastest peer", title=timing.cpu())
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--own", action="store_true", help="the models of bench.export_models")
    parser.add_argument("--pulse", type=int)
    parser.add_argument("--chart")
    parser.add_argument(
        "--exact", action="store_true", help=f"leave out {_ROUNDED}, which is slow to compile"
    )
    options = parser.parse_args()
    default = workloads.own_models() if options.own else workloads.shared() + workloads.captures()
    entries = [workloads.named(name) for name in options.models] or default
    if not entries:
        parser.exit(1, "no models: this needs ../shared, or `python -m bench.export_models` and --own\n")
    columns = ("pulsejit", "p99", "limit", "swept", _ROUNDED, *peers.NAMES)
    ratios = {"ratio": "ratio", "swept ratio": "swept ratio", "rounded ratio": f"ratio at {_ROUNDED}"}
    print(f"Microseconds per pulse on {timing.cpu()}\n")
    print(f"| model | pulse | {' | '.join(columns)} | {' | '.join(ratios.values())} |")
    print(f"| --- |{' ---: |' * (len(columns) + len(ratios) + 1)}")
    rows = []
    for entry in entries:
        row = measure(entry, options.pulse, not options.exact)
        cells = [f"{row[key]:.{int(row[key] < 100)}f}" if key in row else "-" for key in columns]
        cells += [f"{row[key]:.2f}x" if row[key] else "-" for key in ratios]
        print(f"| {row['model']} | {row['pulse']} | {' | '.join(cells)} |", flush=True)
        rows += [row] * bool(row["ratio"])
    for key, title in ratios.items():
        if rows and rows[0][key]:
            print(
                f"\nGeometric mean of {len(rows)}, {title}: {geometric_mean(row[key] for row in rows):.2f}x"
            )
    if options.chart:
        chart(rows, options.chart)


if __name__ == "__main__":
    main()
