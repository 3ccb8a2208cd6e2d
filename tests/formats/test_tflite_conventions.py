"""Where LiteRT's kernels do more, or less, than a tensor's type and scale say."""

import numpy as np
import pytest
from helpers.tflite_models import File, litert_calls

import pulsejit
from pulsejit.formats import tflite

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-127, 128, (4, 1, 1, 16)).astype("int8")
LEVELS = RANDOM.integers(-127, 127, (1, 1, 40, 16)).astype("int8")
FLOATS, NO_BIAS = np.float32(LEVELS / 128), np.zeros(4, "float32")
STRIDES = {"strideW": 1, "strideH": 1}
LAYERS = {
    "CONV_2D": (WEIGHTS, {"kind": "Conv2D", **STRIDES}),
    "FULLY_CONNECTED": (WEIGHTS[:, 0, 0], {"kind": "FullyConnected"}),
}


def saved(tmp_path, build, x, grid=None):
    file = File()
    file.main.output(build(file.main, file.main.input(x.shape, x.dtype, grid)))
    return file.save(tmp_path / "model.tflite")


def difference(tmp_path, build, x, grid=None):
    path = saved(tmp_path, build, x, grid)
    return np.abs(tflite.read(path).run(x)[0].astype(float) - litert_calls(path, [[x]])[0][0]).max()


@pytest.mark.parametrize("name", LAYERS)
def test_uint8_weights_of_a_float_layer_are_signed(tmp_path, name):
    weights, options = LAYERS[name]

    def layer(p, x):
        return p.op(name, x, p.const(weights.view("uint8"), (0.01, 0)), NO_BIAS, **options)

    assert difference(tmp_path, layer, np.sign(FLOATS)) < 1e-5  # LiteRT rounds this signal without error


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("bias_grid", [None, (0.0002, 0), (0.0, 0)])
def test_a_bias_is_in_the_units_of_its_product(tmp_path, name, bias_grid):
    weights, options = LAYERS[name]

    def layer(p, x):
        scaled = p.const(weights, ([0.01, 0.02, 0.005, 0.01], [0] * 4, 0))
        bias = p.const([3000, -5000, 100, 9000], bias_grid)
        return p.op(name, x, scaled, bias, gives=[p.tensor((), "int8", (0.1, 0))], **options)

    assert difference(tmp_path, layer, LEVELS, (0.02, 3)) <= 1


@pytest.mark.parametrize(("dtype", "zero"), [("int8", 3), ("int8", -128), ("uint8", 128), ("int16", 0)])
@pytest.mark.parametrize("width", [2, 3, 6])
def test_a_mean_between_two_levels_goes_where_litert_takes_it(tmp_path, dtype, zero, width):
    def pool(p, x):
        options = {"kind": "Pool2D", "filterWidth": width, "filterHeight": 1, **STRIDES}
        return p.op("AVERAGE_POOL_2D", x, gives=[p.tensor((), dtype, (0.02, zero))], **options)

    assert difference(tmp_path, pool, LEVELS.astype(dtype), (0.02, zero)) == 0


def test_int4_signals_are_clipped_to_their_own_range(tmp_path):
    def there_and_back(p, x):
        return p.op("DEQUANTIZE", p.op("QUANTIZE", x, gives=[p.tensor(FLOATS.shape, "int4", (0.047, 0))]))

    assert difference(tmp_path, there_and_back, FLOATS) < 1e-6


def external(p, x):
    weights = p.tensor((16,))
    p.stored.tensors[weights].externalBuffer = 1
    return p.op("ADD", x, weights)


REFUSED = {
    "fused TANH": lambda p, x: p.op("ADD", x, x, kind="Add", fusedActivationFunction=4),
    "align_corners together": lambda p, x: p.op(
        "RESIZE_NEAREST_NEIGHBOR", x, [1, 9], kind="ResizeNearestNeighbor", alignCorners=1, halfPixelCenters=1
    ),
    "zero point": lambda p, x: p.op("FULLY_CONNECTED", x, p.const(np.ones((4, 16), "uint8"), (0.1, 128))),
    "INT2": lambda p, x: p.op("DEQUANTIZE", p.tensor((4,), "int2", (0.1, 0), np.zeros(1, "uint8"))),
    "external buffers": external,
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_read_is_refused_by_name(tmp_path, words):
    with pytest.raises(pulsejit.ModelError, match=words):
        tflite.read(saved(tmp_path, REFUSED[words], FLOATS))
