"""Step time by the format a model came in, and load time by size: `python -m bench.formats [MODEL ...]`."""

import argparse
import json
import tempfile
import timeit
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from helpers.tract_support import HAS_TRACT, TractFailure, tract_convert

import pulsejit
from bench import timing, workloads

_SPREAD = 0.1  # how far a format's step may be from the ONNX file's
_GROWTH = 1.5  # how much longer a byte may take to load, in a file ten times the size
_CAPTURES = {"nam_wavenet": "wavenet_a1.nam"}
_FORMATS = ("ONNX", "own NNEF", "tract's NNEF", ".nam")


def in_each_format(entry, folder):
    """The entry by format, without those that tract cannot write."""
    own, tracts = folder / "own.nnef.tar", folder / "tract.nnef.tar"
    sizes = entry.get("dims", {})
    shapes = {port["name"]: [sizes.get(size, size) for size in port["shape"]] for port in entry["inputs"]}

    def stored_at(path):
        """Its symbols are bound already, and tract respells the names of its inputs."""
        rows = zip(entry["inputs"], pulsejit.load(path).inputs, shapes.values(), strict=True)
        ports = [{**port, "name": name, "shape": shape} for port, name, shape in rows]
        return {**entry, "path": path, "dims": {}, "inputs": ports}

    pulsejit.load(entry["path"], dims=sizes).save(own)
    entries = {"ONNX": entry, "own NNEF": stored_at(own)}
    if HAS_TRACT:
        with suppress(TractFailure):
            tract_convert(entry["path"], tracts, [], shapes)
            entries["tract's NNEF"] = stored_at(tracts)
    if entry["name"] in _CAPTURES:
        entries[".nam"] = workloads.named(_CAPTURES[entry["name"]])
    return entries


def steps(entries, folder, seconds):
    print(f"| model | ONNX, µs | {' | '.join(_FORMATS[1:])} | within {_SPREAD:.0%} |")
    print(f"| --- |{' ---: |' * len(_FORMATS)} --- |")
    for entry in entries:
        calls = {name: workloads.stepper(each) for name, each in in_each_format(entry, folder).items()}
        times = timing.medians(calls, seconds=seconds)
        ratios = {name: time / times["ONNX"] for name, time in times.items()}
        cells = " | ".join(f"{ratios[name]:.2f}x" if name in ratios else "-" for name in _FORMATS[1:])
        met = all(abs(ratio - 1) <= _SPREAD for ratio in ratios.values())
        print(
            f"| {entry['name']} | {times['ONNX']:.1f} | {cells} | {'met' if met else 'MISSED'} |", flush=True
        )


def write_chain(layers, folder, channels=8):
    """The same chain of convolutions in each format."""
    draw = partial(np.random.default_rng(0).normal, 0, 0.1)
    widths = [1, *[channels] * layers]
    kernels = [draw((gives, takes, 2)).astype("f") for takes, gives in pairwise(widths)]
    config = {"channels": channels, "dilations": [1] * layers, "batchnorm": False, "activation": "Tanh"}
    weights = [value for kernel in kernels for value in [*kernel.ravel().tolist(), *[0.0] * channels]]
    capture = {"architecture": "ConvNet", "config": config, "weights": weights + [1.0] * (channels + 1)}
    (folder / "chain.nam").write_text(json.dumps(capture))

    make, nodes = onnx.helper, []
    for index in range(layers):
        nodes.append(make.make_node("Conv", [f"x{index}", f"w{index}"], [f"c{index}"], pads=[1, 0]))
        nodes.append(make.make_node("Tanh", [f"c{index}"], [f"x{index + 1}"]))
    ports = [
        [make.make_tensor_value_info(f"x{index}", onnx.TensorProto.FLOAT, [1, widths[index], "T"])]
        for index in (0, layers)
    ]
    tensors = [onnx.numpy_helper.from_array(kernel, f"w{index}") for index, kernel in enumerate(kernels)]
    graph = make.make_graph(nodes, "chain", *ports, tensors)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), folder / "chain.onnx")
    pulsejit.load(folder / "chain.onnx").save(folder / "chain.nnef.tar")
    return [folder / f"chain.{suffix}" for suffix in ("onnx", "nnef.tar", "nam")]


def loads(layers, folder):
    def measure(path):
        return path.stat().st_size, min(timeit.repeat(partial(pulsejit.load, path), number=1, repeat=3))

    small, large = (
        {path.name: measure(path) for path in write_chain(n, folder)} for n in (layers, 10 * layers)
    )
    print(f"| file | {layers} layers | {10 * layers} layers | time per byte | under {_GROWTH}x |")
    print("| --- | ---: | ---: | ---: | --- |")
    for name in small:
        rows = small[name], large[name]
        cells = " | ".join(f"{size / 1000:,.0f} kB in {1000 * seconds:,.0f} ms" for size, seconds in rows)
        before, after = (seconds / size for size, seconds in rows)
        print(
            f"| {name} | {cells} | {after / before:.2f}x | {'met' if after < _GROWTH * before else 'MISSED'} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default every streamable shared model")
    parser.add_argument("--seconds", type=float, default=0.6, help="of stepping, for each format of a model")
    parser.add_argument("--layers", type=int, default=200, help="of the smaller file that is loaded")
    options = parser.parse_args()
    streamable = [entry for entry in workloads.shared() if entry["expect"] == "stream"]
    print(f"On {timing.cpu()}\n")
    with tempfile.TemporaryDirectory() as folder:
        steps([workloads.named(name) for name in options.models] or streamable, Path(folder), options.seconds)
        print()
        loads(options.layers, Path(folder))


if __name__ == "__main__":
    main()
