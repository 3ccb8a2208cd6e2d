"""The exported streaming ONNX against the original model on one pulse, both in onnxruntime.

`python -m bench.exported [MODEL ...]`. The original gets no history, so its answer is wrong and its time a lower bound.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from helpers.support import onnx_session

from bench import peers, timing, workloads

_TARGET = 1.5


def exported_call(entry, path):
    """One step in the middle of a signal, with bound buffers as the original has."""
    program = workloads.compiled(entry)
    program.export(path)
    session = onnx_session(path)
    ports, pulses = session.get_inputs(), workloads.one_pulse(entry, program)
    states = [np.zeros(port.shape, "i8" if "int64" in port.type else "f") for port in ports[len(pulses) :]]
    states[0] += 1000
    feeds = {port.name: array for port, array in zip(ports, [*pulses, *states])}
    return peers.bound_call(session, feeds, session.run(None, feeds)), program.pulse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default every shared model")
    parser.add_argument("--seconds", type=float, default=0.6, help="of stepping, for each")
    options = parser.parse_args()
    print(f"On {timing.cpu()}\n")
    print(f"| model | original, µs | exported, µs | ratio | nodes | within {_TARGET}x |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exported.onnx")
        for entry in [workloads.named(name) for name in options.models] or workloads.shared():
            exported, pulse = exported_call(entry, path)
            calls = {"original": peers.onnxruntime_call(entry, pulse), "exported": exported}
            if not calls["original"]:
                print(f"| {entry['name']} | takes no signal so short | | | | |")
                continue
            before, after = timing.medians(calls, seconds=options.seconds).values()
            cells = f"{before:.1f} | {after:.1f} | {after / before:.2f}x | {len(onnx.load(path).graph.node)}"
            print(
                f"| {entry['name']} | {cells} | {'met' if after <= _TARGET * before else 'MISSED'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
