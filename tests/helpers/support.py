"""The law as an assertion, and access to the shared models."""

import json
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the ../shared folder of models")


def shared_models(*expects):
    """Entries of trained.json and zoo.json, each with its `path`; none without the folder."""
    entries = []
    for folder in ("trained", "zoo") * SHARED.is_dir():
        for entry in json.loads((SHARED / "models" / folder / f"{folder}.json").read_text()):
            entries.append({**entry, "path": SHARED / "models" / folder / entry["file"]})
    return [entry for entry in entries if not expects or entry["expect"] in expects]


def options_of(entry):
    """What `compile` needs for a shared model, other than the pulse."""
    options = {key: entry[key] for key in ("symbol", "dims", "state", "constants") if entry.get(key)}
    if entry["expect"] == "state":
        options["shapes"] = {port["name"]: tuple(port["shape"]) for port in entry["inputs"]}
    return options


def random_inputs(entry, length=1, seed=0):
    rng = np.random.default_rng(seed)
    sizes = {entry.get("symbol"): length, **entry.get("dims", {})}

    def draw(port):
        shape = [sizes.get(extent, extent) for extent in port["shape"]]
        if "below" in port:
            return rng.integers(port["below"], size=shape)
        return rng.standard_normal(shape, np.float32) * port["scale"]

    return {
        port["name"]: draw(port) for port in entry["inputs"] if port["name"] not in entry.get("state", {})
    }


def onnx_session(model, save_optimised_as=None, optimise=True):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif save_optimised_as:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(save_optimised_as)
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_law(actual, expected, tolerance=3e-4):
    """Equal in shape, and within 3e-4 of the peak, peaks under 0.1 counted as 0.1."""
    for got, wanted in zip(actual, expected, strict=True):
        wanted = np.asarray(wanted)
        assert got.shape == wanted.shape
        peak = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0.1)
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=0, atol=tolerance * peak)


def assert_close(actual, expected):
    """The law, held to what float32's rounding leaves of a small graph. Trained models need the law's own room."""
    assert_law(actual, expected, 2e-5)


def streamed(program, arrays, seed=0, stream=None):
    """Push whole signals (in port order, or a dict) in uneven pieces, flush, and join the outputs."""
    arrays = [arrays[port.name] for port in program.inputs] if isinstance(arrays, dict) else arrays
    stream = stream or program.stream()
    cuts = [0, *sorted(np.random.default_rng(seed).random(6)), 1]
    parts = []
    for start, stop in zip(cuts, cuts[1:]):  # noqa: RUF007
        pieces = []
        for port, array in zip(program.inputs, arrays, strict=True):
            if port.axis is not None:
                length = array.shape[port.axis]
                array = array.take(np.arange(int(start * length), int(stop * length)), port.axis)
            pieces.append(array)
        parts.append(stream.push(*pieces))
    parts.append(stream.flush())
    return [
        parts[-1][index] if port.axis is None else np.concatenate([part[index] for part in parts], port.axis)
        for index, port in enumerate(program.outputs)
    ]
