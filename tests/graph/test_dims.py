"""What is said of a dim must hold at every length, so random formulas are compared with all their values."""

import random
from fractions import Fraction

import numpy as np
import pytest

import pulsejit
from pulsejit.artifact import formula
from pulsejit.graph import dims, exact
from pulsejit.graph.elements import Elements
from pulsejit.graph.envelopes import enclose
from pulsejit.graph.stretches import stretches

T, B = dims.symbol("T"), dims.symbol("B")
ON_DIMS = {**formula.OPERATORS, "//": dims.floordiv, "min": dims.minimum, "max": dims.maximum}


def random_formula(rng, names, depth, products=False):
    if depth == 0:
        return (
            "+",
            ("*", rng.choice(names), rng.randint(-3, 3)),
            rng.randint(-1, 1) * rng.choice([2, 40, 900]),
        )
    left, right = (random_formula(rng, names, rng.randrange(depth), products) for _ in range(2))
    match rng.choice(["+", "-", "min", "max", "//", "//", "choose", *["*", "ratio"] * products]):
        case "-":
            return "+", left, ("*", right, -1)
        case "//":
            return "//", left, rng.choice([2, 3, 4, 7, 16, -5])
        case "choose":
            return "*", left, ("min", 1, ("max", 0, right))
        case "ratio":
            return "//", left, ("max", right, 1)
        case name:
            return name, left, right


def values_of(value, **points):
    return np.broadcast_arrays(formula.evaluate(value, points), *points.values())[0]


def test_stretches_give_every_value():
    rng, lengths = random.Random(0), np.arange(1, 6001)
    for _ in range(400):
        value = random_formula(rng, ["T"], 4)
        found, want = stretches(value, "T", 1, 6000), values_of(value, T=lengths)
        assert [s.first for s in found] == [1, *(s.last + 1 for s in found[:-1])] and found[-1].last == 6000
        for stretch in found:
            repeats, places = np.divmod(np.arange(stretch.last - stretch.first + 1), stretch.period)
            part = want[stretch.first - 1 : stretch.last]
            assert (stretch.values[places] + repeats * stretch.rises[places] == part).all(), value
            assert stretch.first_negative() == min(stretch.first + np.flatnonzero(part < 0), default=None)
            assert stretch.extremes() == (part.min(), part.max())
            assert stretch.last_not_negative() == max(stretch.first + np.flatnonzero(part >= 0), default=None)


def test_envelopes_hold_every_value():
    rng = random.Random(1)
    grid = dict(zip("TB", np.meshgrid(np.arange(1, 400), np.arange(3, 30))))
    for _ in range(600):
        value = random_formula(rng, ["T", "B"], 3, products=True)
        (low, high), want = enclose(value, {"T": (1, 399), "B": (3, 29)}), values_of(value, **grid)
        assert low <= want.min() and want.max() <= high, value


@pytest.mark.parametrize("names", [["T"], ["T", "B"]])
def test_dims_keep_their_values_and_their_bounds(names):
    rng = random.Random(2)
    grid = dict(zip("TB", np.meshgrid(np.arange(1, 3000), np.arange(1, 12))))
    for _ in range(80):
        value = random_formula(rng, names, 3)
        dim, want = dims.dim(formula.evaluate(value, {"T": T, "B": B}, ON_DIMS)), values_of(value, **grid)
        assert (values_of(dims.to_formula(dim), **grid) == want).all(), value
        low, high = dims.bounds(dim)
        assert low <= want.min() and want.max() <= high, value
        low, high = dims.bounds(dim, within={"T": (1, 2999), "B": (1, 11)})
        assert low <= want.min() and want.max() <= high, value
        if names == ["T"]:
            assert (low, high) == (want.min(), want.max()), value
            if (rate := dims.slope(dim, "T")) is not None and (period := dims.period(dim)) < 2000:
                assert set(want[0, period:] - want[0, :-period]) == {rate * period}, value


def test_a_narrow_bump_is_found_wherever_it_lies():
    for centre in (1010, 123_457, 10**9 + 7):
        bump = dims.maximum(dims.minimum(T - centre + 10, centre + 10 - T), 0)
        assert dims.bounds(bump) == (0, 10) and not dims.same(bump, 0)
        assert dims.slope(T + bump, "T") is None


def test_what_models_write_is_proved():
    to_multiple = exact.where(exact.less(0, dims.mod(T, 320)), 320 - dims.mod(T, 320), 0)
    assert dims.bounds(to_multiple) == (0, 319) and dims.slope(dims.dim(T + to_multiple), "T") == 1
    frames = dims.maximum(dims.floordiv(T, 256), 1)
    assert (dims.slope(frames, "T"), dims.slope(frames, "T", long=True)) == (None, Fraction(1, 256))
    assert dims.when_long(frames) == dims.floordiv(T, 256)
    assert dims.last_not_negative(dims.dim(40 - frames)) == 41 * 256 - 1
    assert dims.grows(frames) and not dims.grows(dims.minimum(T, 50_000))
    assert dims.may_match(B * T, 2 * B * dims.floordiv(T, 2))
    assert not dims.may_match(B * T, B * dims.floordiv(T, 2))
    i = dims.position("i")
    assert dims.maximum(i, 1) != i and dims.bounds(dims.minimum(i, T - 1) - i)[1] == 0
    assert dims.coefficients(dims.dim(3 * i + T), [i]) == (T, (3,))
    assert dims.coefficients(dims.floordiv(i, 2), [i]) is None


def random_index_tensor(rng, graph):
    x = graph.range(rng.randint(-9, 2), T + 8, rng.randint(1, 3))
    steps = [
        lambda x: graph.map(rng.choice(["div", "floordiv", "mod", "fmod"]), x, rng.choice([2, 3, -4])),
        lambda x: graph.map(rng.choice(["min", "max", "sub"]), x, graph.dim_value(T - 5)),
        lambda x: graph.map(rng.choice(["abs", "sign", "neg"]), x),
        lambda x: graph.where((x < 4) | graph.map("equal", x, 7), x, 2),
        lambda x: graph.cast(graph.map(rng.choice(["round", "ceil"]), graph.cast(x, "f") * 0.25), "i8"),
        lambda x: graph.pad(x, 0, 2, 1, rng.choice(["constant", "edge"]), 5),
        lambda x: graph.concat([np.array([4, 2, 0]), x], 0),
        lambda x: graph.flip(x, 0),
        lambda x: graph.merge_axes(graph.window(x, 0, 2, dilation=2) + np.array([0, 5]), 0),
        lambda x: graph.reduce("max", graph.transpose(graph.window(x, 0, 2), (1, 0)), [0], keepdims=False),
    ]
    for step in rng.sample(steps, 2):
        x = step(x)
    return x


def test_elements_are_what_the_graph_computes():
    rng, i = random.Random(3), dims.position("i")
    for _ in range(40):
        graph = pulsejit.Graph()
        wire = random_index_tensor(rng, graph)
        found = dims.to_formula(Elements().at(wire, [i]))
        for length in (1, 4, 13):
            (want,) = graph.evaluator([wire], {"T": length})({})
            assert (values_of(found, T=length, **{i.name: np.arange(len(want))}) == want).all(), graph.nodes


def test_an_element_that_depends_on_data_or_wraps_has_no_formula():
    graph, i = pulsejit.Graph(), dims.position("i")
    assert Elements().at(graph.input("x", ("T",), "i8") + graph.range(0, T), [i]) is None
    assert Elements().at(graph.cast(graph.range(0, T), "i1"), [i]) is None
    assert Elements().at(graph.const([1, 5, 2]), [i]) is None
