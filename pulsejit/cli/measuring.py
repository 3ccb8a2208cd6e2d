"""Random input for a program, and the time that its steps take."""

import time
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from pulsejit.program import Program
from pulsejit.runtime.noise import random_input
from pulsejit.runtime.stream import Stream

_WARM_STEPS, _FEWEST_STEPS, _MOST_STEPS = 20, 20, 1_000_000
_RUNS = 3  # of the same steps. A slow step is slow in each, while a pause of the system strikes one
_LEAST_PAUSE_US = 20
_MUCH_CHEAPER = 1.5


class Summary(TypedDict):
    pulse: int
    lanes: int
    steps: int
    median_us: float
    p99_us: float
    worst_us: float
    slowest_step_us: float
    pauses: int
    longer_pulse: int | None
    budget_us: float | None
    real_time_factor: float | None


def pulse_ms(program: Program) -> float | None:
    """How long the signal of one pulse lasts, which is the time that a step may take."""
    return next((1000 * port.frames / port.rate for port in program.inputs if port.rate), None)


def _restart(streams: Sequence[Stream], pulses: list[np.ndarray]) -> None:
    for stream in streams:
        stream.reset()
        for target, pulse in zip(stream.inputs, pulses):
            target[...] = pulse


def step_times(program: Program, seconds: float) -> np.ndarray:
    """Microseconds by [run, step], for the steps that fit in `seconds`. With lanes, a step advances them all."""
    rng = np.random.default_rng(0)
    pulses = [random_input(port, port.shape, rng, 0.3) for port in program.inputs]
    step: Callable[..., object]
    if program.lanes:
        pool = program.pool()
        streams: Sequence[Stream] = [pool.open() for _ in range(program.lanes)]
        step, arguments = pool.step, []
    else:
        stream = program.stream()
        streams, step, arguments = [stream], stream.step, pulses
    # A model with a table of positions starts again before it runs out.
    lifetime = max(program.longest[0] // program.pulse, 1) if program.longest else _MOST_STEPS
    clock = time.perf_counter_ns

    def run(fewest: int, duration: float) -> list[int]:
        times: list[int] = []
        end, deadline = 0, clock() + int(duration * 1e9)
        while len(times) < fewest or (duration and end < deadline and len(times) < _MOST_STEPS // _RUNS):
            if len(times) % lifetime == 0:
                _restart(streams, pulses)
            start = clock()
            step(*arguments)
            end = clock()
            times.append(end - start)
        return times

    first = run(_WARM_STEPS + _FEWEST_STEPS, seconds / _RUNS)
    runs = [first, *(run(len(first), 0) for _ in range(_RUNS - 1))]
    return np.array(runs)[:, _WARM_STEPS:] / 1000


def summary(program: Program, times: np.ndarray) -> Summary:
    """The real-time factor is the median step over the pulse's duration: under 1 keeps up."""
    median, budget = float(np.median(times)), pulse_ms(program)
    undisturbed = times.min(axis=0)
    return {
        "pulse": program.pulse,
        "lanes": program.lanes or 1,
        "steps": times.size,
        "median_us": median,
        "p99_us": float(np.percentile(times, 99)),
        "worst_us": float(times.max()),
        "slowest_step_us": float(undisturbed.max()),
        "pauses": int((times > 2 * undisturbed + _LEAST_PAUSE_US).sum()),
        "longer_pulse": program.artifact.long_pulse or None,
        "budget_us": budget and 1000 * budget,
        "real_time_factor": budget and median / (1000 * budget),
    }


def summary_rows(found: Summary) -> list[tuple[str, str]]:
    spread = "median {median_us:.1f} µs, slowest {slowest_step_us:.1f} µs; with pauses, p99 {p99_us:.1f} µs".format(
        **found
    )
    pauses = "none"
    if found["pauses"]:
        pauses = (
            "{pauses:,}, of up to {worst_us:,.0f} µs: the operating system held up a step that was quick when it was "
            "run again"
        ).format(**found)
    factor, verdict = found["real_time_factor"], "unknown; it needs a time axis and --rate"
    if factor:
        verdict = f"{factor:.3g} of the {found['budget_us']:.0f} µs budget ({1 / factor:,.1f}x real time)"
    return [
        ("per pulse", f"{spread}, over {found['steps']:,} steps"),
        ("real-time factor", verdict),
        ("pauses", pauses),
    ]


def longer_pulse_hint(program: Program) -> str | None:
    """Advice, if a longer pulse would be much cheaper."""
    pulse, gain = program.artifact.long_pulse, program.artifact.long_pulse_gain
    if gain < _MUCH_CHEAPER:
        return None
    return (
        f"the same audio would cost roughly {gain:.1f} times less with --pulse {pulse} than with {program.pulse}; "
        "choose the longest pulse that your latency allows"
    )
