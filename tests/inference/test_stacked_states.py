"""An output that stacks several states is taken apart."""

import numpy as np
from helpers.called_models import assumed, parsed
from helpers.models import noise
from helpers.support import assert_law, onnx_session

import pulsejit


def stacking(stack):
    """The stack has the cell first, so its order does not say which piece is which."""
    return parsed(
        f"""(float[1,1,3] x, float[1,1,4] h_in, float[1,1,4] c_in) => (float[1,1,4] y, float[1,1,4,2] {stack}) {{
        all, a, b = LSTM<hidden_size = 4>(x, w, r, , , h_in, c_in) y = Squeeze(all, first)
        p = Unsqueeze(b, last) q = Unsqueeze(a, last) {stack} = Concat<axis = -1>(p, q) }}""",
        w=(1, 16, 3), r=(1, 16, 4), first=[0], last=[-1],
    )  # fmt: skip


def test_each_piece_goes_back_to_its_own_input():
    model = stacking("out_state")
    program, session = pulsejit.compile(model), onnx_session(model)
    assert program.assumed == {"outputs": ("y", "b", "a"), "state": {"h_in": "a", "c_in": "b"}}
    assert assumed(model, **program.assumed) == {}
    stream, stack = program.stream(), np.zeros((1, 1, 4, 2), "f")
    for x in noise(5, 1, 1, 3):
        y, stack = session.run(None, {"x": x, "h_in": stack[..., 1].copy(), "c_in": stack[..., 0].copy()})
        assert_law(stream.step(x), [y])


def test_a_stack_that_is_not_named_as_state_is_left_alone():
    assert "outputs" not in assumed(stacking("embedding"))
