"""Modules that are called chunk by chunk, with lengths and a state that starts as None."""

import pytest
from helpers.support import assert_law, streamed

import pulsejit

torch = pytest.importorskip("torch")
from helpers.torch_support import noise, outputs_of  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")
CHUNKS = {"axes": {"input": 1}, "advance": {"input": 2}}


class Segmented(nn.Module):
    """Segments of two frames, each of which sees one frame ahead and the last frame of the one before."""

    def forward(self, x, lengths):
        results, states = [], None
        for start in range(0, x.numpy().shape[1] - 2, 2):
            y, _, states = self.infer(x[:, start : start + 3], torch.tensor([3]), states)
            results.append(y)
        return torch.cat(results, 1), lengths

    def infer(self, chunk, lengths, states=None):
        ((last, count),) = states or [[torch.zeros(1, 1, 4), torch.zeros(1)]]
        y = chunk[:, : lengths.max() - 1] * chunk[:, 2:] + last + count
        return y, lengths - 1, [[chunk[:, 1:2], count + 1]]


def assert_gives_forward(program):
    signal = noise(1, 21, 4)
    assert [port.name for port in (*program.inputs, *program.outputs)] == ["input", "output"]
    assert_law(streamed(program, [signal.numpy()]), outputs_of(Segmented(), signal, torch.tensor([20]))[:1])


@pytest.mark.parametrize("states", [(), (None,), ([[torch.zeros(1, 1, 4), torch.zeros(1)]],)])
def test_a_method_with_lengths_and_nested_states_streams(states):
    example = (noise(1, 3, 4), torch.tensor([3]), *states)
    assert_gives_forward(pulsejit.from_torch(Segmented().infer, example, **CHUNKS))


def test_a_refusal_prints_the_call_that_works():
    module = Segmented()
    with pytest.raises(pulsejit.ModelError, match="Its method `infer`") as caught:
        pulsejit.from_torch(module, (noise(1, 13, 4), torch.tensor([12])))
    assert_gives_forward(eval(str(caught.value).splitlines()[-1]))


class Peak(nn.Module):
    """No state is not the same as a state of zeros, but only for a signal below zero."""

    def forward(self, x, state=None):
        peaks = x.cummax(1)[0] if state is None else torch.maximum(x.cummax(1)[0], state["peak"])
        return peaks, {"peak": peaks[:, -1:]}


def test_a_first_call_that_differs_from_one_on_zeros_is_kept():
    program, signal = pulsejit.from_torch(Peak(), (noise(1, 2).abs(), None), **CHUNKS), noise(1, 12) - 9
    assert_law(streamed(program, [signal.numpy()]), [signal.cummax(1)[0]])


class Stepping(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, state=None):
        return self.function(x, state)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, state: (x, x if state is None else torch.cat([state, x], 1)), "must keep its size"),
        (lambda x, state: (x, (x, 0 if state is None else state[1] + 1)), "only tensors"),
        (lambda x, state: (x if state is None else x + state, x * 2, x * 3), "from which of its results"),
    ],
)
def test_a_state_that_cannot_be_fed_back_is_refused(function, reason):
    with pytest.raises(pulsejit.ModelError, match=reason):
        pulsejit.from_torch(Stepping(function), (noise(1, 2), None), **CHUNKS)
