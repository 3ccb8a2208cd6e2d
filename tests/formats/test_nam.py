"""The .nam reader, against NeuralAmpModelerCore's renders and a sample-by-sample NumPy player."""

import copy
import json
import re

import numpy as np
import pytest
import soundfile
from helpers.support import SHARED, assert_law, needs_shared

import pulsejit
from pulsejit.cli import main
from pulsejit.formats import nam

CAPTURES = SHARED / "models" / "nam"
SIGNAL = np.random.default_rng(0).standard_normal((1, 1, 50)).astype(np.float32)
SILENCE = 200  # longer than any receptive field here
FILMS = ["conv_pre", "conv_post", "input_mixin_pre", "input_mixin_post"]
FILMS += ["activation_pre", "activation_post", "layer1x1_post", "head1x1_post"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Player:
    """Draws weights in the order of the file, and computes with them on [channel, time]."""

    def __init__(self, seed=1):
        self.rng, self.weights = np.random.default_rng(seed), []

    def draw(self, *shape, positive=False):
        values = self.rng.uniform(0.2 if positive else -0.6, 0.6, shape)
        self.weights += np.ravel(values).tolist()
        return values

    def conv(self, takes, gives, taps=1, dilation=1, groups=1, bias=True):
        kernel = self.draw(gives, takes // groups, taps)
        offset = self.draw(gives, 1) if bias else 0

        def apply(x):
            y = np.zeros((gives, x.shape[1]))
            for out, source, tap in np.ndindex(kernel.shape):
                lag = (taps - 1 - tap) * dilation
                row = x[out // (gives // groups) * (takes // groups) + source]
                y[out, lag:] += kernel[out, source, tap] * row[: len(row) - lag]
            return y + offset

        return apply

    def document(self, architecture, **config):
        return {"version": "0.7.0", "architecture": architecture, "config": config, "weights": self.weights}


def settled_signal():
    return np.pad(SIGNAL[0], [(0, 0), (SILENCE, 0)]).astype(float)


def load(tmp_path, document, slim=None):
    path = tmp_path / "amp.nam"
    path.write_text(json.dumps(document))
    return nam.read(path, slim)


def assert_plays(tmp_path, document, expected, slim=None):
    assert_law(load(tmp_path, document, slim).run(SIGNAL), [expected[None, :, -SIGNAL.shape[2] :]])


def small_wavenet(x, activation="Tanh", function=np.tanh, gated=False, outputs=1):
    player = Player()
    y, head = player.conv(1, 3, bias=False)(x), 0
    for dilation in (1, 4):
        width = 3 + 3 * gated
        z = player.conv(3, width, 2, dilation)(y) + player.conv(1, width, bias=False)(x)
        z = function(z[:3]) * (sigmoid(z[3:]) if gated else 1)
        y, head = y + player.conv(3, 3)(z), head + z
    result = player.conv(3, outputs)(head) * player.draw()
    array = {"input_size": 1, "condition_size": 1, "channels": 3, "kernel_size": 2, "dilations": [1, 4]}
    array |= {"activation": activation, "gated": gated, "head_size": outputs, "head_bias": True}
    return player.document("WaveNet", layers=[array], head=None, head_scale=0.02), result


def impulse_response(x):
    player = Player(2)
    result = np.convolve(x[0], player.draw(7))[None, : x.shape[1]] + player.draw()
    return player.document("Linear", receptive_field=7, bias=True), result


@needs_shared
@pytest.mark.parametrize("name", ["lstm", "wavenet_a1", "wavenet_a2"])
def test_captures_give_the_players_render(tmp_path, name):
    audio, rate = soundfile.read(CAPTURES / "input.wav", dtype="float32")
    expected = soundfile.read(CAPTURES / f"{name}.expected.wav", dtype="float32")[0][None, None]
    graph = nam.read(CAPTURES / f"{name}.nam")
    assert graph.properties["rate"] == rate
    assert_law(graph.run(audio[None, None, :2000]), [expected[..., :2000]])
    arguments = [CAPTURES / f"{name}.nam", CAPTURES / "input.wav", "-o", tmp_path / "out.wav"]
    assert not main(["run", *map(str, arguments)])
    assert_law([soundfile.read(tmp_path / "out.wav", dtype="float32")[0][None, None]], [expected])


@needs_shared
def test_a_capture_does_the_work_of_its_onnx_twin():
    def products(path):
        nodes = pulsejit.load(path).transform("pulse", pulse=64).optimize().live_nodes()
        return sorted(str(node.inputs[1].shape) for node in nodes if type(node.op).__name__ == "Einsum")

    assert products(CAPTURES / "wavenet_a1.nam") == products(SHARED / "models/trained/nam_wavenet.onnx")


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("Tanh", np.tanh),
        ("ReLU", lambda x: np.maximum(x, 0)),
        ("Sigmoid", sigmoid),
        ("SiLU", lambda x: x * sigmoid(x)),
        ("Hardtanh", lambda x: np.clip(x, -1, 1)),
        ({"type": "Hardtanh", "min_val": -0.2, "max_val": 0.4}, lambda x: np.clip(x, -0.2, 0.4)),
        ({"type": "Softsigmoid"}, lambda x: (1 + x + abs(x)) / (2 + 2 * abs(x))),
        ("Hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ({"type": "Softsign"}, lambda x: x / (1 + abs(x))),
        ("LeakyReLU", lambda x: np.maximum(x, 0.01 * x)),
        ({"type": "PReLU", "negative_slope": 0.3}, lambda x: np.maximum(x, 0.3 * x)),
        (
            {"type": "PReLU", "negative_slopes": [0.1, 0.2, 0.7]},
            lambda x: np.maximum(x, [[0.1], [0.2], [0.7]] * x),
        ),
        (
            {"type": "LeakyHardtanh", "min_val": -0.2, "max_val": 0.3, "min_slope": 0.1, "max_slope": 0.5},
            lambda x: np.interp(x, [-100.2, -0.2, 0.3, 100.3], [-10.2, -0.2, 0.3, 50.3]),
        ),
    ],
)
@pytest.mark.parametrize("gated", [False, True])
def test_activations(tmp_path, activation, function, gated):
    assert_plays(tmp_path, *small_wavenet(settled_signal(), activation, function, gated))


def test_the_fast_tanh_is_near_tanh(tmp_path):
    document, expected = small_wavenet(settled_signal(), "Fasttanh")
    np.testing.assert_allclose(load(tmp_path, document).run(SIGNAL)[0][0], expected[:, SILENCE:], atol=1e-3)


@pytest.mark.parametrize("gating", ["none", "gated", "blended"])
def test_every_wavenet_option_at_once(tmp_path, gating):
    x = settled_signal()
    conditioner, condition = small_wavenet(x, outputs=2)
    player, width = Player(3), 2 if gating == "none" else 4
    y, head = player.conv(1, 4, bias=False)(x), 0
    for taps, dilation in [(3, 2), (2, 5)]:
        conv, mix = player.conv(4, width, taps, dilation, 2), player.conv(2, width, groups=2, bias=False)
        residual, skip = player.conv(2, 4, groups=2), player.conv(2, 6, groups=2)
        sizes = dict(zip(FILMS, (4, width, 2, width, width, 2, 4, 6)))
        films = {s: player.conv(2, n * (1 + ("pre" in s)), groups=2)(condition) for s, n in sizes.items()}

        def film(site, z, films=films):
            return z * films[site][: len(z)] + (films[site][len(z) :] if "pre" in site else 0)

        z = film("conv_post", conv(film("conv_pre", y)))
        z = film("activation_pre", z + film("input_mixin_post", mix(film("input_mixin_pre", condition))))
        gate = 1 if gating == "none" else np.clip(z[2:], -1, 1)
        z = film("activation_post", np.tanh(z[:2]) * gate + (gating == "blended") * (1 - gate) * z[:2])
        y, head = y + film("layer1x1_post", residual(z)), head + film("head1x1_post", skip(z))
    head = player.conv(6, 3, 4, 2)(head)
    first, second = player.conv(3, 5, 3), player.conv(5, 1, 2)
    expected = second(np.tanh(first(np.tanh(head * player.draw()))))
    array = {
        **{"input_size": 1, "condition_size": 2, "channels": 4, "bottleneck": 2},
        **{"kernel_sizes": [3, 2], "dilations": [2, 5], "groups_input": 2, "groups_input_mixin": 2},
        **{"activation": ["Tanh", {"type": "Tanh"}], "gating_mode": gating},
        "secondary_activation": "Hardtanh",
        "layer1x1": {"active": True, "groups": 2},
        "head1x1": {"active": True, "out_channels": 6, "groups": 2},
        "head": {"out_channels": 3, "kernel_size": 4, "head_dilation": 2, "bias": True},
        **{f"{site}_film": {"active": True, "shift": "pre" in site, "groups": 2} for site in FILMS},
    }
    last = {"channels": 5, "out_channels": 1, "kernel_sizes": [3, 2], "activation": "Tanh"}
    document = player.document("WaveNet", layers=[array], head=last, head_scale=1, condition_dsp=conditioner)
    assert_plays(tmp_path, document, expected)


@pytest.mark.parametrize("normed", [False, True])
def test_convnet(tmp_path, normed):
    player, x = Player(), settled_signal()
    for dilation in (1, 3, 2):
        x = player.conv(len(x), 3, 2, dilation, bias=not normed)(x)
        if normed:
            mean, variance = player.draw(3, 1), player.draw(3, 1, positive=True)
            gain, offset, epsilon = player.draw(3, 1), player.draw(3, 1), player.draw(positive=True)
            x = (x - mean) / np.sqrt(variance + epsilon) * gain + offset
        x = np.tanh(x)
    expected = player.conv(3, 2)(x)
    config = {
        "out_channels": 2,
        "channels": 3,
        "dilations": [1, 3, 2],
        "batchnorm": normed,
        "activation": "Tanh",
    }
    assert_plays(tmp_path, player.document("ConvNet", **config), expected)


def stacked_lstm():
    player, frames = Player(), settled_signal().T
    for _ in range(2):
        matrix, bias, h, c = (player.draw(*shape) for shape in [(12, frames.shape[1] + 3), [12], [3], [3]])
        results = []
        for frame in frames:
            i, f, g, o = (matrix @ np.concatenate([frame, h]) + bias).reshape(4, 3)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            results.append(h)
        frames = np.array(results)
    expected = player.conv(3, 1)(frames.T)
    document = player.document("LSTM", input_size=1, hidden_size=3, num_layers=2)
    return document | {"sample_rate": 2 * SILENCE}, expected


def test_stacked_lstm(tmp_path):
    assert_plays(tmp_path, *stacked_lstm())


def test_containers_chain_or_pick_the_widest(tmp_path):
    amp, driven = small_wavenet(settled_signal())
    cabinet, expected = impulse_response(driven)
    chain = Player().document("Sequential", models=[amp, cabinet])
    assert_plays(tmp_path, chain, expected)
    submodels = [{"max_value": 0.5, "model": cabinet}, {"max_value": 1.0, "model": chain}]
    assert_plays(tmp_path, Player().document("SlimmableContainer", submodels=submodels), expected)


@pytest.mark.parametrize(("slim", "chosen"), [(0, 0), (0.49, 0), (0.5, 1), (1, 1)])
def test_slim_picks_a_submodel(tmp_path, slim, chosen):
    models = [impulse_response(settled_signal()), small_wavenet(settled_signal())]
    submodels = [{"max_value": top, "model": model} for top, (model, _) in zip((0.5, 1), models)]
    assert_plays(
        tmp_path, Player().document("SlimmableContainer", submodels=submodels), models[chosen][1], slim
    )


@pytest.mark.parametrize(("slim", "used"), [(0, (1, 1)), (0.4, (3, 1)), (0.7, (4, 2)), (None, (4, 2))])
def test_slim_leaves_out_the_last_channels(tmp_path, slim, used):
    """A channel that is left out is one that is held at zero."""
    player, x = Player(), settled_signal()
    y, head, arrays = x, 0, []
    for channels, count, gives in zip((4, 2), used, (2, 1)):
        arrays.append({"input_size": len(y), "condition_size": 1, "channels": channels, "head_size": gives})
        mask = np.arange(channels)[:, None] < count
        y = mask * player.conv(len(y), channels, bias=False)(y)
        for dilation in (1, 2):
            z = player.conv(channels, channels, 2, dilation)(y) + player.conv(1, channels, bias=False)(x)
            z = mask * np.tanh(z)
            y, head = y + mask * player.conv(channels, channels)(z), mask * (head + z)
        head = player.conv(channels, gives)(head)
    expected = head * player.draw()
    shared = {"kernel_size": 2, "dilations": [1, 2], "activation": "Tanh", "head_bias": True}
    for array, options in zip(arrays, ({"allowed_channels": [1, 3, 4]}, {})):
        array |= shared | {"slimmable": {"method": "slice_channels_uniform", "kwargs": options}}
    assert_plays(tmp_path, player.document("WaveNet", layers=arrays), expected, slim)


@pytest.mark.parametrize("gives", [1, 3])
def test_an_impulse_response_filters_each_channel_alone(tmp_path, gives):
    player, x = Player(), np.random.default_rng(0).standard_normal((2, 30))
    response, bias = player.draw(5), player.draw()
    rows = [np.convolve(row, response)[:30] + bias for row in x] + [np.zeros(30)]
    document = player.document("Linear", receptive_field=5, bias=True, in_channels=2, out_channels=gives)
    assert_law(load(tmp_path, document).run(x[None]), [np.array(rows)[None, :gives]])


def test_a_stage_takes_no_unknown_option(tmp_path):
    stage = {"model": impulse_response(settled_signal())[0], "bypass": True}
    with pytest.raises(pulsejit.ModelError, match="the option 'bypass' is not supported"):
        load(tmp_path, Player().document("Sequential", models=[stage]))


def test_rate_and_settle(tmp_path):
    document, _ = small_wavenet(settled_signal())
    assert load(tmp_path, document).properties == {"rate": 48_000, "settle": 5}
    graph = load(tmp_path, document | {"sample_rate": 44_100.0})
    assert graph.properties["rate"] == 44_100
    assert np.ptp(graph.run(np.zeros((1, 1, 20)))[0]) < 1e-7


def changed(document, path, value):
    document = place = copy.deepcopy(document)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["architecture"], "CatLSTM", "architecture: 'CatLSTM' is not supported"),
        (["version"], "0.4.0", "version: 0.4.0 is not supported"),
        (["sample_rate"], 0, "sample_rate: 0 is not a rate"),
        (["config", "parametric"], {"gain": 1}, "config: the option 'parametric' is not supported"),
        (["config", "layers", 0, "causal"], False, "config.layers[0]: the option 'causal'"),
        (["config", "layers", 0, "activation"], "GELU", "layers[0].activation: 'GELU' is not supported"),
        (["config", "layers", 0, "activation"], {"type": "Tanh", "gain": 2}, "the option 'gain'"),
        (["config", "layers", 0, "gating_mode"], "mixed", "gating_mode: 'mixed' is not supported"),
        (["config", "layers", 0, "slimmable"], {"method": "prune"}, "method: 'prune' is not supported"),
        (["config", "layers", 0, "head1x1_post_film"], {}, "head1x1_post_film: it is active, but"),
        (["config", "layers", 0, "groups_input"], 2, "groups_input: 2 groups do not divide 3"),
        (["config", "layers", 0, "channels"], 1 << 24, "weights: there are"),
        (["config", "layers", 0, "dilations"], [1, 1 << 24], "past the limit"),
        (["config", "layers", 0, "dilations"], [1], "weights: there are 80, but the model uses"),
        (["weights", 3], float("nan"), "weights[3]: expected a finite number"),
    ],
)
def test_refusals_name_the_file_the_place_and_the_cause(tmp_path, path, value, message):
    with pytest.raises(pulsejit.ModelError, match=f"amp.nam: .*{re.escape(message)}"):
        load(tmp_path, changed(small_wavenet(settled_signal())[0], path, value))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    document, expected = small_wavenet(settled_signal())
    path = tmp_path / "Crème amp.NAM"
    path.write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
    assert_law(pulsejit.load(path).run(SIGNAL), [expected[None, :, SILENCE:]])


@pytest.mark.parametrize("content", [b"", b'{"architecture": "LS', b"[" * 100_000, b"\xff\xfe\xff", b"3"])
def test_broken_text(tmp_path, content):
    (tmp_path / "amp.nam").write_bytes(content)
    with pytest.raises(pulsejit.ModelError, match=r"amp\.nam: "):
        nam.read(tmp_path / "amp.nam")


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value))[:3] if isinstance(value, list) else ()
    return [found for key in keys for found in [(*path, key), *places(value[key], (*path, key))]]


def test_any_wrong_value_is_a_result_or_a_model_error(tmp_path):
    stages = [small_wavenet(settled_signal())[0], impulse_response(settled_signal())[0], stacked_lstm()[0]]
    document = Player().document("Sequential", models=stages)
    wrong = [None, True, -1, 0, 2, 2.5, 10**400, 1e300, "", "Tanh", [], [[]], [1], {}, {"type": []}]
    rng = np.random.default_rng(0)
    for path in places(document):
        for index in rng.choice(len(wrong), 4, replace=False):
            try:
                load(tmp_path, changed(document, path, wrong[index])).check()
            except pulsejit.ModelError as error:
                assert "amp.nam" in str(error)
