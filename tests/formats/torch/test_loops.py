"""Python loops over frames: those that become a scan, and those that are refused at their line."""

import math
from collections import deque
from itertools import islice

import pytest

import pulsejit

torch = pytest.importorskip("torch")
from helpers.torch_support import Function, assert_streams_like, noise  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
torch.manual_seed(0)
CELL, LAYER, LINEAR, TABLE = nn.LSTMCell(4, 3), nn.GRU(4, 3, batch_first=True), nn.Linear(4, 4), noise(90, 4)


def a_cell(x):
    state, outputs = None, []
    for t in range(x.shape[1]):
        state = CELL(x[:, t], state)
        outputs.append(state[0])
    return torch.stack(outputs, 1), state[1]


def a_layer_on_single_frames(x):
    hidden, outputs = torch.zeros(1, 1, 3), []
    for frame in x.split(1, dim=1):
        y, hidden = LAYER(frame, hidden)
        outputs += [y]
    return torch.cat(outputs, 1)


def an_average_that_starts_at_the_first_frame(x):
    means = [x[:, 0]]
    for frame in x.unbind(1)[1:]:
        means.append(0.9 * means[-1] + 0.1 * frame)
    return x - torch.stack(means, 1)


def a_branch_on_the_index(x):
    y = torch.empty_like(x)
    for t in range(x.size(1)):
        y[:, t] = x[:, t] if t == 0 else torch.where(x[:, t] > y[:, t - 1], x[:, t], 0.8 * y[:, t - 1])
    return y


def two_frames_of_memory(x):
    newer = older = torch.zeros(4)
    outputs = []
    for frame in x[0]:
        newer, older = torch.tanh(frame + LINEAR(newer) - 0.3 * older), newer
        outputs.append(newer)
    return torch.stack(outputs)


def a_running_mean_of_two_signals(x):
    mean, y = x.new_zeros(1, 4), x.clone()
    for t, (a, b) in enumerate(zip(x.unbind(1), x.tanh().unbind(1))):
        mean += (a * b - mean) / (t + 1)
        y[:, t, :2] -= mean[:, :2]
    return y


def segments_that_overlap(x):
    starts = range(0, x.shape[1] - 2, 2)
    return torch.stack([x.mT[..., start : start + 3].softmax(-1) for start in starts], 1)


def blocks_of_a_padded_signal(x):
    padded, gain = F.pad(x, (0, 0, 0, -x.shape[1] % 3)), torch.ones(1, 1, 4)
    y = torch.zeros_like(padded)
    for start in range(0, padded.shape[1], 3):
        block = padded[:, start : start + 3]
        gain = 0.5 * gain + block.mean(1, keepdim=True)
        y[:, start : start + 3] = block * gain
    return y[:, : x.shape[1]]


def complex_numbers_and_a_table(x):
    z, outputs = torch.zeros(1, 4, dtype=torch.cfloat), []
    for t in range(x.shape[1]):
        z = z * (0.6 + 0.5j) + x[:, t] * TABLE[t]
        outputs.append(z)
    return torch.stack(outputs, -1)


def a_sum_and_then_a_second_loop(x):
    y = a_layer_on_single_frames(x)
    return y, sum(y[:, t] for t in range(y.shape[1]))


STREAMING = [
    a_cell, a_layer_on_single_frames, an_average_that_starts_at_the_first_frame, a_branch_on_the_index,
    two_frames_of_memory, a_running_mean_of_two_signals, segments_that_overlap, blocks_of_a_padded_signal,
    complex_numbers_and_a_table, a_sum_and_then_a_second_loop,
]  # fmt: skip


@pytest.mark.parametrize("function", STREAMING)
def test_a_loop_streams(function):
    module = Function(function)
    program = pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1)
    for length in (3, 19, 80):
        assert_streams_like(module, program, noise(1, length, 4))
    assert "range" not in globals()


def each_frame(function):
    return lambda x: torch.stack([function(x, t) for t in range(x.shape[1])], 1)


def a_counter(x):
    count, outputs = 0, []
    for frame in x.unbind(1):
        count = count + 1
        outputs.append(frame * 2 if count > 1000 else frame)
    return torch.stack(outputs, 1)


def a_counter_in_a_tensor(x):
    count, outputs = torch.tensor(0), []
    for frame in x.unbind(1):
        count = count + 1
        outputs.append(frame * 2 if count > 1000 else frame)
    return torch.stack(outputs, 1)


def a_count_by_a_list(x):
    outputs = []
    for frame in x.unbind(1):
        outputs.append(frame + outputs[-1000] if len(outputs) >= 1000 else frame)
    return torch.stack(outputs, 1)


def a_long_delay_line(x):
    line, outputs = deque([torch.zeros(1, 4)] * 1000), []
    for frame in x.unbind(1):
        outputs.append(frame + line.popleft())
        line.append(outputs[-1])
    return torch.stack(outputs, 1)


def a_long_look_back(x):
    y = F.pad(x, (0, 0, 1000, 0))
    for t in range(x.shape[1]):
        y[:, t + 1000] += y[:, t]
    return y[:, 1000:]


def an_early_end(x):
    for t in range(x.shape[1]):
        if t == 5:
            break
    return x


def overlapping_writes(x):
    y = F.pad(x, (0, 0, 0, 1))
    for t in range(x.shape[1]):
        y[:, t : t + 2] += x[:, t]
    return y


REFUSED = {
    "a late branch": (each_frame(lambda x, t: x[:, t] * 2 if t > 1000 else x[:, t]), "not all alike"),
    "a rare branch": (each_frame(lambda x, t: x[:, t] * (1 + (t % 500 == 499))), "not all alike"),
    "the last frame": (each_frame(lambda x, t: x[:, t] * (1 + (t == x.shape[1] - 1))), "not all alike"),
    "a short last segment": (lambda x: torch.cat([y.flip(1) for y in x.split(3, 1)], 1), "last segment"),
    "a frozen index": (each_frame(lambda x, t: x[:, t] * math.cos(t)), "plain number"),
    "a growing slice": (each_frame(lambda x, t: x[:, : t + 1].mean(1)), "differs from one iteration"),
    "noise": (each_frame(lambda x, t: x[:, t] + torch.randn(4)), "draws noise"),
    "one of the results": (lambda x: x + [y * 2 for y in x.unbind(1)][5], "middle of a loop"),
    "backward": (lambda x: torch.stack([*reversed(x.unbind(1))]), "from first to last"),
    "a counter": (a_counter, "`count`"),
    "a counter in a tensor": (a_counter_in_a_tensor, "does not feed"),
    "a count by a list": (a_count_by_a_list, "length of a list"),
    "a delay line": (a_long_delay_line, "`line`"),
    "a look back": (a_long_look_back, "further back"),
    "a break": (an_early_end, "run to its end"),
    "overlapping writes": (overlapping_writes, "do not overlap"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_loop_that_is_no_scan_is_refused_at_its_line(name):
    function, reason = REFUSED[name]
    with pytest.raises(pulsejit.ModelError, match=rf"(?s){reason}.*test_loops.py\", line"):
        pulsejit.load_torch(Function(function), noise(1, 18, 4), time_axis=1)


def doubled_frames(x):
    return [2 * frame for frame in x.unbind(1)]


def the_first_results(x):
    results = doubled_frames(x)
    return torch.stack(results[:50], 1)


def the_last_results(x, count=50):
    results = []
    for frame in x.unbind(1):
        results.append(2 * frame)
        results = results[-count:]
    return torch.stack(results, 1)


def only_late_results(x):
    results = doubled_frames(x)
    return x + sum(results[50:])


def a_bounded_queue(x):
    results = deque(doubled_frames(x), maxlen=50)
    return torch.stack([*results], 1)


def a_slice_of_a_call(x):
    return torch.stack(doubled_frames(x)[:50], 1)


def a_slice_of_a_comprehension(x):
    return torch.stack([2 * frame for frame in x.unbind(1)][:50], 1)


def first_fifty(items):
    return items[:50]


def a_slice_in_a_helper(x):
    return torch.stack(first_fifty(doubled_frames(x)), 1)


def a_count_of_the_results(x):
    results = doubled_frames(x)
    return x * 2 if len(results) > 50 else x


@pytest.mark.parametrize(
    "function",
    [
        the_first_results, the_last_results, only_late_results, a_bounded_queue, a_slice_of_a_call,
        a_slice_of_a_comprehension, a_slice_in_a_helper, a_count_of_the_results,
    ],
)  # fmt: skip
def test_what_only_a_longer_list_of_results_would_show_is_refused(function):
    with pytest.raises(
        pulsejit.ModelError, match=r"(?s)(does not reach|tests the signal's length).*test_loops.py"
    ):
        pulsejit.load_torch(Function(function), noise(1, 18, 4), time_axis=1)


def a_narrow_test_of_the_count(x):
    results = doubled_frames(x)
    return x * 2 if len(results) == 77 else x


def a_narrow_test_of_a_root(x):
    return x * 2 if 8.5 < math.sqrt(x.shape[1]) < 9 else x


def two_tests_that_act_only_together(x):
    results = doubled_frames(x)
    is_long, is_longer = len(results) > 70, len(results) > 80
    return x * 2 if is_long and is_longer else x


def a_test_of_the_text(x):
    return x * 2 if len(f"{x.shape[1]}") > 3 else x


@pytest.mark.parametrize(
    "function",
    [
        a_narrow_test_of_the_count,
        a_narrow_test_of_a_root,
        two_tests_that_act_only_together,
        a_test_of_the_text,
    ],
)
def test_a_branch_that_no_nearby_length_takes_is_refused(function):
    with pytest.raises(
        pulsejit.ModelError, match=r"(?s)(plain number|tests the signal's length).*test_loops.py"
    ):
        pulsejit.load_torch(Function(function), noise(1, 18, 4), time_axis=1)


@pytest.mark.parametrize(
    "first", [lambda items: islice(items, 50), lambda items: (item for item, _ in zip(items, [0] * 50))]
)
def test_a_cut_that_is_no_slice_shows_in_a_long_signal(first):
    module = Function(lambda x: torch.stack([*first(doubled_frames(x))], 1))
    with pytest.raises(pulsejit.ModelError, match=r"\(1, 50, 4\) in the module"):
        pulsejit.load_torch(module, noise(1, 18, 4), time_axis=1)


def test_a_count_that_is_only_asserted_is_left_out():
    def checked(x):
        results = doubled_frames(x)
        if len(results) == 0 or math.sqrt(x.shape[1]) > 1e6:
            raise ValueError(f"{len(results)} frames")
        return torch.stack(results, 1)

    assert_streams_like(
        Function(checked),
        pulsejit.from_torch(Function(checked), noise(1, 18, 4), time_axis=1),
        noise(1, 31, 4),
    )


def test_an_example_with_too_few_iterations_is_repeated():
    module = Function(segments_that_overlap)
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 5, 4), time_axis=1), noise(1, 31, 4))


def test_a_shortcut_for_a_single_result_streams():
    def joined(x):
        results = [x[:, :1], *(2 * frame for frame in x[:, 1:].split(1, 1))]
        return results[0] if len(results) == 1 else torch.cat(results, 1)

    program = pulsejit.from_torch(Function(joined), noise(1, 18, 4), time_axis=1)
    for length in (2, 31):
        assert_streams_like(Function(joined), program, noise(1, length, 4))


def test_only_a_part_of_a_long_example_is_traced():
    traced = []
    note = traced.append

    def noting(x):
        for frame in x.unbind(1):
            note(type(x.shape[1]) is not int)
            yield 2 * frame

    module = Function(lambda x: torch.stack([*noting(x)], 1))
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 900, 4), time_axis=1), noise(1, 31, 4))
    assert 0 < sum(traced) < 100


def test_a_complex_state_of_fixed_size_starts_a_loop():
    def rotating(x):
        z = torch.complex(x, -x)
        state, outputs = z.new_zeros(1, 4), []
        for frame in z.unbind(1):
            outputs.append(state := 0.5j * state + frame)
        return torch.stack(outputs, 1)

    module = Function(rotating)
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1), noise(1, 31, 4))


def test_a_helper_that_counts_the_results_is_followed():
    def mean(results):
        return torch.stack(results).sum(0) / len(results)

    module = Function(lambda x: mean([2 * frame for frame in x.unbind(1)]))
    assert_streams_like(module, pulsejit.from_torch(module, noise(1, 18, 4), time_axis=1), noise(1, 31, 4))


def test_a_loop_is_checked_when_the_first_argument_is_empty():
    module = Function(lambda unused, x: torch.stack([2 * frame for frame in x.unbind(1)], 1))
    program = pulsejit.from_torch(module, (torch.zeros(0), noise(1, 18, 4)), time_axis=[None, 1])
    assert_streams_like(Function(lambda x: 2 * x), program, noise(1, 31, 4))
