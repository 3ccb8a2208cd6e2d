"""tract as a peer. It aborts on some models, so it runs in a child process."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

import numpy as np
import pytest

HAS_TRACT = importlib.util.find_spec("tract") is not None
needs_tract = pytest.mark.skipif(not HAS_TRACT, reason="needs the tract package")


class TractFailure(Exception):
    pass


@cache
def _child():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _guarded(function, *arguments):
    os.environ["RUST_BACKTRACE"] = "0"
    try:
        return function(*arguments)
    except Exception as error:
        raise TractFailure(str(error)[-2000:]) from None


def _in_child(function, *arguments):
    try:
        return _child().submit(_guarded, function, *arguments).result(timeout=120)
    except BrokenProcessPool:
        _child.cache_clear()
        raise TractFailure("tract aborted") from None


def _nnef():
    import tract

    return tract.nnef().with_pulse().with_tract_transformers().with_tract_extra()


def _run_steps(model, steps):
    state = model.into_runnable().spawn_state()
    return [[output.to_numpy().copy() for output in state.run(list(inputs))] for inputs in steps]


def _load_and_step(path, steps):
    return _run_steps(_nnef().load(path), steps)


def tract_steps(path, steps):
    """The outputs of each step, from one state."""
    return _in_child(_load_and_step, str(path), [[np.array(x, order="C") for x in step] for step in steps])


def tract_run(path, inputs):
    return tract_steps(path, [inputs])[0]


def _convert(source, target, shapes, pulse, symbol, steps):
    import tract

    if shapes is None:
        model = _nnef().load(source)
    else:
        import onnx

        # tract believes declared shapes, and real files get them wrong.
        proto = onnx.load(source)
        del proto.graph.value_info[:]
        for output in proto.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(proto, f"{target}.onnx")
        model = tract.onnx().load(f"{target}.onnx")
        for index in range(model.input_count()):
            model.set_input_fact(index, ",".join(map(str, [*shapes[model.input_name(index)], "f32"])))
        model = model.into_model()
    if pulse:
        model.transform(tract.Pulse(pulse, symbol=symbol))
    _nnef().write_model_to_tar(model, target)
    return _run_steps(model, steps)


def tract_convert(source, target, steps, shapes=None, pulse=None, symbol="T"):
    """Have tract write an NNEF model, or with `shapes` an ONNX one, as a tar; and run it on `steps`."""
    return _in_child(_convert, str(source), str(target), shapes, pulse, symbol, steps)


def cut_into_pulses(program, arrays):
    """The inputs of as many whole steps as `arrays` hold."""
    ports = list(zip(program.inputs, arrays, strict=True))
    count = min(x.shape[port.axis] // port.shape[port.axis] for port, x in ports if port.axis is not None)

    def pulse(port, x, step):
        size = port.shape[port.axis or 0] if port.axis is not None else 0
        return x.take(range(step * size, (step + 1) * size), port.axis) if size else x

    return [[pulse(port, x, step) for port, x in ports] for step in range(count)]


def real_frames(program, outputs_by_step):
    """Each output's steps joined, without its delay."""
    joined = []
    for port, steps in zip(program.outputs, zip(*outputs_by_step), strict=True):
        frames = np.concatenate(steps, port.axis)
        assert frames.shape[port.axis] > port.delay
        joined.append(frames.take(range(port.delay, frames.shape[port.axis]), port.axis))
    return joined


def stepped(program, steps):
    stream = program.stream()
    return [[output.copy() for output in stream.step(*inputs)] for inputs in steps]
