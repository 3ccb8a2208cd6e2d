"""What an adapter costs above the bare step, at the model's rate and at others: `python -m bench.adapter`.

"native" is the code that libraries and plug-ins run, timed over many pulses in one call, against as many steps
with no call between them. "from Python" is one `adapter.process` of one pulse's time, against `stream.step`.
"""

import argparse
from functools import partial

import numba
import numpy as np

from bench import timing, workloads
from pulsejit.embedding import borrow, step

MODEL_RATE, HOST_RATES = 48000, (48000, 44100, 96000, 16000, 44101)
PULSES = 150


@numba.njit
def bare_steps(stream, count):
    for _ in range(count):
        step(stream)


def noise(port, pulses, rate):
    shape = port.with_frames(round(pulses * port.frames * rate / MODEL_RATE))
    return 0.1 * np.random.default_rng(0).standard_normal(shape, np.float32)


def report(name, seconds):
    program = workloads.compiled(workloads.named(name), rate=MODEL_RATE)
    (port,), stream = program.inputs, program.stream()
    pulse = noise(port, 1, MODEL_RATE)
    stream.step(pulse)
    with borrow(stream) as lent:
        calls = {
            ("native", None): partial(bare_steps, lent, PULSES),
            ("python", None): partial(program.stream().step, pulse),
        }
        for rate in HOST_RATES:
            calls["native", rate] = partial(program.adapter(rate=rate).process, noise(port, PULSES, rate))
            calls["python", rate] = partial(program.adapter(rate=rate).process, noise(port, 1, rate))
        times = timing.medians(calls, seconds=seconds)
    bare = times["native", None] / PULSES
    for rate in HOST_RATES:
        native, python = times["native", rate] / PULSES - bare, times["python", rate] - times["python", None]
        print(f"| {name} | {bare:.1f} | {rate} | {native:+.2f} ({native / bare:+.1%}) | {python:+.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["nam_wavenet", "amp_lstm"], help="from wave to wave")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each figure")
    arguments = parser.parse_args()
    print(f"{timing.cpu()}; median µs per pulse, for models at {MODEL_RATE} Hz\n")
    print("| model | step | host's Hz | native | from Python |\n| --- | ---: | ---: | ---: | ---: |")
    for name in arguments.models:
        report(name, arguments.seconds)


if __name__ == "__main__":
    main()
