"""What `snr=` chooses, and the error that it leaves on other signals: `python -m bench.precision [MODEL ...]`.

With --time it also gives the speed over the exact program. --force "int16 products" skips the search, and gives
that format to every product with at least --least weights.
"""

import argparse
import time
from collections import Counter
from statistics import geometric_mean

import numpy as np
from helpers.rounding import forced

from bench import timing, workloads
from pulsejit.compiler.snr.samples import passage_of, relative_errors
from pulsejit.passes.narrow.formats import Format
from pulsejit.runtime import port_layout

_OTHERS = {"another": (1, 1.0), "10 dB up": (2, 3.16), "20 dB down": (3, 0.1), "60 dB down": (4, 1e-3)}


def decibels(program, exact, sample, gain=1.0):
    passage = passage_of(sample, exact.artifact).scaled(gain)
    worst = relative_errors(passage.through(program.stream()), passage.through(exact.stream())).max()
    return -10 * np.log10(worst) if worst else np.inf


def on_speech(program, exact):
    """For a model of waves, whatever its rate."""
    port, *others = exact.inputs
    if others or not port_layout.carries_audio(port) or port_layout.channels(port) != 1:
        return np.nan
    return decibels(program, exact, workloads.speech("noisy_16k.wav", port))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--snr", type=float, default=60)
    parser.add_argument("--force", type=Format, choices=list(Format))
    parser.add_argument("--least", type=int, default=4096)
    parser.add_argument("--toom-cook", action="store_true", help="with --force, keep fast convolutions")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    entries = [workloads.named(name) for name in options.models] or workloads.shared() + workloads.denoisers()
    columns = [
        "model",
        "seconds to compile",
        "sample",
        *_OTHERS,
        "speech",
        *["speed"] * options.time,
        "formats",
    ]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    gains = []
    for entry in entries:
        exact, start = workloads.compiled(entry), time.process_time()
        if options.force:
            program = forced(
                exact.graph,
                options.force,
                plain=not options.toom_cook,
                wanted=lambda p: p.weights.size >= options.least,
            )
        else:
            program = workloads.compiled(entry, snr=options.snr)
        figures = [time.process_time() - start]
        for seed, gain in ((0, 1.0), *_OTHERS.values()):
            figures.append(decibels(program, exact, workloads.sample(entry, exact, seed), gain))
        cells = [
            "-" if np.isnan(figure) else f"{figure:.1f}" for figure in (*figures, on_speech(program, exact))
        ]
        if options.time:
            times = timing.medians({each: workloads.stepper_of(entry, each) for each in (exact, program)})
            gains.append(times[exact] / times[program])
            cells.append(f"{gains[-1]:.2f}x")
        formats = ", ".join(f"{count} {name}" for name, count in Counter(program.formats.values()).items())
        print(f"| {entry['name']} | {' | '.join(cells)} | {formats or '-'} |", flush=True)
    if gains:
        print(f"\nGeometric mean of {len(gains)} gains: {geometric_mean(gains):.2f}x, on {timing.cpu()}")


if __name__ == "__main__":
    main()
