"""Timing calls one by one, with the contestants taking turns so that drift falls on all alike."""

import gc
import platform
import re
import time
from pathlib import Path

import numpy as np

from pulsejit.artifact.machine import select

_SWEPT_BYTES = 96 << 20  # three times the last-level cache


def race(calls, seconds=0.6, rounds=12):
    """For each named call, every duration in microseconds. Each round starts by warming the caches."""
    samples = {name: [] for name in calls}
    clock = time.perf_counter_ns
    gc.disable()
    try:
        for _ in range(rounds):
            for name, call in calls.items():
                for _ in range(5):
                    call()
                end, last = clock() + seconds / rounds * 1e9, 0
                while last < end:
                    start = clock()
                    call()
                    last = clock()
                    samples[name].append(last - start)
    finally:
        gc.enable()
    return {name: np.array(values) / 1000 for name, values in samples.items()}


def medians(calls, **options):
    return {name: float(np.median(values)) for name, values in race(calls, **options).items()}


def swept_medians(calls, rounds=25):
    """As a busy host runs each call: after other work has pushed everything out of the caches."""
    other_work, samples = np.zeros(_SWEPT_BYTES, np.uint8), {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            other_work += 1
            start = time.perf_counter_ns()
            call()
            samples[name].append(time.perf_counter_ns() - start)
    return {name: float(np.median(values)) / 1000 for name, values in samples.items()}


def cpu():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    machine = select()
    return f"{found[1] if found else platform.processor()} ({machine.cpu}, {machine.width * 32}-bit vectors)"
