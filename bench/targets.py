"""The targets other than the ratios to peers: `python -m bench.targets [SECTION ...]`."""

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
import soundfile
from helpers.support import options_of, random_inputs

import pulsejit
from bench import compare, peers, timing, workloads
from pulsejit import audio


def report(what, figure, target, met):
    print(f"| {what} | {figure} | {target} | {'met' if met else 'MISSED'} |", flush=True)


def lanes():
    for entry in workloads.shared():
        program = workloads.compiled(entry, lanes=16)
        pool, single = program.pool(), workloads.compiled(entry)
        streams = [single.stream() for _ in range(16)]
        for stream in [*streams, *(pool.open() for _ in range(16))]:
            for port, pulse in zip(stream.inputs, workloads.one_pulse(entry, program)):
                port[...] = pulse
        times = timing.medians({"pool": pool.step, "single": lambda s=streams: [one.step() for one in s]})
        wanted = 2.5 if entry["name"] in ("dfn3_df_dec", "dtln_2", "swa_transformer") else 1
        gain = times["single"] / times["pool"]
        figure = f"{gain:.2f}x, {times['pool'] / 16:.1f} µs a lane"
        report(f"16 lanes over 16 streams, {entry['name']}", figure, f"{wanted}x", gain >= wanted)


def threads():
    entry = workloads.named("piper_vocoder")

    def seconds(count):
        steps = [workloads.stepper(entry) for _ in range(count)]
        workers = [threading.Thread(target=lambda s=step: [s() for _ in range(300)]) for step in steps]
        start = time.perf_counter()
        for action in ("start", "join"):
            for worker in workers:
                getattr(worker, action)()
        return time.perf_counter() - start

    gain = np.median([2 * seconds(1) / seconds(2) for _ in range(5)])
    report("two threads, piper_vocoder", f"{gain:.2f}x", "1.8x", gain >= 1.8)


def overhead():
    entry = workloads.named("nam_wavenet")
    program = workloads.compiled(entry)
    stream, (x,) = program.stream(), workloads.one_pulse(entry, program)
    native, step, push = stream.engine.run_step, stream.step, stream.push
    times = timing.medians({"native": lambda: native(), "step": lambda: step(x), "push": lambda: push(x)})
    for call, most in (("step", 1), ("push", 5)):
        extra = times[call] - times["native"]
        report(f"`{call}` above the native call", f"{extra:.2f} µs", f"{most} µs", extra < most)

    program = workloads.compiled(entry, pulse=256, rate=48000)
    signal = random_inputs(entry, 48000 * 120)["audio"]
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(Path(folder) / "in.wav", signal[0, 0], 48000)
        start = time.perf_counter()
        audio.run(program, Path(folder) / "in.wav", Path(folder) / "out.wav")
        whole = time.perf_counter() - start
    stream = program.stream()
    stream.inputs[0][...] = signal[..., :256]
    inside = timing.medians({"native": stream.engine.run_step})["native"] * 1e-6 * signal.size / 256
    report(
        "`run` outside the step, two minutes of audio",
        f"{1 - inside / whole:.0%}",
        "20%",
        inside > 0.8 * whole,
    )


def tails():
    """The machine's own interruptions set a floor under any tail, so they are counted too."""
    pauses, start = [], time.perf_counter()
    last = start
    while last < start + 2:
        now = time.perf_counter()
        if now - last > 3e-6:
            pauses.append(1e6 * (now - last))
        last = now
    print(
        f"| pauses of an idle loop | {len(pauses) / 2:.0f} a second, median {np.median(pauses):.0f} µs | | |"
    )
    tail, periodic = [], []
    for entry in workloads.shared():
        times = timing.race({"step": workloads.stepper(entry)}, seconds=1.5, rounds=1)["step"]
        tail.append((np.percentile(times, 99) / np.median(times), entry["name"]))
        phases = (np.median(times[phase::period]) for period in range(2, 34) for phase in range(period))
        periodic.append((max(phases) / np.median(times), entry["name"]))
    ratio, name = max(tail)
    within = sum(ratio <= 1.5 for ratio, _ in tail)
    report(
        f"worst p99 over median, {name} ({within} of {len(tail)} within)",
        f"{ratio:.2f}x",
        "1.5x",
        ratio <= 1.5,
    )
    ratio, name = max(periodic)
    report(f"slowest recurring step over median, {name}", f"{ratio:.2f}x", "about 1x", ratio < 1.1)


def real_time():
    entry = workloads.named("nam_wavenet")
    program = workloads.compiled(entry)
    step, (x,) = program.stream().step, workloads.one_pulse(entry, program)
    tiny = np.full_like(x, 1e-40)
    times = timing.medians({"normal": lambda: step(x), "denormal": lambda: step(tiny)})
    ratio = times["denormal"] / times["normal"]
    report("a step on denormals over one on noise", f"{ratio:.2f}x", "1x", ratio < 1.05)

    process, block = workloads.compiled(entry, pulse=480).adapter(32).process, x[..., :32].copy()
    worst = timing.race({"callback": lambda: process(block)}, seconds=2)["callback"].max() / 1000
    report("worst block of 32 at pulse 480, nam_wavenet", f"{worst:.2f} ms", "0.67 ms", worst < 0.67)


def pulses():
    for pulse in (16, 512):
        ratio = compare.measure(workloads.named("nam_wavenet"), pulse)["ratio"]
        wanted = 4 if pulsejit.artifact.machine.select().width == 16 else 3.4
        report(f"nam_wavenet at pulse {pulse}", f"{ratio:.1f}x", f"{wanted}x", ratio >= wanted)


def _stack(channels, pulse):
    graph, rng = pulsejit.Graph(), np.random.default_rng(0)
    x = graph.input("x", (1, channels, "T"))
    for dilation in (1, 2, 4, 8):
        weights, bias = rng.standard_normal((channels, channels, 3)) / channels, rng.standard_normal(channels)
        x = x + graph.map("tanh", graph.conv(x, weights, bias, dilations=dilation, pads=[(2 * dilation, 0)]))
    graph.output("y", x)
    step, block = pulsejit.compile(graph, pulse).stream().step, rng.standard_normal((1, channels, pulse), "f")
    return lambda: step(block)


def odd_sizes():
    pairs = [((odd, 64), (even, 64)) for odd, even in ((1, 4), (3, 4), (17, 24), (257, 256))]
    for odd, even in pairs + [((48, odd), (48, even)) for odd, even in ((1, 2), (7, 8), (441, 448))]:
        times = timing.medians({"odd": _stack(*odd), "even": _stack(*even)}, seconds=0.2)
        ratio = times["odd"] / times["even"]
        report(f"(channels, pulse) {odd} over {even}", f"{ratio:.2f}x", "1.5x", ratio <= 1.5)


def whole_files():
    """With default options. The signal is a third of a second's work at the default pulse."""
    for entry in workloads.shared() + workloads.own_models():
        if entry["expect"] != "stream":
            continue
        program = workloads.compiled(entry, pulse=None)
        step = timing.medians({"step": workloads.stepper(entry, pulse=None)}, seconds=0.05)["step"]
        length = program.pulse * int(3e5 / step)
        if any(
            node.op_type == "Softmax" for node in onnx.load(entry["path"]).graph.node
        ):  # whole attention is quadratic
            length = min(length, 4096)
        length = min(length, program.longest[0]) if program.longest else length
        stream, feeds = program.stream(), random_inputs(entry, length)
        calls = {
            "pulsejit": lambda s=stream, feeds=feeds: (s.push(feeds), s.flush(), s.reset()),
            "peer": peers.onnxruntime_call(entry, length),
        }
        calls["pulsejit"]()
        times = {name: min(timeit.repeat(call, number=1, repeat=3)) for name, call in calls.items()}
        ratio = times["peer"] / times["pulsejit"]
        report(
            f"one `push` of {length:,} frames over onnxruntime, {entry['name']}",
            f"{ratio:.2f}x",
            "1x",
            ratio >= 1,
        )


_START = """
import resource, time
start = time.perf_counter()
import pulsejit
pulsejit.compile({path!r}, {pulse}, **{options!r}).stream().step()
peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
print(time.perf_counter() - start, peak / 2**20)
"""


def starts():
    cold, warm = [], []
    for entry in workloads.shared():
        script = _START.format(path=str(entry["path"]), pulse=entry.get("pulse"), options=options_of(entry))
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "PULSEJIT_CACHE_DIR": folder}
            for results in (cold, warm):
                output = subprocess.check_output([sys.executable, "-c", script], env=environment)
                results.append((*map(float, output.split()), entry["name"]))
    (seconds, _, name), gigabytes = max(cold), max(row[1] for row in cold)
    report(f"slowest cold compile, {name}", f"{seconds:.1f} s", "15 s", seconds < 15)
    report("most memory in a cold compile", f"{gigabytes:.2f} GB", "2 GB", gigabytes < 2)
    seconds, _, name = max(warm)
    report(f"slowest warm start, {name}", f"{seconds:.2f} s", "0.5 s", seconds < 0.5)


def memory():
    ratios = []
    for entry in workloads.shared():
        artifact = workloads.compiled(entry).artifact
        kept = sum(math.prod(m.shape) * m.dtype.itemsize for m in artifact.memories)
        ports = sum(port.nbytes for port in artifact.inputs + artifact.outputs)
        live = artifact.state_bytes - len(artifact.initial) + ports
        ratios.append((artifact.state_bytes / (kept + live), entry["name"]))
    ratio, name = max(ratios)
    report(
        f"largest state over histories, carries and live tensors, {name}", f"{ratio:.2f}x", "2x", ratio <= 2
    )


def scaling():
    def seconds(layers):
        graph, rng = pulsejit.Graph(), np.random.default_rng()
        x = graph.input("x", (1, 8, "T"))
        for layer in range(layers):
            weights = rng.standard_normal((8, 8, 3)) / 8
            x = x + graph.map("tanh", graph.conv(x, weights, dilations=layer + 1, pads=[(2 * layer + 2, 0)]))
        graph.output("y", x)
        start = time.perf_counter()
        pulsejit.compile(graph, 16)
        return time.perf_counter() - start

    seconds(1)
    ratio = seconds(500) / seconds(50)
    report("compile time of 500 layers over 50", f"{ratio:.1f}x", "about 10x", ratio < 14)


SECTIONS = (
    lanes,
    threads,
    overhead,
    tails,
    real_time,
    pulses,
    odd_sizes,
    whole_files,
    starts,
    memory,
    scaling,
)

if __name__ == "__main__":
    print(f"On {timing.cpu()}\n\n| what | measured | target | |\n| --- | ---: | ---: | --- |")
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
