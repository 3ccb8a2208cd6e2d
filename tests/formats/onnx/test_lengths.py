"""What is decided as for a long signal: at every length, the result equals onnxruntime's or the call raises."""

import functools

import numpy as np
import pytest
from helpers.onnx_cases import END, timed
from helpers.onnx_support import normal, signals
from helpers.support import assert_law, onnx_session, streamed

import pulsejit
from pulsejit.formats.onnx import read

LENGTHS = range(1, 14)
COMPUTED = "less = Sub(lengths, three) back = Neg(less) double = Mul(less, two) "


def branching(condition, then, otherwise="q = Identity(x)", **constants):
    branches = f"then_branch=a () => (p) {{ {then} }}, else_branch=b () => (q) {{ {otherwise} }}"
    return timed(f"{condition} y = If<{branches}>(test)", **constants)


def looping(before, body, after, inside="list", initial="begun", trips="length", **constants):
    """A Loop with one variable, which the body turns into `longer`."""
    loop = f"step (int64 i, bool go, {inside}) => (on, longer) {{ on = Identity(go) {body} }}"
    return timed(f"{before} all = Loop<body={loop}>({trips}, yes, {initial}) {after}", yes=True, **constants)


STACKED = "y = ConcatFromSequence<axis=2, new_axis=1>(all)"
SMOOTHED = "frame = Gather<axis=2>(x, i) total = Add(past, frame) new = Tanh(total) longer = SequenceInsert(list, new)"

# name: (the model, the lengths at which it must raise)
CASES = {
    "x[:T-3]": (timed(COMPUTED + "y = Slice(x, first, less, last)"), {2}),
    "x[:2*(T-3)] of a longer signal": (
        timed(COMPUTED + 'wide = Resize(x, "", up) y = Slice(wide, first, double, last)', up=[1.0, 1.0, 2.0]),
        {2},
    ),
    "x[-(T-3):]": (timed(COMPUTED + "y = Slice(x, back, end, last)"), {2, 3}),
    "x[4:]": (timed("y = Slice(x, four, end, last)", four=[4]), set()),
    "x[4:], padded": (
        timed('z = Slice(x, four, end, last) y = Pad(z, pads, "", last)', four=[4], pads=[1, 1]),
        {1, 2, 3},
    ),
    "x[:5]": (timed("y = Slice(x, first, five, last)", five=[5]), {1, 2, 3, 4}),
    "x[-3:2], empty when long": (timed("y = Slice(x, start, last, last)", start=[-3]), {1, 2, 3, 4}),
    "x[:8:-1], reversed twice": (
        timed(
            "z = Slice(x, end, eight, last, down) y = Slice(z, end, most, last, down)",
            eight=[8],
            down=[-1],
            most=[-END],
        ),
        set(),
    ),
    "the size of an empty slice": (
        timed(
            "z = Slice(x, four, end, last) n = Shape<start=2>(z) m = Add(n, three) y = Slice(x, first, m, last)",
            four=[4],
        ),
        {1, 2, 3},
    ),
    "a table that runs out": (timed("y = Slice(table, first, lengths)", table=normal(10, 2)), {11, 12, 13}),
    "a mask that is cut by a computed bound": (
        timed(
            COMPUTED
            + """all = Range(zero, length, one) early = Less(all, two) mask = Slice(early, first, less)
            y = Cast<to=1>(mask)"""
        ),
        {2},
    ),
    "a division that truncates": (
        timed(
            COMPUTED
            + "half = Div(less, two) more = Add(half, one) twice = Mul(more, two) y = Slice(x, first, twice, last)"
        ),
        {2},
    ),
    "a division that is corrected to round down": (
        timed(
            COMPUTED
            + """negative = Less(less, zero) rest = Mod(less, two) odd = Cast<to=9>(rest) both = And(negative, odd)
            fix = Cast<to=7>(both) half = Div(less, two) down = Sub(half, fix) more = Add(down, one)
            twice = Mul(more, two) y = Slice(x, first, twice, last)"""
        ),
        set(),
    ),
    "a test for one frame that changes nothing": (
        timed("single = Equal(shape, one) same = Where(single, one, shape) y = Reshape(x, same)"),
        set(),
    ),
    "a branch for short signals": (
        branching("test = Less(length, six)", "p = Neg(x)", six=6),
        {1, 2, 3, 4, 5},
    ),
    "a branch for one length": (branching("test = Equal(length, nine)", "p = Neg(x)", nine=9), {9}),
    "a branch that pads to a multiple": (
        branching(
            "rest = Mod(lengths, three) test = Greater(rest, zero)",
            'lack = Sub(three, rest) pads = Concat<axis=0>(first, lack) p = Pad(x, pads, "", last)',
        ),
        set(),
    ),
    "a padding up to a size": (
        timed(
            """lack = Sub(size, lengths) right = Max(lack, zero) pads = Concat<axis=0>(first, right)
            z = Pad(x, pads, "", last) y = Conv(z, w)""",
            size=[7],
            w=normal(2, 2, 3),
        ),
        set(),
    ),
    "at least one block": (
        timed(
            """whole = Div(lengths, three) count = Max(whole, one) stop = Mul(count, three)
            z = Slice(x, first, stop, last)
            blocks = Concat<axis=0>(second, last, count, size) y = Reshape(z, blocks)""",
            size=[3],
        ),
        {1, 2},
    ),
    "a loop over split frames": (
        looping(
            "parts = SplitToSequence<axis=2, keepdims=0>(x) count = SequenceLength(parts) begun = SequenceEmpty()",
            "frame = SequenceAt(parts, i) new = Tanh(frame) longer = SequenceInsert(list, new)",
            STACKED,
            trips="count",
        ),
        set(),
    ),
    "a loop over frames, as PyTorch unbinds them": (
        looping(
            """parts = SplitToSequence<axis=2, keepdims=0>(x, one) count = SequenceLength(parts)
            begun = SequenceEmpty()""",
            "frame = SequenceAt(parts, i) new = Tanh(frame) longer = SequenceInsert(list, new)",
            STACKED,
            trips="count",
        ),
        set(),
    ),
    "at least one block, padded": (
        timed(
            """whole = Div(lengths, three) count = Max(whole, one) stop = Mul(count, three) lack = Sub(stop, lengths)
            pads = Concat<axis=0>(first, lack) z = Pad(x, pads, "", last)
            blocks = Concat<axis=0>(second, last, count, size) y = Reshape(z, blocks)""",
            size=[3],
        ),
        set(),
    ),
    "a loop over split blocks": (
        looping(
            "parts = SplitToSequence<axis=2>(x, three) count = SequenceLength(parts) begun = SequenceEmpty()",
            "block = SequenceAt(parts, i) new = Softmax(block) longer = SequenceInsert(list, new)",
            "y = ConcatFromSequence<axis=2>(all)",
            trips="count",
        ),
        {length for length in LENGTHS if length % 3},
    ),
    "a loop that reads the last item": (
        looping(
            "begun = SequenceConstruct(start)",
            f"past = SequenceAt(list, back) {SMOOTHED}",
            STACKED,
            start=normal(1, 2),
            back=-1,
        ),
        set(),
    ),
    "a loop that reads two items back, by index": (
        looping(
            "other = Neg(start) begun = SequenceConstruct(start, other)",
            f"past = SequenceAt(list, i) {SMOOTHED}",
            "y = SequenceAt(all, back)",
            start=normal(1, 2),
            back=-1,
        ),
        set(),
    ),
    "a loop that reads the last item if there is one": (
        looping(
            "begun = SequenceEmpty()",
            f"""n = SequenceLength(list) some = Greater(n, zero)
            past = If<then_branch=a () => (p) {{ p = SequenceAt(list, back) }},
                      else_branch=b () => (q) {{ q = Identity(start) }}>(some) {SMOOTHED}""",
            STACKED,
            start=normal(1, 2),
            back=-1,
        ),
        set(),
    ),
    "a loop that reads the end of what it extends": (
        looping(
            "",
            """past = Slice(made, back, end, last) at = Unsqueeze(i, first) frame = Gather<axis=2>(x, at)
            total = Add(past, frame) new = Tanh(total) longer = Concat<axis=2>(made, new)""",
            "y = Identity(all)",
            "made",
            "start",
            start=normal(1, 2, 2),
            back=[-1],
        ),
        set(),
    ),
}
REFUSED_ONLY_BY_STREAMS = {"x[4:], padded"}


@pytest.mark.parametrize("name", CASES)
def test_every_length_equals_onnxruntime_or_raises(name):
    model, refused = CASES[name]
    graph, session = read(model), onnx_session(model)
    runs = (graph.run, functools.partial(streamed, pulsejit.compile(model)))
    for run in runs:
        raised = set()
        for length in LENGTHS:
            feeds = signals(graph, length)
            try:
                results = run(feeds)
            except pulsejit.Error:
                raised.add(length)
            else:
                assert_law(results, session.run(None, feeds))
        assert raised == (set() if run == graph.run and name in REFUSED_ONLY_BY_STREAMS else refused)


def test_a_bump_in_a_formula_of_the_length_is_not_missed():
    model = timed(
        """rise = Sub(lengths, low) fall = Sub(high, lengths) near = Min(rise, fall) bump = Max(near, zero)
        real = Cast<to=1>(bump) y = Add(x, real)""",
        low=[1000],
        high=[1020],
    )
    graph, program = read(model), pulsejit.compile(model, 64)
    assert (graph.run(np.zeros((1, 2, 1010)))[0] == 10).all()
    assert not streamed(program, [np.zeros((1, 2, 1020), "f")])[0].any()
    with pytest.raises(
        pulsejit.Error, match="cannot end a signal of 1010 frames: node 'y' streams only where"
    ):
        streamed(program, [np.zeros((1, 2, 1010), "f")])


def test_a_slice_to_a_huge_end_limits_the_length():
    assert pulsejit.compile(timed("y = Slice(x, first, far, last)", far=[10**9])).longest[0] == 10**9


def test_a_loop_cannot_read_all_that_it_has_made():
    model = looping(
        "",
        "new = ReduceMean(made, last) longer = Concat<axis=2>(made, new)",
        "y = Identity(all)",
        "made",
        "start",
        start=normal(1, 2, 1),
    )
    with pytest.raises(pulsejit.ModelError, match="only at a fixed distance from its end"):
        read(model)
