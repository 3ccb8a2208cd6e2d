"""Statistics and attentive pooling over all of time, against NumPy in float64."""

import numpy as np
import pytest
from helpers.models import graph_of, noise
from helpers.support import assert_law, streamed

import pulsejit

SHAPE = (1, 3, "T")


def centred(g, x, axes=(2,)):
    return x - g.reduce("mean", x, axes)


def deviation(g, x, axes=(2,)):
    return g.map("sqrt", g.reduce("mean", centred(g, x, axes) ** 2, axes))


def attentive(g, x, scores):
    weights = g.softmax(scores, 2)
    mean = g.reduce("sum", weights * x, [2])
    return g.concat([mean, g.map("sqrt", g.reduce("sum", weights * (x - mean) ** 2, [2]))], 1)


def expanded_mean(g, x):
    difference = g.transpose(g.broadcast(g.reduce("mean", x, [2]), x.shape) - x, (2, 0, 1))
    return g.reduce("sum", difference * difference, [0])


def softmax(x):
    raised = np.exp(x - x.max(2, keepdims=True))
    return raised / raised.sum(2, keepdims=True)


def weighted_moments(x, scores):
    weights = softmax(scores)
    mean = (weights * x).sum(2, keepdims=True)
    return np.concatenate([mean, np.sqrt((weights * (x - mean) ** 2).sum(2, keepdims=True))], 1)


def standardised(x):
    return (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 0.1)


# name: (what to build, what it means)
POOLS = {
    "deviation": (deviation, lambda x: x.std(2, keepdims=True)),
    "over channels too": (lambda g, x: deviation(g, x, (1, 2)), lambda x: x.std((1, 2), keepdims=True)),
    "behind a delay and a stride": (
        lambda g, x: deviation(g, g.pool("sum", x, [2], strides=2, pads=[(0, 1)])),
        lambda x: np.add.reduceat(x, range(0, x.shape[2], 2), 2).std(2, keepdims=True),
    ),
    "expanded mean": (expanded_mean, lambda x: x.var(2)[None] * x.shape[2]),
    "kurtosis": (
        lambda g, x: g.reduce("mean", g.normalize(x, [2], 0.1) ** 4, [2]),
        lambda x: (standardised(x) ** 4).mean(2, keepdims=True),
    ),
    "covariance": (
        lambda g, x: g.einsum("bct,bdt->cd", centred(g, x), centred(g, x)),
        lambda x: np.cov(x[0], bias=True) * x.shape[2],
    ),
    "attention per channel": (lambda g, x: attentive(g, x, x * 3), lambda x: weighted_moments(x, x * 3)),
    "attention per frame": (
        lambda g, x: attentive(g, x, g.slice(x, 1, 0, 1)),
        lambda x: weighted_moments(x, x[:, :1]),
    ),
    "attention that picks one frame": (
        lambda g, x: attentive(g, x, x * 1024),
        lambda x: weighted_moments(x, x * 1024),
    ),
    "heads as a product": (
        lambda g, x: g.matmul(g.softmax(g.slice(x, 1, 0, 2), 2), g.transpose(x, (0, 2, 1))),
        lambda x: softmax(x[:, :2]) @ x.transpose(0, 2, 1),
    ),
    "log-sum-exp": (
        lambda g, x: (
            g.map("log", g.reduce("sum", g.map("exp", x - (top := g.reduce("max", x, [2]))), [2])) + top
        ),
        lambda x: np.logaddexp.reduce(x, 2, keepdims=True),
    ),
}


@pytest.mark.parametrize("pulse", [2, 6])
@pytest.mark.parametrize("name", POOLS)
def test_pooling_arrives_at_the_flush(name, pulse):
    build, meaning = POOLS[name]
    program = pulsejit.compile(graph_of(SHAPE, build), pulse)
    assert program.outputs[0].axis is None
    for length in (1, 2, 7, 60):
        x = noise(1, 3, length) + 2
        assert_law(streamed(program, [x]), [meaning(x.astype(float))])


def test_a_long_signal_with_a_large_mean_keeps_its_deviation():
    x = noise(1, 3, 1 << 20) * np.float32([[1], [0.25], [0]]) + np.float32(10_000.1)
    (result,) = streamed(pulsejit.compile(graph_of(SHAPE, deviation), 16), [x])
    assert_law([result], [x.std(2, dtype=float, keepdims=True)])


@pytest.mark.parametrize("rise", [1e-8, 1e-3])
def test_scores_that_rise_for_a_long_time_keep_their_weights(rise):
    ramp = np.linspace(0, 1, 1 << 20, dtype="f")[None, None]
    x = np.concatenate([ramp * np.float32(rise * ramp.size), ramp, noise(*ramp.shape) + 1000], 1)
    graph = graph_of(SHAPE, lambda g, x: attentive(g, g.slice(x, 1, 1, 2), g.slice(x, 1, 0, 1)))
    (result,) = streamed(pulsejit.compile(graph, 16), [x])
    expected = weighted_moments(x[:, 1:].astype(float), x[:, :1].astype(float))
    assert_law(result[0], expected[0])  # each statistic against its own peak


def test_pooling_no_frames_gives_zero():
    def build(g, x):
        frames = g.pool("sum", x, [5])
        return g.reduce("sum", g.softmax(frames, 2) * frames, [2])

    assert_law(streamed(pulsejit.compile(graph_of(SHAPE, build)), [noise(1, 3, 2)]), [np.zeros((1, 3, 1))])


def test_masked_frames_take_no_part():
    graph = graph_of(SHAPE, lambda g, x: attentive(g, x, g.where(x > 0, x, -np.inf)))
    x = np.float32([[[-1, -2, 3, -1, 1], [-9, 0.3, 0.3, 0.3, -1], [-1, -1, -1, -1, -1]]])
    (result,) = streamed(pulsejit.compile(graph, 1), [x])
    assert np.isnan(result[0, 2::3]).all()
    assert_law([result], graph.run(x))


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.reduce("mean", g.map("abs", centred(g, x)), [2]),
        lambda g, x: attentive(g, x, g.map("tanh", centred(g, x))),
        lambda g, x: x / deviation(g, x),
    ],
)
def test_what_needs_every_frame_again_is_refused(build):
    with pytest.raises(pulsejit.StreamError, match="known only at the end"):
        pulsejit.compile(graph_of(SHAPE, build))


def test_a_speaker_model_from_torch():
    torch = pytest.importorskip("torch")

    class Speaker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.frames, self.scores = torch.nn.Conv1d(3, 8, 3, dilation=2), torch.nn.Conv1d(8, 8, 1)
            self.embedding = torch.nn.Linear(32, 5)

        def forward(self, x):
            x = self.frames(x).relu()
            weights = self.scores(x).tanh().softmax(2)
            mean = (weights * x).sum(2)
            spread = (weights * (x - mean.unsqueeze(2)).pow(2)).sum(2).clamp(1e-12).sqrt()
            return self.embedding(torch.cat([x.mean(2), x.std(2), mean, spread], 1))

    torch.manual_seed(0)
    model, x = Speaker().eval(), noise(1, 3, 50)
    program = pulsejit.from_torch(model, torch.zeros(1, 3, 20), 4)
    assert_law(streamed(program, [x]), [model(torch.from_numpy(x)).detach().numpy()])


def test_pooling_survives_being_saved_pulsed(tmp_path):
    graph, x = graph_of(SHAPE, POOLS["attention per channel"][0]), noise(1, 3, 30)
    graph.transform("pulse", pulse=4).save(tmp_path / "pooling.nnef.tgz")
    assert_law(streamed(pulsejit.compile(tmp_path / "pooling.nnef.tgz"), [x]), graph.run(x))
