"""Attention whose masks are built in Python loops, and whose extra tokens are joined to the signal end to end."""

import math

import pytest

import pulsejit

torch = pytest.importorskip("torch")
from helpers.torch_support import Function, assert_streams_like, noise  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")


def attend(queries, keys, visible):
    return (queries @ keys.mT).masked_fill(~visible, -1e8).softmax(-1) @ keys


def ones_between(start, stop, width, rows):
    return torch.cat(
        [torch.zeros(rows, start), torch.ones(rows, stop - start), torch.zeros(rows, width - stop)], 1
    )


class Blocks(nn.Module):
    """A segment sees `back` earlier frames, a copy of the next `ahead`, and the summaries of `memory` segments."""

    def __init__(self, size, back, ahead, memory):
        super().__init__()
        torch.manual_seed(0)
        self.size, self.back, self.ahead, self.memory = size, back, ahead, memory
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def rows(self, segment, count, frames, segments):
        size, ahead = self.size, self.ahead
        blocks = [
            ones_between(max(segment - self.memory, 0), segment, segments - 1, count),
            ones_between(segment * ahead, (segment + 1) * ahead, segments * ahead, count),
            ones_between(
                max(segment * size - self.back, 0), min((segment + 1) * size, frames), frames, count
            ),
        ]
        return torch.cat(blocks if self.memory else blocks[1:], 1)

    def forward(self, x, lengths):
        size, ahead, frames = self.size, self.ahead, int(lengths.max()) - self.ahead
        segments = math.ceil(frames / size)
        copies = torch.cat(
            [x[:, n * size : n * size + ahead] for n in range(1, segments)] + [x[:, frames:]], 1
        )
        heights = [lambda n: ahead, lambda n: min(size, frames - n * size), lambda n: 1][
            : 3 if self.memory else 2
        ]
        masks = [
            torch.cat([self.rows(n, height(n), frames, segments) for n in range(segments)])
            for height in heights
        ]
        visible, x = torch.cat(masks) > 0, x[:, :frames]
        summaries = [F.avg_pool1d(x.mT, size, ceil_mode=True).mT] if self.memory else []
        for layer in self.layers:
            keys = torch.cat([*(each[:, :-1] for each in summaries), copies, x], 1)
            queries = torch.cat([copies, x, *summaries], 1)
            y = queries + attend(layer(queries), keys.tanh(), visible)
            first, stop = copies.shape[1], copies.shape[1] + frames
            copies, x, summaries = y[:, :first], y[:, first:stop], [y[:, stop:] for _ in summaries]
        return x


@pytest.mark.parametrize(("back", "ahead", "memory"), [(5, 0, 0), (8, 1, 0), (0, 0, 2), (6, 2, 3)])
def test_segments_stream_with_the_delay_of_their_look_ahead_alone(back, ahead, memory):
    module = Blocks(4, back, ahead, memory)
    program = pulsejit.from_torch(module, (noise(2, 23, 4), torch.tensor([23, 23])))
    assert [port.name for port in program.inputs] == ["input"]
    assert (program.pulse, program.outputs[0].delay) == (4, 4 if ahead else 0)
    whole = Function(lambda blocks, x: blocks(x, torch.full([2], x.shape[1])), module)
    for length in (ahead + 1, 7, 40, 41, 42, 43):
        assert_streams_like(whole, program, noise(2, length, 4))


def test_one_tensor_may_be_the_example_of_two_signals_beside_their_lengths():
    class Mix(nn.Module):
        def forward(self, near, far, lengths):
            return (near - 2 * far)[:, : int(lengths.max())]

    signal = noise(1, 9, 4)
    program = pulsejit.from_torch(Mix(), (signal, signal, torch.tensor([9])))
    assert [port.name for port in program.inputs] == ["input", "input1"]


def assigned_row_by_row(x):
    length = x.shape[1]
    visible = torch.zeros(length, length, dtype=torch.bool)
    for row in range(length):
        chunk = row // 4
        visible[row, max(4 * chunk - 8, 0) : min(4 * chunk + 4, length)] = True
    return attend(x, x, visible)


def stacked_rows(x):
    places = torch.arange(x.shape[1])
    return attend(x, x, torch.stack([(places <= t + 1) & (places > t - 100) for t in range(x.shape[1])]))


def a_short_window_row_by_row(x):
    visible = torch.zeros(x.shape[1], x.shape[1], dtype=torch.bool)
    for row in range(x.shape[1]):
        visible[row, max(row - 3, 0) : row + 1] = True
    return attend(x, x, visible)


def stacked_rows_of_a_short_window(x):
    places = torch.arange(x.shape[1])
    return attend(x, x, torch.stack([(places <= t) & (places >= max(t - 3, 0)) for t in range(x.shape[1])]))


@pytest.mark.parametrize(
    "function", [assigned_row_by_row, stacked_rows, a_short_window_row_by_row, stacked_rows_of_a_short_window]
)
def test_a_mask_from_a_loop_streams(function):
    module = Function(function)
    program = pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1)
    for length in (1, 19, 130):
        assert_streams_like(module, program, noise(1, length, 4))


def rows_that_hand_on(x):
    row, rows = torch.arange(x.shape[1]) == 0, []
    for _ in range(x.shape[1]):
        rows.append(row := row | row.roll(1))
    return attend(x, x, torch.stack(rows))


def rows_of_growing_height(x):
    return x + torch.cat([torch.ones(t + 1) for t in range(x.shape[1])]).mean()


@pytest.mark.parametrize("function", [rows_that_hand_on, rows_of_growing_height])
def test_a_table_that_is_no_formula_of_the_iteration_is_refused(function):
    with pytest.raises(pulsejit.ModelError, match=r"(?s)loop over the signal.*test_block_attention.py"):
        pulsejit.load_torch(Function(function), noise(1, 18, 4), time_axis=1)


def test_a_table_of_an_op_that_cannot_be_picked_is_refused_with_a_remedy():
    table = noise(8, 4)
    module = Function(lambda x: x + torch.cat([table[torch.tensor([t % 8])] for t in range(x.shape[1])]))
    with pytest.raises(pulsejit.ModelError, match="for all positions at once"):
        pulsejit.load_torch(module, noise(1, 18, 4), time_axis=1)


def within_seconds(limit):
    def attention(x):
        seconds = 0.02 * torch.arange(x.shape[1])
        ago = seconds[:, None] - seconds
        return attend(x, x, (ago >= 0) & (ago <= limit))

    return Function(attention)


def test_a_window_in_seconds_streams_unless_its_edge_is_a_tie():
    module = within_seconds(0.51)
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1), noise(1, 500, 4))
    with pytest.raises(pulsejit.StreamError, match="tie between rounded numbers"):
        pulsejit.from_torch(within_seconds(0.5), noise(1, 18, 4), time_axis=1)


@pytest.mark.parametrize(
    ("seconds_of", "weight"),
    [(lambda n: n / 50, 1), (lambda n: 0.02 * n.double(), 1), (lambda n: 0.02 * n, 0.1)],
    ids=["divided", "float64", "faint"],
)
def test_a_tie_is_refused_however_it_is_rounded_or_weighted(seconds_of, weight):
    def attention(x):
        seconds = seconds_of(torch.arange(x.shape[1]))
        return (x @ x.mT * (weight * ((seconds[:, None] - seconds).abs() <= 0.5))) @ x

    with pytest.raises(pulsejit.StreamError, match="tie between rounded numbers"):
        pulsejit.from_torch(Function(attention), noise(1, 18, 4), time_axis=1)


def test_a_tie_in_a_mask_from_a_loop_is_refused():
    def attention(x):
        places = torch.arange(x.shape[1])
        return attend(
            x, x, torch.stack([(places <= t) & (places * 0.1 > (t - 4) / 10) for t in range(x.shape[1])])
        )

    with pytest.raises(pulsejit.ModelError, match="tie between rounded numbers"):
        pulsejit.from_torch(Function(attention), noise(1, 5, 4), time_axis=1)


def test_a_relative_length_is_the_whole_signal_but_a_knob_of_that_name_stays():
    class Masked(nn.Module):
        def forward(self, x, wav_lens, tail_length):
            is_padding = torch.arange(x.shape[1]) >= torch.round(wav_lens * x.shape[1])[:, None]
            return x.masked_fill(is_padding, 0).cumsum(1) * tail_length

    program = pulsejit.from_torch(Masked(), (noise(2, 18), torch.ones(2), torch.ones(1)))
    assert [port.name for port in program.inputs] == ["input", "input2"]
    assert_streams_like(
        Function(lambda x, gain: x.cumsum(1) * gain), program, noise(2, 31), torch.tensor([0.5])
    )


def test_a_relative_length_stays_an_input_where_it_streams_or_is_given_as_a_constant():
    class Mean(nn.Module):
        def forward(self, x, wav_lens):
            return x.sum(1) / (wav_lens * x.shape[1])

    class Scaled(nn.Module):
        def forward(self, x, wav_lens):
            return x * (torch.arange(x.shape[1]) < wav_lens * x.shape[1])

    example = (noise(1, 18), torch.ones(1))
    assert_streams_like(Mean(), pulsejit.from_torch(Mean(), example), noise(1, 31), torch.tensor([0.5]))
    program = pulsejit.from_torch(Scaled(), example, constants={"input1": [1.0]})
    assert_streams_like(Function(lambda x: x), program, noise(1, 31))


def test_a_signal_of_ones_that_is_named_like_lengths_stays_an_input():
    class Durations(nn.Module):
        def forward(self, lengths):
            return lengths * lengths.shape[0]

    assert pulsejit.load_torch(Durations(), torch.ones(18)).run(torch.ones(2).numpy())[0].tolist() == [2, 2]


def biased_by_steps(steps_of):
    def attention(x):
        frames = torch.arange(x.shape[1])
        ago = frames[:, None] - frames
        return (x @ x.mT + steps_of(frames)).masked_fill((ago < 0) | (ago > 20), -1e8).softmax(-1) @ x

    return Function(attention)


def test_a_bias_that_steps_streams_unless_it_does_so_at_a_tie():
    module = biased_by_steps(lambda frames: (0.2 * (frames[:, None] - frames)).floor())
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1), noise(1, 500, 4))
    in_seconds = biased_by_steps(lambda frames: (10 * (0.02 * frames[:, None] - 0.02 * frames)).floor())
    with pytest.raises(pulsejit.StreamError, match="tie between rounded numbers"):
        pulsejit.from_torch(in_seconds, noise(1, 18, 4), time_axis=1)
