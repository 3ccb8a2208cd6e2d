"""Per-pulse latency beside three peers: `python -m bench.compare [--own] [--chart FILE] [MODEL ...]`."""

import argparse
from statistics import geometric_mean

import numpy as np

from bench import peers, timing, workloads
from pulsejit.profiling import limits


def measure(entry, pulse=None):
    pulse = pulse or entry.get("pulse")
    samples = timing.race(
        {"pulsejit": workloads.stepper(entry, pulse=pulse), **peers.calls(entry, pulse or 1)}
    )
    row = {name: float(np.median(values)) for name, values in samples.items()}
    best = min((row[peer] for peer in peers.NAMES if peer in row), default=None)
    stages = workloads.compiled(entry, pulse=pulse).artifact.stages
    work = (sum(stage[key] for stage in stages) for key in ("multiply_adds", "weight_bytes"))
    row |= {"p99": np.percentile(samples["pulsejit"], 99), "limit": limits().seconds(*work) * 1e6}
    return {**row, "model": entry["name"], "pulse": pulse or "call", "ratio": best and best / row["pulsejit"]}


def chart(rows, path):
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row["ratio"])
    figure = Figure(figsize=(7, 0.26 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["model"] for row in rows], [row["ratio"] for row in rows], color="#3b6ea5")
    axes.bar_label(bars, fmt="%.1fx", padding=3)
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
    options = parser.parse_args()
    default = workloads.own_models() if options.own else workloads.shared() + workloads.captures()
    entries = [workloads.named(name) for name in options.models] or default
    if not entries:
        parser.exit(1, "no models: this needs ../shared, or `python -m bench.export_models` and --own\n")
    columns = ("pulsejit", "p99", "limit", *peers.NAMES)
    print(f"Microseconds per pulse on {timing.cpu()}\n")
    print(f"| model | pulse | {' | '.join(columns)} | ratio |\n| --- |{' ---: |' * (len(columns) + 2)}")
    rows = []
    for entry in entries:
        row = measure(entry, options.pulse)
        cells = [f"{row[key]:.{int(row[key] < 100)}f}" if key in row else "-" for key in columns]
        ratio = f"{row['ratio']:.2f}x" if row["ratio"] else "-"
        print(f"| {row['model']} | {row['pulse']} | {' | '.join(cells)} | {ratio} |", flush=True)
        rows += [row] * bool(row["ratio"])
    if rows:
        print(f"\nGeometric mean of {len(rows)} ratios: {geometric_mean(row['ratio'] for row in rows):.2f}x")
    if options.chart:
        chart(rows, options.chart)


if __name__ == "__main__":
    main()
