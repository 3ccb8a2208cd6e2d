"""Export `own_models` with both of PyTorch's exporters, and check that each streams as onnxruntime runs it.

`python -m bench.export_models [NAME ...]` writes to build/models, for `python -m bench.compare --own`.
"""

import json
import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import onnx
import torch
from helpers.support import assert_law, onnx_session, random_inputs, streamed

import pulsejit
from bench.own_models import MODELS
from bench.peers import without_declared_shapes
from bench.workloads import OWN, compiled, own_models


def export(name, exporter):
    kind, pulse, lengths, inputs = MODELS[name]
    ports = [{"name": port, "shape": shape, "scale": 0.5} for port, shape in inputs.items()]
    ports = [port | {"below": 64} if port["name"] == "tokens" else port for port in ports]
    entry = {"name": f"{name}.{exporter}", "file": f"{name}.{exporter}.onnx", "symbol": "T", "pulse": pulse}
    entry |= {"lengths": lengths, "expect": "stream", "inputs": ports}
    torch.manual_seed(0)
    example = tuple(map(torch.from_numpy, random_inputs(entry, lengths[-1] + 7).values()))
    axes = {port: {i: "T" for i, d in enumerate(shape) if d == "T"} for port, shape in inputs.items()}
    if exporter == "dynamo":
        dynamic = [dict.fromkeys(found, torch.export.Dim.DYNAMIC) for found in axes.values()]
        options = {"dynamo": True, "dynamic_shapes": dynamic, "external_data": False, "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 20}
    torch.onnx.export(kind().eval(), example, OWN / entry["file"], input_names=list(inputs), **options)
    # The default exporter makes up its own name for time, and may declare the example's length.
    proto = without_declared_shapes(OWN / entry["file"])
    for port in proto.graph.input:
        for axis in axes[port.name]:
            port.type.tensor_type.shape.dim[axis].dim_param = "T"
    onnx.save(proto, OWN / entry["file"])
    return entry


def verdict(entry):
    try:
        session = onnx_session(entry["path"])
        signals = [random_inputs(entry, length) for length in entry["lengths"]]
        expected = [session.run(None, feeds) for feeds in signals]
    except Exception as error:
        return f"skipped: onnxruntime cannot run the export ({str(error)[:120]})"
    try:
        for program in (
            compiled(entry),
            compiled(entry, pulse=None),
            compiled(entry, pulse=3 * entry["pulse"]),
        ):
            for feeds, whole in zip(signals, expected):
                assert_law(streamed(program, feeds), whole)
    except (pulsejit.Error, AssertionError) as error:
        return f"FAILED: {error}"
    return f"streams, with delays {[port.delay for port in program.outputs]}"


def main(names):
    warnings.simplefilter("ignore")
    OWN.mkdir(parents=True, exist_ok=True)
    entries = {entry["name"]: entry for entry in own_models()}
    failed = False
    for name in names or MODELS:
        for exporter in ("torchscript", "dynamo"):
            try:
                # The default exporter keeps state that breaks its next recurrent model.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                    entry = child.submit(export, name, exporter).result()
            except Exception as error:
                print(
                    f"{name}.{exporter}: skipped: PyTorch cannot export it ({str(error)[:120]!r})", flush=True
                )
                continue
            outcome = verdict({**entry, "path": OWN / entry["file"]})
            print(f"{entry['name']}: {outcome}", flush=True)
            failed |= outcome.startswith("FAILED")
            if not outcome.startswith("skipped"):
                entries[entry["name"]] = entry
    rows = [{key: value for key, value in entry.items() if key != "path"} for entry in entries.values()]
    (OWN / "models.json").write_text(json.dumps(rows, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
