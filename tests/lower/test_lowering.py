"""Random graphs with no time axis, compiled, against NumPy: layouts, fusion, tails and states that swap."""

import math
import os

import numpy as np
import pytest
from helpers.churning import churn
from helpers.guard_pages import guarded_memory  # noqa: F401
from helpers.support import assert_close

import pulsejit
from pulsejit import Graph

SEEDS = range(*map(int, os.environ.get("PULSEJIT_TEST_SEEDS", "0:80").split(":")))
EXTENTS = (1, 1, 2, 3, 4, 5, 6, 8, 12, 16, 17, 33)


class Tangle:
    """Each move makes a tensor from `x`, and perhaps from any tensor made before."""

    def __init__(self, g, rng, wires):
        self.g, self.rng, self.wires = g, rng, list(wires)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def axis(self, x):
        return int(self.rng.integers(x.rank))

    def shaped(self, shape):
        """A constant, or an earlier tensor bent to `shape`."""
        if self.pick(True, False, False):
            return self.g.const(self.rng.standard_normal(shape))
        alike = [w for w in self.wires if math.prod(w.shape) == math.prod(shape)]
        if alike:
            return self.g.reshape(self.pick(*alike), shape)
        flat, size = self.g.reshape(self.pick(*self.wires), (-1,)), math.prod(shape)
        flat = self.g.pad(flat, 0, 0, max(0, size - flat.shape[0]), "wrap")
        return self.g.reshape(self.g.slice(flat, 0, flat.shape[0] - size, size), shape)

    def unary(self, x):
        return self.pick(lambda: self.g.map("tanh", x), lambda: x * self.g.map("sigmoid", x), lambda: -x)()

    def binary(self, x):
        other = self.shaped([self.pick(d, d, d, 1) for d in x.shape])
        return self.g.map(self.pick("add", "sub", "mul", "max"), *self.pick((x, other), (other, x)))

    def transpose(self, x):
        return self.g.transpose(x, self.rng.permutation(x.rank))

    def reshape(self, x):
        size = math.prod(x.shape)
        first = self.pick(*(n for n in range(1, size + 1) if size % n == 0))
        second = self.pick(*(n for n in range(1, size // first + 1) if size // first % n == 0))
        return self.g.reshape(x, self.pick((first, -1), (first, second, -1)))

    def slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, 3, -1, -2)
        indices = range(x.shape[axis])[int(self.rng.integers(x.shape[axis])) :: step]
        return self.g.slice(x, axis, indices[0], self.pick(len(indices), -(-len(indices) // 2)), step)

    def concat(self, x):
        axis = self.axis(x)
        other = self.shaped(x.fact.spliced(axis, 1, self.pick(x.shape[axis], 1, 3)).shape)
        return self.g.concat(self.pick([x, other], [other, x, self.g.map("tanh", x)]), axis)

    def pad(self, x):
        mode = self.pick("constant", "edge", "reflect", "wrap")
        return self.g.pad(x, self.axis(x), self.pick(0, 1, 3), self.pick(0, 2), mode, 0.5)

    def window(self, x):
        axis = self.axis(x)
        y = self.g.window(
            self.g.pad(x, axis, 2, 2), axis, self.pick(2, 3), self.pick(1, 2, 3), self.pick(1, 2)
        )
        return self.pick(y, self.g.overlap_add(y, axis, self.pick(1, 2, 4), self.pick(1, 2)))

    def broadcast(self, x):
        y = self.g.unsqueeze(x, axis := self.axis(x))
        return self.g.broadcast(y, y.fact.spliced(axis, 1, self.pick(2, 5)).shape)

    def reduce(self, x):
        dtype = self.pick("float32", "float32", "float64")
        axes = {self.axis(x), self.axis(x)}
        y = self.g.cast(
            self.g.reduce(self.pick("mean", "max", "min"), self.g.cast(x, dtype), axes), "float32"
        )
        return self.pick(y, x - y)

    def product(self, x):
        labels = "abcdefgh"[: x.rank]
        summed = {self.pick(*labels), self.pick(*labels)}
        extents = dict(zip(labels, x.shape), y=self.pick(*EXTENTS), z=self.pick(1, 2))
        right = self.rng.permutation([c for c in extents if c in summed | {"y", "z"} or self.pick(0, 0, 1)])
        result = self.rng.permutation([c for c in extents if c not in summed])
        if max(math.prod(extents[c] for c in side) for side in (right, result)) > 20000:
            return x
        other = self.shaped([extents[c] for c in right])
        y = self.g.einsum(f"{labels},{''.join(right)}->{''.join(result)}", x, other)
        return y / math.sqrt(math.prod(extents[c] for c in summed))

    def take(self, x):
        axis = self.axis(x)
        shape = [self.pick(*EXTENTS[:7]) if i == axis else self.pick(d, 1) for i, d in enumerate(x.shape)]
        return self.g.take(x, self.rng.integers(-x.shape[axis], x.shape[axis], shape), axis)

    def loop(self, x):
        frames = self.g.move_axis(self.g.unsqueeze(x, x.rank), self.axis(x), 0)

        def body(inner, a, b, frame):
            tangle = Tangle(inner, self.rng, [a, b, frame])
            made = tangle.grow(3, loops=False)
            return (
                self.pick(b, inner.map("tanh", tangle.shaped(a.shape) / 2)),
                self.pick(a, b / 2 + frame),
                made,
            )

        results = self.g.loop(
            body, [self.shaped(frames.shape[1:]) for _ in "ab"], [frames], (), self.pick(True, False)
        )
        return self.pick(*results)

    def grow(self, count, loops=True):
        moves = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice, self.concat]
        moves += [self.pad, self.window, self.broadcast, self.reduce, self.product, self.product, self.take]
        for _ in range(count):
            y = self.pick(*moves, *[self.loop] * loops)(self.pick(*self.wires[-3:]))
            self.wires += [y] * (math.prod(y.shape) <= 6000 and y.rank <= 6)
        return self.wires[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_equals_numpy(seed):
    g, rng = Graph(), np.random.default_rng(seed)
    shape, carried = (rng.choice(EXTENTS, rng.integers(1, 4)).tolist() for _ in range(2))
    tangle = Tangle(g, rng, [g.input("a", carried), g.input("b", carried), g.input("x", shape)])
    g.output("y", tangle.grow(4 + seed % 12))
    g.output("tap", tangle.pick(*tangle.wires))
    for name in "ab":
        g.output(
            f"next_{name}",
            tangle.pick(tangle.shaped(carried), g.map("tanh", tangle.shaped(carried) + g.inputs[name])),
        )
    program = pulsejit.compile(g, state={"a": "next_a", "b": "next_b"}, width=(4, 8, 16)[seed % 3], lanes=3)
    stream, state = program.stream(), [np.zeros(carried)] * 2
    for _ in range(3):
        x = rng.standard_normal(shape, np.float32)
        y, tap, *state = g.run(*state, x)
        assert_close(stream.step(x), [y, tap])
    churn(program, steps=3)
