"""Bounded models as PyTorch spells them: they stream, and equal PyTorch."""

import inspect
import io

import onnx
import pytest
from helpers.support import assert_law, streamed

import pulsejit

torch = pytest.importorskip("torch")
spellings = pytest.importorskip("helpers.torch_spellings")


@pytest.mark.filterwarnings("ignore")  # the exporter's own
@pytest.mark.parametrize("function", spellings.MODELS, ids=lambda function: function.__name__)
def test_streams(function):
    names = list(inspect.signature(function).parameters)

    def inputs(length):
        x = torch.randn(1, length, 4, generator=torch.Generator().manual_seed(length))
        return (x, torch.tensor([length]))[: len(names)]

    file = io.BytesIO()
    module = spellings.Calling(function)
    torch.onnx.export(module, inputs(14), file, input_names=names, dynamic_axes={"x": {1: "T"}}, dynamo=False)
    program = pulsejit.compile(onnx.ModelProto.FromString(file.getvalue()))
    for length in (1, 5, 22):
        given = inputs(length)
        assert_law(streamed(program, [x.numpy() for x in given]), [function(*given).numpy()])
