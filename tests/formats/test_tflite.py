"""The TFLite reader, against LiteRT."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
from helpers.support import SHARED, assert_law, needs_shared, streamed
from helpers.tflite_models import File, litert_calls

import pulsejit
from pulsejit.formats import tflite
from pulsejit.formats.tflite.interpreter import RULES
from pulsejit.graph.scan import Scan

PUBLISHED = SHARED / "models/published"
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
IMAGE = (2, 6, 5, 4)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def evaluated(path, calls):
    """The reader's graph on each call, with its variables fed back."""
    graph, results = tflite.read(path), []
    pairs = graph.notes.get("variables", {})
    kept = {name: graph.initial[name] for name in pairs}
    for arrays in calls:
        outputs = dict(zip(graph.outputs, graph.run(*arrays, **kept)))
        kept = {name: outputs.pop(result) for name, result in pairs.items()}
        results.append(list(outputs.values()))
    return results


def assert_as_litert(file, tmp_path, *shapes):
    path = file.save(tmp_path / "model.tflite")
    calls = [[noise(*shape, seed=seed) for shape in shapes] for seed in range(3)]
    for actual, expected in zip(evaluated(path, calls), litert_calls(path, calls)):
        assert [x.dtype for x in actual] == [x.dtype for x in expected]
        assert_law(actual, expected)


def typed(part, dtype, count=1):
    return [part.tensor(dtype=dtype) for _ in range(count)]


def binary(name, kind=None, **options):
    return lambda p, x: p.op(name, x, noise(5, 1) + 2, kind=kind, **options)


def comparison(name):
    return lambda p, x: p.op(name, p.op("ROUND", x), [0.0], gives=typed(p, "bool"))


def logical(name, *others):
    return lambda p, x: p.op(name, comparison("LESS")(p, x), *others, gives=typed(p, "bool"))


def positive(name, *others):
    return lambda p, x: p.op(name, p.op("EXP", x), *others)


def unary(name, *others, **options):
    return lambda p, x: p.op(name, x, *others, **options)


def from_spectrum(name):
    def build(p, x):
        rows = p.op("EXPAND_DIMS", x, -2)
        spectrum = p.op("RFFT2D", rows, [1, 8], gives=typed(p, "complex64"))
        return p.op(name, p.op("RESHAPE", spectrum, [-1, 5], gives=typed(p, "complex64")))

    return build


def strided(begin, end, step, **masks):
    return unary("STRIDED_SLICE", begin, end, step, kind="StridedSlice", **masks)


def conv(name, weights, padding, **options):
    kind = {"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D"}[name]
    bias = noise(weights[0] if name == "CONV_2D" else weights[3])
    return unary(
        name, noise(*weights), bias, kind=kind, padding=padding, **{"strideH": 1, "strideW": 1} | options
    )


def deconv(shape, padding):
    options = {"kind": "TransposeConv", "padding": padding, "strideH": 2, "strideW": 3}
    return lambda p, x: p.op("TRANSPOSE_CONV", shape, noise(3, 5, 2, 4), x, noise(3), **options)


def pool(name, padding):
    return unary(name, kind="Pool2D", padding=padding, strideH=2, strideW=1, filterHeight=3, filterWidth=2)


def shape_of(p, x):
    return p.op("SHAPE", x, gives=typed(p, "int32"), kind="Shape", outType=2)


PLAIN = (
    "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
)
PLAIN += " ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"
RESIZES = {"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"}
OPERATORS = {
    **{name: unary(name) for name in PLAIN.split()},
    **{name: positive(name) for name in ("LOG", "SQRT", "RSQRT")},
    **{name: binary(name) for name in ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE")},
    **{name: binary(name, name.title(), fusedActivationFunction=RELU) for name in ("ADD", "MUL", "DIV")},
    **{
        name: comparison(name)
        for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    },
    **{name: logical(name, [True, False, True, False]) for name in ("LOGICAL_AND", "LOGICAL_OR")},
    **{name: from_spectrum(name) for name in ("REAL", "IMAG", "COMPLEX_ABS")},
    **{
        name: unary(name, [-1, 1, 3], kind="Reducer", keepDims=name == "SUM")
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    },
    **{
        f"{name} {option}": unary(
            name, [12, 7], kind=kind, **{option: option != "plain"} if option != "plain" else {}
        )
        for name, kind in RESIZES.items()
        for option in ("plain", "alignCorners", "halfPixelCenters")
    },
    "SUB": binary("SUB", "Sub"),
    "POW": positive("POW", [1.5]),
    "PRELU": binary("PRELU"),
    "ATAN2": unary("ATAN2", noise(*IMAGE, seed=7)),
    "ADD_N": lambda p, x: p.op("ADD_N", x, x, noise(*IMAGE)),
    "LOGICAL_NOT": logical("LOGICAL_NOT"),
    "LEAKY_RELU": unary("LEAKY_RELU", kind="LeakyRelu", alpha=0.3),
    "GELU by tanh": unary("GELU", kind="Gelu", approximate=True),
    "SOFTMAX": unary("SOFTMAX", kind="Softmax", beta=2.0),
    "L2_NORMALIZATION": unary("L2_NORMALIZATION", kind="L2Norm"),
    "CUMSUM": unary("CUMSUM", 1, kind="Cumsum", exclusive=True, reverse=True),
    "ARG_MAX": lambda p, x: p.op("ARG_MAX", x, 1, gives=typed(p, "int64"), kind="ArgMax", outputType=4),
    "ARG_MIN": lambda p, x: p.op("ARG_MIN", x, -1, gives=typed(p, "int32"), kind="ArgMin", outputType=2),
    "REDUCE_ANY": lambda p, x: p.op(
        "REDUCE_ANY", comparison("LESS")(p, x), [3], gives=typed(p, "bool"), kind="Reducer"
    ),
    "REDUCE_ALL": lambda p, x: p.op(
        "REDUCE_ALL", comparison("EQUAL")(p, x), [0], gives=typed(p, "bool"), kind="Reducer"
    ),
    "CAST": lambda p, x: p.op("CAST", p.op("MUL", x, [9.0], kind="Mul"), gives=typed(p, "int32")),
    "SELECT": lambda p, x: p.op("SELECT", [False, True], x, noise(*IMAGE, seed=7)),
    "SELECT_V2": lambda p, x: p.op("SELECT_V2", [False, True, True, False], x, [2.0]),
    "DEQUANTIZE": lambda p, x: p.op("DEQUANTIZE", noise(3).astype("f2")),
    "RESHAPE": unary("RESHAPE", kind="Reshape", newShape=[4, -1]),
    "SQUEEZE": lambda p, x: p.op("SQUEEZE", p.op("EXPAND_DIMS", x, 2), kind="Squeeze"),
    "TRANSPOSE": unary("TRANSPOSE", [2, 0, 3, 1]),
    "REVERSE_V2": unary("REVERSE_V2", [1]),
    "TILE": unary("TILE", [1, 2, 1, 3]),
    "CONCATENATION": unary("CONCATENATION", noise(2, 6, 1, 4), kind="Concatenation", axis=-2),
    "PACK": lambda p, x: p.op("PACK", x, noise(*IMAGE, seed=7), kind="Pack", valuesCount=2, axis=-1),
    "UNPACK": lambda p, x: p.op("UNPACK", x, gives=typed(p, "float32", 5), kind="Unpack", num=5, axis=2),
    "SPLIT": lambda p, x: p.op("SPLIT", 1, x, gives=typed(p, "float32", 3), kind="Split", numSplits=3),
    "SPLIT_V": lambda p, x: p.op(
        "SPLIT_V", x, [1, -1], 2, gives=typed(p, "float32", 2), kind="SplitV", numSplits=2
    ),
    "SLICE": unary("SLICE", [0, 2, 1, 0], [1, -1, 3, -1]),
    "STRIDED_SLICE": strided([1, -2, 9, 0], [2, 99, -9, 0], [1, 1, -2, 3], shrinkAxisMask=1, endMask=8),
    "STRIDED_SLICE with masks": strided(
        [0, 0, 0], [0, 0, 0], [1, 1, -1], newAxisMask=1, ellipsisMask=2, beginMask=4
    ),
    "PAD": unary("PAD", [[0, 0], [2, 1], [0, 3], [1, 0]]),
    "PADV2": unary("PADV2", [[0, 0], [2, 1], [0, 3], [1, 0]], 0.5),
    "MIRROR_PAD": unary("MIRROR_PAD", [[0, 0], [2, 1], [0, 3], [1, 0]], kind="MirrorPad", mode=0),
    "MIRROR_PAD symmetric": unary("MIRROR_PAD", [[0, 0], [2, 1], [0, 3], [1, 0]], kind="MirrorPad", mode=1),
    "GATHER": unary("GATHER", [[4, 0], [1, 1]], kind="Gather", axis=2),
    "GATHER_ND": unary("GATHER_ND", [[1, 4], [0, 2], [1, 0]]),
    "EMBEDDING_LOOKUP": lambda p, x: p.op("EMBEDDING_LOOKUP", [1, 0, 1], x),
    "DYNAMIC_UPDATE_SLICE": unary("DYNAMIC_UPDATE_SLICE", noise(1, 2, 5, 3), [1, 5, 0, 1]),
    "ONE_HOT": lambda p, x: p.op("ONE_HOT", [[2, 0]], 3, 5.0, -1.0, kind="OneHot", axis=1),
    "FILL": lambda p, x: p.op("FILL", shape_of(p, x), 0.5),
    "RANGE": lambda p, x: p.op(
        "RANGE", 11, p.op("RANK", x, gives=typed(p, "int32")), -3, gives=typed(p, "int32")
    ),
    "BROADCAST_TO": lambda p, x: p.op(
        "BROADCAST_TO", x, p.op("BROADCAST_ARGS", shape_of(p, x), [3, 1, 1, 5, 1], gives=typed(p, "int32"))
    ),
    "SPACE_TO_BATCH_ND": unary("SPACE_TO_BATCH_ND", [2, 3], [[1, 1], [0, 1]]),
    "BATCH_TO_SPACE_ND": lambda p, x: p.op(
        "BATCH_TO_SPACE_ND", p.op("RESHAPE", x, [12, 2, 5, 2]), [2, 3], [[1, 0], [0, 2]]
    ),
    "DEPTH_TO_SPACE": unary("DEPTH_TO_SPACE", kind="DepthToSpace", blockSize=2),
    "SPACE_TO_DEPTH": lambda p, x: p.op(
        "SPACE_TO_DEPTH", p.op("RESHAPE", x, [1, 6, 4, 10]), kind="SpaceToDepth", blockSize=2
    ),
    "FULLY_CONNECTED": unary("FULLY_CONNECTED", noise(3, 20), noise(3), kind="FullyConnected"),
    "FULLY_CONNECTED by frames": unary(
        "FULLY_CONNECTED", noise(3, 4), None, kind="FullyConnected", keepNumDims=True
    ),
    "BATCH_MATMUL": unary("BATCH_MATMUL", noise(6, 3, 5), kind="BatchMatMul", adjX=True, adjY=True),
    "CONV_2D": conv("CONV_2D", (3, 4, 2, 4), SAME, strideH=2, strideW=3, fusedActivationFunction=RELU6),
    "CONV_2D in groups": conv("CONV_2D", (6, 2, 2, 2), VALID, dilationHFactor=3),
    "DEPTHWISE_CONV_2D": conv("DEPTHWISE_CONV_2D", (1, 3, 2, 8), SAME, dilationWFactor=2, depthMultiplier=2),
    "TRANSPOSE_CONV": deconv([2, 12, 15, 3], SAME),
    "TRANSPOSE_CONV valid": deconv([2, 15, 14, 3], VALID),
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D", SAME),
    "MAX_POOL_2D": pool("MAX_POOL_2D", VALID),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(tmp_path, name):
    file = File()
    results = OPERATORS[name](file.main, file.main.input(IMAGE))
    file.main.output(*results if isinstance(results, list) else [results])
    assert_as_litert(file, tmp_path, IMAGE)


def test_the_cases_leave_out_only_what_is_tested_otherwise():
    untested = {name.split()[-1] for name in RULES} - {name.split()[0] for name in OPERATORS}
    assert " ".join(sorted(untested)) == (
        "ASSIGN_VARIABLE BITWISE_XOR BROADCAST_ARGS CALL_ONCE EXPAND_DIMS IF LSTM QUANTIZE RANK READ_VARIABLE "
        "RFFT2D RNN SHAPE STABLEHLO_COMPOSITE SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN "
        "VAR_HANDLE WHILE"
    )


def lstm(part, x, name, coupled=False, peepholes=False, projected=False, normed=False, **options):
    width = 3 if projected else 5

    def gates(seed, *shape, present=True):
        return [noise(*shape, seed=seed + i) if present and (i or not coupled) else None for i in range(4)]

    return part.op(
        name, x, *gates(0, 5, 4), *gates(4, 5, width), *gates(8, 5, present=peepholes)[:3], *gates(12, 5),
        *([noise(3, 5), noise(3)] if projected else [None, None]),
        part.tensor((1, width), variable=True), part.tensor((1, 5), variable=True), *gates(16, 5, present=normed),
        kind="LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, **options,
    )  # fmt: skip


def rnn(part, x, name, kind):
    weights = noise(5, 4), noise(5, 5), noise(5), part.tensor((1, 5), variable=True)
    return part.op(name, x, *weights, kind=kind, fusedActivationFunction=TANH)


def svdf(part, x):
    weights = noise(6, 4), noise(6, 3), noise(3), part.tensor((1, 18), variable=True)
    return part.op("SVDF", x, *weights, kind="SVDF", rank=2, fusedActivationFunction=RELU)


SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
RECURRENT = {
    "lstm": ((1, 3, 4), lambda p, x: lstm(p, x, SEQUENCE_LSTM, cellClip=0.4)),
    "coupled": (
        (3, 1, 4),
        lambda p, x: lstm(p, x, SEQUENCE_LSTM, coupled=True, peepholes=True, timeMajor=True),
    ),
    "normed": (
        (1, 4),
        lambda p, x: lstm(p, x, "LSTM", peepholes=True, projected=True, normed=True, projClip=0.8),
    ),
    "rnn": ((1, 4), lambda p, x: rnn(p, x, "RNN", "RNN")),
    "sequence rnn": ((1, 3, 4), lambda p, x: rnn(p, x, "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN")),
    "svdf": ((1, 4), svdf),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_operators_keep_their_memories(tmp_path, name):
    file, (shape, build) = File(), RECURRENT[name]
    file.main.output(build(file.main, file.main.input(shape)))
    assert_as_litert(file, tmp_path, shape)


def handle(part, name):
    return part.op(
        "VAR_HANDLE", gives=typed(part, "resource"), kind="VarHandle", sharedName=name, container=""
    )


def accumulator():
    """Adds `gain * x` to a variable that starts at 1, but only while the input's sum is positive."""
    file = File()
    main, start, add, idle = file.main, file.part(), file.part(), file.part()
    for name, value in (("total", np.ones(4)), ("gain", noise(4))):
        start.op("ASSIGN_VARIABLE", handle(start, name), value, gives=[])
    scaled = add.op("MUL", add.input((4,)), add.op("READ_VARIABLE", handle(add, "gain")), kind="Mul")
    total = add.op("ADD", scaled, add.op("READ_VARIABLE", handle(add, "total")), kind="Add")
    add.op("ASSIGN_VARIABLE", handle(add, "total"), total, gives=[])
    add.output(total)
    idle.output(idle.op("NEG", idle.input((4,))))
    main.op("CALL_ONCE", gives=[], kind="CallOnce", initSubgraphIndex=start.index)
    x = main.input((4,))
    wanted = main.op("GREATER", main.op("SUM", x, [0], kind="Reducer"), 0.0, gives=typed(main, "bool"))
    main.output(
        main.op("IF", wanted, x, kind="If", thenSubgraphIndex=add.index, elseSubgraphIndex=idle.index)
    )
    return file


def test_resource_variables_are_states(tmp_path):
    path, calls = accumulator().save(tmp_path / "model.tflite"), [[noise(4, seed=seed)] for seed in range(9)]
    assert tflite.read(path).notes["variables"] == {"total": "total_out"}
    stream = pulsejit.compile(path).stream()
    for arrays, expected in zip(calls, litert_calls(path, calls)):
        assert_law(stream.step(*arrays), expected)


def test_an_index_counts_only_in_the_branch_that_is_taken(tmp_path):
    file = File()
    main, look, idle = file.main, file.part(), file.part()
    look.output(look.op("GATHER", [5.0, 6.0], look.input((1,), "int32"), kind="Gather"))
    idle.output(idle.op("CAST", idle.input((1,), "int32")))
    index = main.input((1,), "int32")
    inside = main.op("LESS", index, 2, gives=typed(main, "bool"))
    branches = {"thenSubgraphIndex": look.index, "elseSubgraphIndex": idle.index}
    main.output(main.op("IF", inside, index, kind="If", **branches))
    stream = pulsejit.compile(file.save(tmp_path / "model.tflite")).stream()
    assert [stream.step(np.int32([place]))[0].item() for place in (1, 9)] == [6, 9]


def recurrence(frames, written, shift=0):
    """`h = tanh(h + x[i]); y[i + shift] = h` as a WHILE."""
    file = File()
    main, test, body = file.main, file.part(), file.part()
    kinds = [((), "int32"), ((), "int32"), ((frames, 4),), ((4,),), ((frames, 4),)]
    i, count, *_ = (test.input(*kind) for kind in kinds)
    test.output(test.op("LESS", i, count, gives=typed(test, "bool")))
    i, count, y, h, x = (body.input(*kind) for kind in kinds)

    def plus(amount):
        return body.op("ADD", i, amount, gives=typed(body, "int32"), kind="Add")

    def pair(first, second):
        return body.op("PACK", first, second, gives=typed(body, "int32"), kind="Pack", valuesCount=2)

    h = body.op("TANH", body.op("ADD", h, body.op("GATHER", x, i, kind="Gather"), kind="Add"))
    row = body.op("RESHAPE", h, [1, 4])
    if written == "in place":
        y = body.op("DYNAMIC_UPDATE_SLICE", y, row, pair(plus(shift), 0))
    else:
        head, tail = body.op("SLICE", y, [0, 0], pair(i, -1)), body.op("SLICE", y, pair(plus(1), 0), [-1, -1])
        y = body.op("CONCATENATION", head, row, tail, kind="Concatenation")
    body.output(plus(1), count, y, h, x)
    signal = main.input((1, frames, 4))
    x = main.op("RESHAPE", signal, [-1, 4])
    count = main.op("GATHER", shape_of(main, x), 0, gives=typed(main, "int32"), kind="Gather")
    options = {"kind": "While", "condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    results = [main.tensor(*kind) for kind in kinds]
    main.op("WHILE", 0, count, main.op("ZEROS_LIKE", x), np.zeros(4), x, gives=results, **options)
    main.output(results[2])
    return file


@pytest.mark.parametrize("written", ["in place", "by slices"])
def test_a_loop_over_an_open_axis_streams(tmp_path, written):
    path, x = recurrence(-1, written).save(tmp_path / "model.tflite"), noise(1, 11, 4)
    assert_law(streamed(pulsejit.compile(path, 2), [x]), litert_calls(path, [[x]])[0])


def test_any_other_loop_is_unrolled(tmp_path):
    assert_as_litert(recurrence(5, "in place", shift=1), tmp_path, (1, 5, 4))
    assert not any(isinstance(node.op, Scan) for node in tflite.read(tmp_path / "model.tflite").live_nodes())
    with pytest.raises(pulsejit.ModelError, match="DYNAMIC_UPDATE_SLICE: its input 2 depends on data"):
        tflite.read(recurrence(-1, "in place", shift=1).save(tmp_path / "open.tflite"))


def test_a_spelled_out_dilation_waits_for_no_frames(tmp_path):
    file = File()
    main = file.main
    x = main.input((1, -1, 4))
    length = main.op("GATHER", shape_of(main, x), 1, gives=typed(main, "int32"), kind="Gather")
    spare = main.op(
        "FLOOR_MOD", main.op("NEG", length, gives=typed(main, "int32")), 3, gives=typed(main, "int32")
    )

    def widths(before):
        both = main.op("PACK", before, spare, gives=typed(main, "int32"), kind="Pack", valuesCount=2)
        return main.op("RESHAPE", both, [1, 2], gives=typed(main, "int32"))

    def shaped(*shape):
        return [main.tensor(shape)]

    dealt = main.op("SPACE_TO_BATCH_ND", x, [3], widths(6), gives=shaped(3, -1, 4))
    image = main.op("EXPAND_DIMS", dealt, 1, gives=shaped(3, 1, -1, 4))
    options = {"kind": "Conv2D", "padding": VALID, "strideH": 1, "strideW": 1}
    y = main.op("CONV_2D", image, noise(2, 1, 3, 4), noise(2), gives=shaped(3, 1, -1, 2), **options)
    y = main.op("SQUEEZE", y, gives=shaped(3, -1, 2), kind="Squeeze", squeezeDims=[1])
    main.output(main.op("BATCH_TO_SPACE_ND", y, [3], widths(0)))
    path, signal = file.save(tmp_path / "model.tflite"), noise(1, 14, 4)
    program = pulsejit.compile(path, 1)
    assert program.outputs[0].delay == 0
    assert_law(streamed(program, [signal]), litert_calls(path, [[signal]])[0])


def levels(*shape):
    return np.round(noise(*shape) * 127).astype(np.int8)


def test_quantised_operators_round_and_clip_as_litert_does(tmp_path):
    file, scales = File(), np.float32([0.004, 0.008, 0.006])
    main = file.main

    def on(scale, zero, dtype="int8"):
        return [main.tensor(dtype=dtype, grid=(scale, zero))]

    x = main.op(
        "PAD", main.input(IMAGE, "int8", (0.01, -20)), [[0, 0], [1, 0], [0, 0], [0, 0]], gives=on(0.01, -20)
    )
    weights = main.const(levels(3, 2, 2, 4), (scales, [0] * 3, 0))
    bias = main.const([900, -4000, 70], (scales * np.float32(0.01), [0] * 3, 0))
    options = {"kind": "Conv2D", "strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}
    y = main.op("CONV_2D", x, weights, bias, gives=on(0.0071, -128), **options)
    main.output(main.op("QUANTIZE", y, gives=on(0.0071, 0, "uint8")))
    path, calls = file.save(tmp_path / "model.tflite"), [[levels(*IMAGE)]]
    ((actual,),), ((expected,),) = evaluated(path, calls), litert_calls(path, calls)
    assert (actual.dtype, expected.min(), expected.max()) == (np.uint8, 0, 255)
    assert abs(actual.astype(int) - expected).max() <= 1 and np.mean(actual != expected) < 0.01
    assert [zero for _, _, zero in tflite.read(path).notes["quantisation"]] == [-20, 0]


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_alone_may_be_quantised(tmp_path, bits):
    """LiteRT also rounds the activations of such a layer, so the oracle is the float product."""
    file, x, whole = File(), noise(2, 6), levels(3, 6) >> 8 - bits
    packed = whole if bits == 8 else whole.ravel()[::2] & 15 | whole.ravel()[1::2] << 4
    weights = file.main.tensor((3, 6), f"int{bits}", ([0.1, 0.2, 0.3], [0] * 3, 0), packed)
    file.main.output(
        file.main.op("FULLY_CONNECTED", file.main.input((2, 6)), weights, None, kind="FullyConnected")
    )
    assert_law(tflite.read(file.save(tmp_path / "model.tflite")).run(x), [x @ whole.T * [0.1, 0.2, 0.3]])


def test_unsupported_operators_are_all_listed(tmp_path):
    file = File()
    file.main.output(file.main.op("FlexErf", file.main.op("UNIQUE", file.main.input((4,)))))
    with pytest.raises(pulsejit.ModelError, match=r"UNIQUE, custom 'FlexErf'; convert .* SELECT_TF_OPS"):
        pulsejit.load(file.save(tmp_path / "model.bin"))


def test_a_damaged_file_gives_a_graph_or_an_error(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "model.tflite", 0
    for file in (accumulator(), recurrence(-1, "by slices")):
        content = file.save(path).read_bytes()
        for place in rng.integers(len(content), size=100):
            path.write_bytes(
                content[:place] + rng.bytes(1) + content[place + 1 :] if place % 9 else content[:place]
            )
            try:
                tflite.read(path)
            except pulsejit.Error:
                refused += 1
    assert refused > 50


@needs_shared
def test_the_published_echo_canceller():
    path = PUBLISHED / "dtln_aec_128_1.tflite"
    stream, state = pulsejit.compile(path).stream(), np.zeros((1, 2, 128, 2), np.float32)
    for seed in range(5):
        near, far = abs(noise(2, 1, 1, 257, seed=seed))
        ((mask, state),) = litert_calls(path, [[near, state, far]])
        assert_law(stream.step(near, far), [mask])


@needs_shared
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_the_published_wake_word_is_heard_where_litert_hears_it(tmp_path):
    front_end = pytest.importorskip("pymicro_features", reason="needs pymicro-features").MicroFrontend()
    path, pieces = PUBLISHED / "microwakeword_okay_nabu.tflite", []
    for phrase in ("good morning to you", "okay nabu"):
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "said.wav", phrase], check=True
        )
        pieces += [np.zeros(16000), soxr.resample(*soundfile.read(tmp_path / "said.wav"), 16000)]
    samples = (np.concatenate([*pieces, np.zeros(16000)]) * 30000).astype("<i2")
    hops = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    features = [found for hop in hops if (found := front_end.process_samples(hop.tobytes()).features)]
    (_, scale, zero), _ = pulsejit.load(path).notes["quantisation"]
    frames = np.clip(np.round(np.array(features) / scale) + zero, -128, 127).astype(np.int8)
    calls = [[frames[None, start : start + 3]] for start in range(0, len(frames) - 2, 3)]
    stream = pulsejit.compile(path).stream()
    actual = np.array([stream.step(*arrays)[0].item() for arrays in calls])
    expected = np.ravel(litert_calls(path, calls))
    heard = [
        np.flatnonzero(np.convolve(scores / 256, np.ones(5) / 5) > 0.85) for scores in (actual, expected)
    ]
    assert len(heard[1]) and heard[1][0] * 480 > sum(map(len, pieces[:3]))
    assert np.mean(abs(actual - expected) > 2) < 0.1
    assert abs(heard[0][[0, -1]] - heard[1][[0, -1]]).max() <= 1


def test_one_of_several_signatures_must_be_chosen(tmp_path):
    file = File()
    for key, part, op in (("train", file.main, "Unheard"), ("negate", file.part(), "NEG")):
        part.output(part.op(op, part.input((3,))))
        file.sign(key, part)
    path = file.save(tmp_path / "model.tflite")
    for options in ({}, {"signature": "other"}):
        with pytest.raises(pulsejit.UsageError, match=r"(?s)--signature train\n.*--signature negate"):
            pulsejit.compile(path, **options)
    assert_law(pulsejit.compile(path, signature="negate").stream().step(noise(3)), [-noise(3)])
    with pytest.raises(pulsejit.ModelError, match="Unheard"):
        pulsejit.load(path, signature="train")
