"""Start-up, memory and disk for a large model: `python -m bench.large [--millions 600] [--exports]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CHANNELS = 1024
_BLOCK_WEIGHTS = 11 * _CHANNELS**2
_FRAMES = 12
_PROTOBUF_MILLIONS = 400


def write_model(path, millions, external):
    """Blocks of a causal convolution and a feed-forward layer. Returns the bytes of the weights."""
    rng, nodes, tensors = np.random.default_rng(0), [], []
    blocks = max(1, round(millions * 1e6 / _BLOCK_WEIGHTS))
    with path.with_suffix(".data").open("wb") as data:

        def weight(name, shape, fan_in):
            values = (rng.random(shape, "f") - 0.5) * np.float32(2 / fan_in**0.5)
            tensors.append(numpy_helper.from_array(values, name))
            if external:
                onnx.external_data_helper.set_external_data(
                    tensors[-1], Path(data.name).name, data.tell(), values.nbytes
                )
                data.write(values.data)
                tensors[-1].ClearField("raw_data")
                tensors[-1] = onnx.TensorProto.FromString(tensors[-1].SerializeToString())
            return name

        for n in range(blocks):
            taps = weight(f"taps{n}", (_CHANNELS, _CHANNELS, 3), 3 * _CHANNELS)
            up = weight(f"up{n}", (_CHANNELS, 4 * _CHANNELS), _CHANNELS)
            down = weight(f"down{n}", (4 * _CHANNELS, _CHANNELS), 4 * _CHANNELS)
            nodes += [
                helper.make_node("Conv", [f"x{n}", taps], [f"a{n}"], pads=[2, 0]),
                helper.make_node("Transpose", [f"a{n}"], [f"b{n}"], perm=[0, 2, 1]),
                helper.make_node("MatMul", [f"b{n}", up], [f"c{n}"]),
                helper.make_node("Tanh", [f"c{n}"], [f"d{n}"]),
                helper.make_node("MatMul", [f"d{n}", down], [f"e{n}"]),
                helper.make_node("Transpose", [f"e{n}"], [f"f{n}"], perm=[0, 2, 1]),
                helper.make_node("Add", [f"x{n}", f"f{n}"], [f"x{n + 1}"]),
            ]
    ports = [
        [helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, _CHANNELS, "T"])]
        for n in (0, blocks)
    ]
    graph = helper.make_graph(nodes, "large", *ports, tensors)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return 4 * blocks * _BLOCK_WEIGHTS


def kilobytes(field):
    rows = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(rows[field].split()[0])


def signal():
    return np.random.default_rng(1).standard_normal((1, _CHANNELS, _FRAMES), "f")


def child(task, path):
    """Runs in a process of its own, and prints what it measured."""
    start = time.perf_counter()
    found = {}
    if task == "oracle":
        import onnxruntime

        (output,) = onnxruntime.InferenceSession(path).run(None, {"x0": signal()})
        np.save(path + ".npy", output)
    else:
        import pulsejit

        program = pulsejit.compile(path, 4)
        stream = program.stream()
        found = {"seconds": time.perf_counter() - start, "private": 1024 * kilobytes("RssAnon")}
        if task == "check":
            output, expected = (
                np.concatenate([*stream.push(signal()), *stream.flush()], 2),
                np.load(path + ".npy"),
            )
            found["error"] = float(abs(output - expected).max() / abs(expected).max())
        elif task != "start":
            try:
                program.export(Path(path).with_name(task))
            except pulsejit.Error as error:
                found["refusal"] = str(error)
    print(json.dumps({**found, "peak": 1024 * kilobytes("VmHWM")}))


def measure(folder, millions, external, exports):
    path = folder / "large.onnx"
    size = write_model(path, millions, external or millions > _PROTOBUF_MILLIONS)
    environment = {**os.environ, "PULSEJIT_CACHE_DIR": str(folder / "cache")}

    def run(task):
        command = [sys.executable, "-m", "bench.large", "--child", task, str(path)]
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

    cold = run("start")
    entry = max(file.stat().st_size for file in (folder / "cache").iterdir())
    run("oracle")
    warm = [run("check") for _ in range(3)]
    print(f"| {size // 4:,} weights | measured | target |\n| --- | ---: | ---: |")
    print(f"| cold start | {cold['seconds']:.1f} s | |")
    print(f"| its peak of memory | {cold['peak'] / size:.2f}x the weights | 3x |")
    print(f"| cache entry | {entry / size:.3f}x | 1x |")
    print(f"| warm start, with imports | {min(run['seconds'] for run in warm):.2f} s | 0.5 s for 100M |")
    print(f"| memory that it does not share | {warm[0]['private'] / 1e6:.0f} MB | |")
    print(f"| error against onnxruntime | {warm[0]['error']:.1e} | 3e-4 |", flush=True)
    for name in ("out.onnx", "out.nnef", "out.so") if exports else ():
        found = run(name)
        result = found.get("refusal") or f"peaks at {found['peak'] / size:.2f}x"
        print(f"| export to {name} | {result} | |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, default=100, help="of weights")
    parser.add_argument("--external", action="store_true", help="keep the weights beside the ONNX file")
    parser.add_argument("--exports", action="store_true", help="also write each kind of export")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(*options.child)
        return
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), options.millions, options.external, options.exports)


if __name__ == "__main__":
    main()
