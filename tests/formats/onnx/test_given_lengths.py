"""Masks that are sized by an input of lengths."""

import numpy as np
import pytest
from helpers.onnx_support import model_of, normal
from helpers.support import assert_law, onnx_session, streamed

import pulsejit

NUMBERS = {"zero": 0, "one": 1, "two": 2, "second": [1], "last": [2], "start": [0], "end": [1 << 40]}
MASK = """at = Range(zero, longest, one) column = Unsqueeze(n, second) real = Less(at, column)
    rows = Unsqueeze(real, second) mask = Cast<to=1>(rows) """
BODIES = {
    "plain": "n = Identity(lengths) longest = ReduceMax<keepdims=0>(n) " + MASK + "y = Mul(x, mask)",
    "lengths subsampled": "m = Add(lengths, one) n = Div(m, two) longest = ReduceMax<keepdims=0>(n) "
    + MASK
    + "half = Slice(x, start, end, last, last) y = Mul(half, mask)",
    "mask subsampled": "n = Identity(lengths) longest = ReduceMax<keepdims=0>(n) "
    + MASK
    + "a = Slice(x, start, end, last, last) b = Slice(mask, start, end, last, last) y = Mul(a, b)",
}


@pytest.mark.parametrize("shorter", [[0], [0, 4]])
@pytest.mark.parametrize("name", BODIES)
def test_the_longest_length_is_the_signals(name, shorter):
    batch = len(shorter)
    model = model_of(BODIES[name], f"float[{batch},2,T] x, int64[{batch}] lengths", **NUMBERS)
    program = pulsejit.compile(model)
    for length in (9, 12):
        feeds = {"x": normal(batch, 2, length), "lengths": length - np.array(shorter)}
        assert_law(streamed(program, feeds), onnx_session(model).run(None, feeds))


def test_a_size_that_never_meets_the_signal_is_not_guessed():
    body = "longest = ReduceMax<keepdims=0>(lengths) y = Range(zero, longest, one) z = Neg(x)"
    with pytest.raises(pulsejit.ModelError, match="must not depend on data"):
        pulsejit.load(model_of(body, "float[T] x, int64[1] lengths", "y, z", **NUMBERS))
