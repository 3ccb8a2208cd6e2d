"""Every native recipe against its NumPy reference, special values included."""

import itertools

import numpy as np
import onnxruntime
import pytest

import pulsejit
from pulsejit import Graph
from pulsejit.graph.op import DTYPES
from pulsejit.graph.pointwise import FUNCTIONS, Function

FLOATS = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -2,
    0.5,
    -0.5,
    2.5,
    3,
    -3,
    1e-4,
    -1e-4,
    1e-30,
    0.3,
    7.7,
    -9.3,
    20,
    -20,
    80,
    -80,
]
SPECIAL = [np.inf, -np.inf, np.nan]


def compiled(graph, *arrays):
    return pulsejit.compile(graph, state={}).stream().step(*arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32", "int8", "uint8", "bool"])
def test_functions_match_numpy(dtype):
    kind = np.dtype(dtype).kind
    values = np.array(FLOATS + SPECIAL if kind == "f" else [0, 1, 2, 3, 7, 100, -1, -2, -7]).astype(dtype)
    pairs = np.array(list(itertools.product(values, repeat=2)), dtype)
    g = Graph()
    a, b = (g.input(name, [len(pairs)], dtype) for name in "ab")
    for name, function in FUNCTIONS.items():
        if kind in function.kinds:
            g.output(name, g.map(name, *(g.cast(a, bool), a, b)[-function.arity :]))
    for name, actual, expected in zip(g.outputs, compiled(g, *pairs.T), g.run(*pairs.T)):
        defined = np.ones(len(pairs), bool)
        if name in ("mod", "fmod", "floordiv", "div") and kind != "f":
            defined = pairs[:, 1] != 0
        elif name in ("pow", "mod", "fmod", "floordiv") and kind == "f":
            defined = np.isfinite(pairs).all(1) & (abs(pairs) > 0.1).all(1) & ~(abs(expected) > 1e37)
            defined &= ~((abs(expected) < 1e-37) & (name == "pow"))
            defined &= (name == "pow") | ~np.isin(pairs[:, 1], values[[14, 15, 16]])
        tolerance = 2e-5 if name == "pow" else 2e-6
        np.testing.assert_allclose(actual[defined], expected[defined], tolerance, 1e-37, err_msg=name)


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "atan"]
)
def test_series_are_accurate_everywhere(name):
    x = np.r_[np.linspace(-30, 30, 20001), np.geomspace(1e-20, 80, 4000), -np.geomspace(1e-20, 80, 4000)]
    x = x.astype("f")
    g = Graph()
    g.output("y", g.map(name, g.input("x", x.shape)))
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name].reference(x.astype(float))
    np.testing.assert_allclose(compiled(g, x)[0], expected, rtol=2e-6)


def test_integer_powers_are_exact():
    pairs = [(3, 39), (2, 62), (-7, 3), (0, 0), (0, 64), (1, -5), (-1, -3), (-1, 1000), (2, -1), (-3, -2)]
    g = Graph()
    g.output("y", g.map("pow", *(g.input(name, [len(pairs)], "int64") for name in "ab")))
    for (actual,) in (compiled(g, *np.array(pairs).T), g.run(*np.array(pairs).T)):
        assert actual.tolist() == [int(a**b) for a, b in pairs]


def test_every_cast():
    g, values = Graph(), np.array([0, 1, 2.75, 100, 0.5])
    x = g.input("x", [5], "float64")
    for source, target in itertools.product(sorted(DTYPES, key=str), repeat=2):
        g.output(f"{source} to {target}", g.cast(g.cast(x, source), target))
    for actual, expected in zip(compiled(g, values), g.run(values)):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_new_function_needs_only_its_entry(monkeypatch, tmp_path):
    def recipe(m, x):
        mantissa, exponent = m.frexp(m.abs(x))
        return m.copysign(m.exp((m.log(mantissa) + exponent * np.log(2)) / 3), x)

    monkeypatch.setitem(FUNCTIONS, "cbrt", Function(1, "f", np.cbrt, None, recipe))
    g, x = Graph(), np.float32([-27, -0.3, 1e-9, 2, 5e8])
    g.output("y", g.map("cbrt", g.input("x", ["T"])))
    g.save(tmp_path / "cbrt.nnef.tgz")
    program = pulsejit.compile(tmp_path / "cbrt.nnef.tgz", len(x))
    program.export(tmp_path / "cbrt.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "cbrt.onnx")
    states = {port.name: np.zeros(port.shape, np.int64) for port in session.get_inputs()[1:]}
    for y, *_ in (g.run(x), program.stream().step(x), session.run(None, {"x": x, **states})):
        np.testing.assert_allclose(y, np.cbrt(x), rtol=2e-6)
