"""PyTorch modules through both exporters."""

import sys

import pytest
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit.formats.onnx import read
from pulsejit.formats.torch import from_torch

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def torch():
    pytest.importorskip("onnxscript")
    return pytest.importorskip("torch")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(pulsejit.UsageError, match=r'pip install "pulsejit\[torch\]"'):
        from_torch(None, None, dynamo=False)


@pytest.mark.parametrize("dynamo", [True, False])
def test_one_line_streams_a_module(torch, dynamo):
    class Conditioned(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.drop = torch.nn.Conv1d(40, 4, 3, padding=1), torch.nn.Dropout()

        def forward(self, features, gain):
            y = self.drop(self.conv(features.transpose(1, 2))) * gain
            return torch.nn.functional.interpolate(y, scale_factor=2, mode="linear")

    module, gain = Conditioned(), torch.rand(4, 1)
    model = from_torch(module, (torch.randn(1, 10, 40), gain), dynamo=dynamo)
    assert module.drop.training
    assert [str(wire.fact) for wire in read(model).inputs.values()] == ["f32[1,T,40]", "f32[4,1]"]
    features = torch.randn(1, 23, 40)
    expected = module.eval()(features, gain).detach()
    assert_law(streamed(pulsejit.compile(model), [features.numpy(), gain.numpy()]), [expected])


def test_stft_and_its_inverse_stream(torch):
    class Filter(torch.nn.Module):
        def forward(self, audio):
            window = torch.hann_window(16)
            return torch.istft(
                torch.stft(audio, 16, 4, window=window, return_complex=True), 16, 4, window=window
            )

    graph, audio = read(from_torch(Filter(), torch.randn(1, 64))), torch.randn(1, 101)
    assert sum(type(node.op).__name__ == "OverlapAdd" for node in graph.nodes) == 2  # signal and envelope
    assert_law(streamed(pulsejit.compile(graph), [audio.numpy()]), [Filter()(audio)])


def test_inputs_of_different_rates_share_the_symbol(torch):
    class Mixer(torch.nn.Module):
        def forward(self, audio, level):
            return audio.reshape(-1, 4) * level

    examples = torch.randn(24), torch.randn(6, 1)
    model = from_torch(Mixer(), examples, time_axis=0, input_names=["audio", "level"], dynamo=False)
    assert {name: str(w.fact) for name, w in read(model).inputs.items()} == {
        "audio": "f32[4*T]",
        "level": "f32[T,1]",
    }


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 5), {}, "cannot run on the example"),
        ((1, 4), {}, "time_axis="),
        ((1, 4), {"time_axis": 0}, "longer than 1"),
        ((3, 4), {"time_axis": 2}, "longer than 1"),
        ((3, 4), {"input_names": ["a", "b"]}, "pair up"),
    ],
)
def test_bad_arguments(torch, shape, options, message):
    with pytest.raises(pulsejit.UsageError, match=message):
        from_torch(torch.nn.Linear(4, 2), torch.zeros(shape), **options)
