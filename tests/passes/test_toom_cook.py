"""Convolutions with fewer multiplications equal NumPy's, at both ends of the signal too."""

import numpy as np
import pytest
from helpers.models import graph_of, noise
from helpers.support import assert_close, streamed

import pulsejit
from pulsejit.passes.optimize import toom_cook


@pytest.fixture
def rewritten(monkeypatch):
    """Rewrite even the small convolutions of a test. Gives the tilings that were used."""
    used, rewrite = [], toom_cook._rewritten
    monkeypatch.setattr(toom_cook, "_plain_cost", lambda *_: np.inf)
    monkeypatch.setattr(toom_cook, "_rewritten", lambda *given: used.append(given[3]) or rewrite(*given))
    return used


def correlated(x, weights, dilation, pads):
    padded = np.pad(x[0].astype(float), [(0, 0), pads])
    count = padded.shape[1] - (weights.shape[2] - 1) * dilation
    taps = range(weights.shape[2])
    return sum(weights[..., k] @ padded[:, k * dilation :][:, :count] for k in taps)[None]


@pytest.mark.parametrize(
    ("size", "dilation", "pulse", "pads"),
    [(2, 1, 12, (1, 0)), (3, 1, 24, (1, 1)), (3, 4, 30, (0, 0)), (5, 2, 17, (4, 4)), (11, 3, 48, (30, 0))],
)
def test_any_size_dilation_and_pulse(rewritten, size, dilation, pulse, pads):
    weights, x = noise(24, 16, size), noise(1, 16, 101)
    graph = graph_of((1, 16, "T"), lambda g, x: g.conv(x, weights, dilations=dilation, pads=[pads]))
    assert_close(streamed(pulsejit.compile(graph, pulse), [x]), [correlated(x, weights, dilation, pads)])
    assert len(rewritten) == 1


def test_junk_past_the_end_does_not_reach_real_frames(rewritten):
    """The zeros that a flush feeds become minus infinity here, and share a tile with the last frames."""
    weights, x = noise(8, 8, 3), np.abs(noise(1, 8, 19)) + 0.1
    graph = graph_of((1, 8, "T"), lambda g, x: g.conv(g.map("log", x), weights))
    assert_close(streamed(pulsejit.compile(graph, 12), [x]), [correlated(np.log(x), weights, 1, (0, 0))])
    assert rewritten


def test_nan_reaches_only_the_outputs_that_read_it(rewritten):
    weights, x = noise(8, 8, 3), noise(1, 8, 40)
    x[0, 5, 17] = np.nan
    (y,) = streamed(
        pulsejit.compile(graph_of((1, 8, "T"), lambda g, x: g.conv(x, weights, dilations=2)), 16), [x]
    )
    expected = correlated(x, weights, 2, (0, 0))
    np.testing.assert_array_equal(np.isnan(y), np.isnan(expected))
    assert_close([np.nan_to_num(y)], [np.nan_to_num(expected)])
    assert rewritten


def test_along_frequency_with_groups(rewritten):
    weights, x = noise(8, 4, 1, 5), noise(1, 8, 6, 33)
    graph = graph_of((1, 8, "T", 33), lambda g, x: g.conv(x, weights, pads=[(0, 0), (2, 2)], groups=2))
    halves = [
        np.stack([correlated(x[:, half, t], weights[half, :, 0], 1, (2, 2)) for t in range(6)], 2)
        for half in (slice(0, 4), slice(4, 8))
    ]
    assert_close(streamed(pulsejit.compile(graph, 2), [x]), [np.concatenate(halves, 1)])
    assert rewritten


def multiply_adds(weights, pulse):
    graph = graph_of((1, weights.shape[1], "T"), lambda g, x: g.conv(x, weights))
    stages = pulsejit.compile(graph, pulse).artifact.stages
    return sum(stage["multiply_adds"] for stage in stages) / (weights.size * pulse)


def test_only_where_it_pays_and_rounds_no_whole_numbers():
    assert multiply_adds(noise(128, 128, 5), 64) < 0.6
    assert multiply_adds(noise(128, 128, 5), 2) == 1
    assert multiply_adds(np.round(30 * noise(128, 128, 5)), 64) == 1
