"""Random ops: the right distribution, and values that depend on seed and position alone."""

from statistics import NormalDist

import numpy as np
import pytest
from helpers.onnx_support import model_of
from helpers.support import streamed

import pulsejit

COUNT = 20_000


def drawn(body, length=COUNT, **options):
    return pulsejit.load(model_of(body, **options)).run(np.zeros((1, 2, length), "f"))[0]


def assert_follows(values, distribution):
    """Kolmogorov and Smirnov's test, at a level of 0.001."""
    expected = distribution(np.sort(values.ravel()).astype(float))
    assert np.abs(expected - (np.arange(values.size) + 0.5) / values.size).max() < 1.95 / values.size**0.5


def test_distributions():
    assert_follows(drawn("y = RandomNormalLike<mean=3.0, scale=2.0>(x)"), np.vectorize(NormalDist(3, 2).cdf))
    assert_follows(drawn("y = RandomUniformLike<low=-1.0, high=3.0>(x)"), lambda v: (v + 1) / 4)
    assert_follows(drawn("y = RandomUniform<shape=[90, 90]>()"), lambda v: v)
    assert drawn("p = Add(x, chance) y = Bernoulli(p)", chance=0.2).mean() == pytest.approx(0.2, abs=0.01)
    classes = drawn("y = Multinomial<sample_size=9000>(logits)", logits=np.log([[1, 6, 1e-30, 3]]))
    np.testing.assert_allclose(np.bincount(classes[0]) / 9000, [0.1, 0.6, 0, 0.3], atol=0.02)


def test_noise_is_white_and_its_channels_and_nodes_are_unrelated():
    rows = drawn("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Concat<axis=1>(a, b)")[0]
    spectra = np.fft.rfft(rows)
    correlations = np.fft.irfft(spectra[:, None] * spectra.conj()) / COUNT
    correlations[range(4), range(4), 0] = 0
    assert np.abs(correlations).max() < 5.5 / COUNT**0.5


def test_a_seed_fixes_the_values():
    a, b, c = (drawn(f"{name} = RandomNormalLike<seed={seed}>(x)", 9, outputs=name) for name, seed in
               [("a", 1.0), ("b", 1.0), ("a", 2.0)])  # fmt: skip
    assert (a == b).all()
    assert (a != c).all()


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike"])
def test_any_cut_of_any_length_draws_the_same(op, tmp_path):
    body = f"late = Conv<pads=[0,2]>(x, w) n = {op}(late) y = Add(late, n)"
    graph = pulsejit.load(model_of(body, w=np.ones((2, 2, 3))))
    x = np.zeros((1, 2, 300), "f")
    graph.save(tmp_path / "saved")
    (whole,) = pulsejit.load(tmp_path / "saved").run(x)
    for pulse, length in ((1, 300), (16, 37)):
        (got,) = streamed(pulsejit.compile(graph, pulse), [x[..., :length]])
        np.testing.assert_allclose(got, whole[..., :length], atol=2e-5)


LOOP = """y = Loop<body=step (int64 i, bool go) => (on, out) {
    on = Identity(go) out = RandomUniform<shape=[2]>() }>(three, "")"""


def test_each_iteration_and_each_call_draws_anew():
    model = model_of(f"{LOOP} new = Add(old, x)", "float[1] x, float[1] old", "y, new", three=3)
    stream = pulsejit.compile(model, state={"old": "new"}).stream()
    values = np.array([stream.step([0])[0].copy() for _ in range(4)])
    assert len(np.unique(values)) == values.size == 24
    stream.reset()
    np.testing.assert_array_equal(stream.step([0])[0], values[0])
