"""Quantised and TFLite files beside their own runtimes: `python -m bench.quantised [--pulse N]`.

onnxruntime gets the same file and one pulse, with no history. LiteRT has XNNPACK and one thread, and only its
`invoke` is timed.
"""

import argparse

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import pulsejit
from bench import peers, published, timing
from pulsejit.runtime.noise import random_input

_ONNX = ("fsmn_vad.int8.onnx", "firered_vad.qdq.onnx")
_TFLITE = ("microwakeword_okay_nabu.tflite", "dtln_aec_128_1.tflite")


def litert_call(path):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]))
    return interpreter.invoke


def row(path, pulse):
    if path.suffix == ".tflite":
        program, peer, call = pulsejit.compile(path), "LiteRT", litert_call(path)
    else:
        program, peer = pulsejit.compile(path, pulse), "onnxruntime"
        call = peers.onnxruntime_call(published.entry_of(path, program), pulse)
    step, rng = program.stream().step, np.random.default_rng(0)
    pulses = [random_input(port, port.shape, rng, 0.3) for port in program.inputs]
    own, theirs = timing.medians({"own": lambda: step(*pulses), peer: call}).values()
    return f"| {path.name} | {program.pulse} | {own:.1f} | {peer} | {theirs:.1f} | {theirs / own:.2f}x |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pulse", type=int, default=1, help="of the ONNX files")
    pulse = parser.parse_args().pulse
    print(f"Microseconds per pulse on {timing.cpu()}\n")
    print("| file | pulse | pulsejit | peer | its time | ratio |\n| --- | ---: | ---: | --- | ---: | ---: |")
    for file in (*_ONNX, *_TFLITE):
        path = published.found(file)
        print(row(path, pulse) if path else f"| {file} was not found | | | | | |", flush=True)


if __name__ == "__main__":
    main()
