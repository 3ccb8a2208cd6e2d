"""Running exported modules in node."""

import base64
import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

needs_link = pytest.mark.skipif(not find_spec("ziglang"), reason="needs the link extra")
needs_node = pytest.mark.skipif(
    not (shutil.which("node") and find_spec("ziglang")), reason="needs node and the link extra"
)
_ARRAYS = {
    "float32": "Float32Array", "float64": "Float64Array", "int32": "Int32Array", "int64": "BigInt64Array",
    "int16": "Int16Array", "int8": "Int8Array", "bool": "Uint8Array", "uint8": "Uint8Array",
}  # fmt: skip
_DTYPES = {array: dtype for dtype, array in _ARRAYS.items()}


def encoded(array):
    return {"array": _ARRAYS[array.dtype.name], "bytes": base64.b64encode(array.tobytes()).decode()}


def revived(value):
    return (
        np.frombuffer(base64.b64decode(value["bytes"]), _DTYPES[value["array"]])
        if "array" in value
        else value
    )


def in_node(wasm, body, **given):
    """The result of JavaScript that sees `library`, `model` and `given`. Arrays go in and come out flat."""
    command = ["node", Path(__file__).with_name("node_host.mjs"), wasm.with_suffix(".mjs")]
    scenario = json.dumps({"body": body, "given": given}, default=encoded)
    result = subprocess.run(command, input=scenario, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout, object_hook=revived)


def joined(ports, blocks):
    """Each output whole and in its shape, from a list of flat arrays per call. The last call has the final ones."""
    return [
        blocks[-1][index].reshape(port.shape)
        if port.axis is None
        else np.concatenate([block[index].reshape(port.with_frames(-1)) for block in blocks], port.axis)
        for index, port in enumerate(ports)
    ]


def streamed_in_node(wasm, program, arrays):
    """Push whole signals in uneven pieces, flush, and join the outputs."""
    cuts = [0, 0.03, 0.03, 0.4, 0.41, 0.9, 1]
    blocks = [
        [
            port.cut(array, *(int(cut * port.frames_in(array)) for cut in span)) if port.frames else array
            for port, array in zip(program.inputs, arrays, strict=True)
        ]
        for span in zip(cuts, cuts[1:])  # noqa: RUF007
    ]
    body = (
        "const stream = model.stream(); return [...given.blocks.map((x) => stream.push(x)), stream.flush()];"
    )
    return joined(program.outputs, in_node(wasm, body, blocks=blocks))


def stepped_in_node(wasm, pulses):
    body = "const stream = model.stream(); return given.pulses.map((x) => stream.step(x));"
    return in_node(wasm, body, pulses=pulses)


def adapted_in_node(wasm, signal, rate):
    """An adapter's outputs for each of the odd blocks of a mono signal, and its latency."""
    body = """
    const adapter = model.adapter({ rate: given.rate }), blocks = [];
    for (let at = 0, i = 0; at < given.signal.length; i++) {
      blocks.push(adapter.process([given.signal.subarray(at, (at += [1, 127, 0, 441, 1021][i % 5]))]));
    }
    return [blocks, adapter.latency];
    """
    return in_node(wasm, body, signal=signal, rate=rate)
