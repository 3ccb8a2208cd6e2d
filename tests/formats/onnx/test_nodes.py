"""The onnx package's own node tests, for every op that the importer claims."""

import functools
import os
import re
import warnings

import numpy as np
import onnx
import pytest
from helpers.support import assert_close

import pulsejit
from pulsejit.formats.onnx import read, supported_ops
from pulsejit.formats.onnx.call import RUNTIME_SIGNATURES

# Inputs that say what an op does rather than what it does it to. They are pinned with constants=.
PARAMETERS = {
    *("axes", "axis", "block_shape", "depth", "dft_length", "ends", "frame_length", "frame_step"),
    *("image_shape", "pads", "position", "repeats", "roi", "scales", "shape", "sizes", "split"),
    *("starts", "steps", "training_mode", "K"),
}
ALL_PARAMETERS = {
    *("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix", "Range"),
    "NonZero",
}

# Patterns of the cases that are left out, and why. These must be refused:
REFUSED = {
    "training": "inference only",
    "maxpool_with_argmax_2d_precomputed_strides": "column-major indices",
    "resize.*(exclude_outside|crop_and_resize|antialias)": "image resampling",
    "test_scan_sum$": "the batched Scan of opset 8",
    "scatter.*_mean": "averaging of repeated indices",
}
# and these give other values:
DIFFERENT = {
    "bernoulli": "ONNX fixes the distribution of a random op, not its values",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the case counts the overhang of ceil mode as padding; onnxruntime and PyTorch do not"
    ),
    "test_dft_inverse(_opset19)?$": "the expected zeros hold float32 noise above the case's own tolerance",
    "logsoftmax_small_log_probability": "wants relative precision on values below the type's epsilon",
}
# Ops on sequences have no case whose ports are plain tensors; test_time.py and test_spec.py have them.
WITHOUT_CASES = {op for op in supported_ops() if "Sequence" in op and op != "ReverseSequence"}
# The values of random ops are not defined; tests/graph/test_noise.py checks their distributions.
WITHOUT_CASES |= {op for op in supported_ops() if op.startswith(("Random", "Bernoulli", "Multinomial"))}
# onnxruntime's own ops are in test_runtime_ops.py.
OPS = sorted(set(supported_ops()) - set(RUNTIME_SIGNATURES) - WITHOUT_CASES)
WITHOUT_INPUTS = {"Constant", *ALL_PARAMETERS}  # once parameters are pinned, there is nothing to compile


@functools.cache
def cases_by_op():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    found = {}
    for case in cases:
        ops = [node.op_type for node in case.model.graph.node]
        if (
            "_expanded" not in case.name
            and set(ops) <= set(supported_ops())
            and has_plain_ports(case)
            and not matches(case, DIFFERENT)
        ):
            for op in set(ops):
                found.setdefault(op, []).append(case)
    return found


def has_plain_ports(case):
    """A graph's ports are tensors of real numbers; narrow types occur only as quantised weights."""
    graph = case.model.graph
    ports = [*graph.output, *(() if graph.node[0].op_type == "DequantizeLinear" else graph.input)]
    types = [onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in ports]
    return all(re.fullmatch(r"BOOL|DOUBLE|B?FLOAT(16)?|U?INT(8|16|32|64)", name) for name in types)


def matches(case, patterns):
    return any(re.search(pattern, case.name) for pattern in patterns)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def prepared(case):
    """The graph, its inputs in order, and the expected outputs."""
    inputs, expected = ([*map(as_array, arrays)] for arrays in case.data_sets[0])
    feeds = dict(zip((port.name for port in case.model.graph.input), inputs))
    pinned = set()
    for node in case.model.graph.node:
        for name, formal in zip(node.input, onnx.defs.get_schema(node.op_type).inputs):
            is_weight = (
                node.op_type == "DequantizeLinear" and name in feeds and feeds[name].dtype.kind not in "iu"
            )
            is_count = node.op_type == "Loop" and formal.name in ("M", "cond")
            if formal.name in PARAMETERS or node.op_type in ALL_PARAMETERS or is_weight or is_count:
                pinned.add(name)
    shapes = {name: array.shape for name, array in feeds.items()}
    graph = read(case.model, shapes=shapes, constants={name: feeds[name] for name in pinned & set(feeds)})
    return graph, [feeds[name].astype(wire.dtype) for name, wire in graph.inputs.items()], expected


def assert_outputs(case, actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape, case.name
        if wanted.dtype.name in ("float16", "bfloat16"):
            # These are computed in float32, so the expected values carry rounding that ours do not.
            precision = 2.0 ** -(10 if wanted.dtype.name == "float16" else 7)
            wanted = wanted.astype(np.float32)
            peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, 0, 2 * precision * peak, err_msg=case.name)
        elif wanted.dtype.kind == "f":
            assert got.dtype == wanted.dtype, case.name
            np.testing.assert_allclose(got, wanted, case.rtol, case.atol, err_msg=case.name)
        else:
            np.testing.assert_array_equal(got, wanted.astype(got.dtype), err_msg=case.name)


def accepted_cases(op):
    return [case for case in cases_by_op().get(op, []) if not matches(case, REFUSED)]


def cases_or_skip(op):
    if not onnx.defs.has(op):
        pytest.skip(f"onnx {onnx.__version__} is older than {op}")
    assert accepted_cases(op), f"no case of {op} is left"
    return accepted_cases(op)


@pytest.mark.parametrize("op", OPS)
def test_reference(op):
    for case in cases_or_skip(op):
        graph, inputs, expected = prepared(case)
        graph.check()
        assert_outputs(case, graph.run(*inputs), expected)


def test_cases_left_out_are_refused():
    refused = [case for cases in cases_by_op().values() for case in cases if matches(case, REFUSED)]
    assert refused
    for case in refused:
        with pytest.raises(pulsejit.ModelError):
            prepared(case)


def compiled_cases(op):
    """A spread of the op's cases that take an input, or all of them with PULSEJIT_ALL_NODE_CASES set."""
    cases = [case for case in map(prepared, cases_or_skip(op)) if case[0].inputs]
    return cases if os.environ.get("PULSEJIT_ALL_NODE_CASES") else cases[:: max(2, len(cases) // 2)]


@pytest.mark.parametrize("op", sorted(set(OPS) - WITHOUT_INPUTS))
def test_compiled(op):
    cases = compiled_cases(op)
    assert cases
    for graph, inputs, _ in cases:
        assert_close(pulsejit.compile(graph, state={}).stream().step(*inputs), graph.run(*inputs))
