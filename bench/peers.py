"""tract, onnxruntime and OpenVINO, each called in its cheapest way. A peer that cannot run a model gives None."""

import contextlib
import ctypes
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from helpers.support import random_inputs

NAMES = ("tract", "onnxruntime", "OpenVINO")


def _feeds(entry, length):
    feeds = random_inputs(entry, length)
    zeros = {p["name"]: np.zeros(p["shape"], "f") for p in entry["inputs"] if p["name"] not in feeds}
    return {**feeds, **zeros, **{name: np.array(v) for name, v in entry.get("constants", {}).items()}}


def without_declared_shapes(path):
    model = onnx.load(path)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def onnxruntime_sources(entry, length):
    """The model with fixed dims and without, and its feeds. Fixed dims may fail a branch that is never taken."""
    model, feeds = without_declared_shapes(entry["path"]), _feeds(entry, length)
    free = model.SerializeToString()
    for port in model.graph.input:
        for extent, value in zip(port.type.tensor_type.shape.dim, np.shape(feeds.get(port.name))):
            extent.dim_value = value
    return (model.SerializeToString(), free), feeds


def onnxruntime_call(entry, length):
    """Fixed dims and bound buffers. A whole-signal model gets no history: a wrong answer, but a lower bound."""
    sources, feeds = onnxruntime_sources(entry, length)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 4
    for source in sources:
        with contextlib.suppress(Exception):
            session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
            results = session.run(None, feeds)
            break
    else:
        return None
    return bound_call(session, feeds, results)


def bound_call(session, feeds, results):
    binding = session.io_binding()
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (*feeds.values(), *results)]
    for name, value in zip(feeds, values):
        binding.bind_ortvalue_input(name, value)
    for port, value in zip(session.get_outputs(), values[len(feeds) :]):
        binding.bind_ortvalue_output(port.name, value)
    return lambda keep=(values, feeds, results): session.run_with_iobinding(binding)


def _tract_call(entry, length):
    import tract
    from tract.bindings import check, lib

    feeds = _feeds(entry, length)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(without_declared_shapes(entry["path"]), Path(folder) / "model.onnx")
        model = tract.onnx().load(Path(folder) / "model.onnx")
    shapes = {port["name"]: port["shape"] for port in entry["inputs"]}
    names = [model.input_name(index) for index in range(model.input_count())]
    for index, name in enumerate(names):
        extents = [str(entry.get("dims", {}).get(d, d)) for d in shapes.get(name, ())]
        model.set_input_fact(index, ",".join([*extents, "i64" if feeds[name].dtype.kind == "i" else "f32"]))
    model = model.into_model()
    if entry["expect"] == "stream":
        model.transform(tract.Pulse(length, symbol=entry["symbol"]))
    state = model.into_runnable().spawn_state()
    tensors = [tract.Tensor.from_numpy(feeds[name]) for name in names]
    inputs = (ctypes.c_void_p * len(tensors))(*(tensor.ptr for tensor in tensors))
    outputs = (ctypes.c_void_p * state.output_count())()
    slots = [ctypes.byref(outputs, 8 * index) for index in range(len(outputs))]
    check(lib.tract_state_run(state.ptr, inputs, outputs))

    def call(keep=tensors):
        for slot in slots:
            lib.tract_tensor_destroy(slot)
        return lib.tract_state_run(state.ptr, inputs, outputs)

    return call


def _try_tract(entry, length):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    call = _tract_call(entry, length)
    os._exit(any(call() for _ in range(20)))


def tract_call(entry, length):
    """Through tract's C API, on ready tensors. It aborts on some models, so a child process tries first."""
    child = multiprocessing.get_context("fork").Process(target=_try_tract, args=(entry, length))
    child.start()
    child.join()
    return _tract_call(entry, length) if child.exitcode == 0 else None


def openvino_call(entry, length):
    """One thread, static shapes and float32, called below the Python wrapper. It gets no history either."""
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would report home
    try:
        import openvino
    except ImportError:
        sys.exit("the comparison needs OpenVINO: pip install --no-deps openvino")

    core, feeds = openvino.Core(), _feeds(entry, length)
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    settings["ENABLE_CPU_PINNING"] = False  # pinning would outlast the call, and bind the other contestants
    try:
        model = core.read_model(without_declared_shapes(entry["path"]).SerializeToString())
        model.reshape({name: list(array.shape) for name, array in feeds.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        request.infer(feeds)
    except RuntimeError:
        return None
    infer = super(openvino.InferRequest, request).infer
    return lambda keep=feeds: infer({}, True, False)  # inputs as they stand; outputs shared, not decoded


def calls(entry, length):
    if entry["path"].suffix != ".onnx":
        return {}
    found = (make(entry, length) for make in (tract_call, onnxruntime_call, openvino_call))
    return {name: call for name, call in zip(NAMES, found) if call}
