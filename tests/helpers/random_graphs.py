"""Seeded random graphs on [1, channels, time], each with the delay that the scheduling rule allows."""

import math
from dataclasses import dataclass

import numpy as np

from pulsejit import Carried, Graph, Scanned, Yield
from pulsejit.graph import dims
from pulsejit.graph.movement import Pad, Slice

CHANNELS = (1, 2, 3, 4, 8, 17, 24)
TABLE_FRAMES = 4000


@dataclass
class Maker:
    """Each method adds one layer, and returns it with its delay bound from that of its input."""

    g: Graph
    rng: np.random.Generator
    pulse: int = 0  # known only on a second pass, once the smallest legal pulse is

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weights(self, *shape):
        return self.rng.standard_normal(shape).astype("f") / math.sqrt(math.prod(shape[1:]))

    def frames(self, x):
        return int(dims.slope(x.shape[2], "T") * self.pulse)

    def bound(self, y, d, a=1, u=1, hi=0):
        """Semantics: d' = floor((u*d + hi) / a), but no frame leaves before it is known to exist."""
        unsure = self.frames(y) - dims.substitute(y.shape[2], {"T": self.pulse})
        return y, max(0, (u * d + hi) // a, unsure)

    def padded(self, x, d, stride, span):
        """Padding for a reader of `span` frames; the delay is the reader's least."""
        before, after, mode = (
            self.pick(0, 1, 2, 5),
            self.pick(0, 0, 1, 3),
            self.pick(*["constant"] * 3, "edge", "reflect"),
        )
        y = self.g.pad(x, 2, before, after, mode, self.pick(0, 0, 0.7))
        needed, pulse = d + before * (mode == "reflect"), max(1, self.frames(x))
        start = needed // pulse * pulse // stride if mode != "constant" and before else 0
        return y, max((d + span - 1 - before) // stride, start)

    def conv(self, x, d):
        size, stride, dilation = self.pick(1, 2, 3, 5), self.pick(1, 1, 1, 2, 3), self.pick(1, 1, 2, 7)
        x, d = self.padded(x, d, stride, (size - 1) * dilation + 1)
        groups = self.pick(1, 1, x.shape[1], math.gcd(x.shape[1], 2))
        out = groups * (self.pick(*CHANNELS) if groups < 3 else self.pick(1, 2))
        weights = self.weights(out, x.shape[1] // groups, size)
        y = self.g.conv(x, weights, self.weights(out), strides=stride, dilations=dilation, groups=groups)
        return self.bound(y, d)

    def pool(self, x, d):
        size, stride, before, after = self.pick(2, 3, 4), self.pick(1, 2, 3), self.pick(0, 1), self.pick(0, 1)
        y = self.g.pool(self.pick("max", "mean", "sum"), x, [size], strides=stride, pads=[(before, after)])
        return self.bound(y, d, stride, 1, size - 1 - before)

    def deconv(self, x, d):
        size, stride, dilation = self.pick(1, 2, 3, 4, 6, 9), self.pick(1, 2, 2, 3), self.pick(1, 1, 2)
        before, after, groups = self.pick(0, 1, 2), self.pick(0, 1, -1), self.pick(1, 1, x.shape[1])
        out = self.pick(*CHANNELS) if groups == 1 else 1
        geometry = {"strides": stride, "dilations": dilation, "pads": [(before, after)], "groups": groups}
        y = self.g.deconv(x, self.weights(x.shape[1], out, size), self.weights(out * groups), **geometry)
        return self.bound(y, d, 1, stride, before)

    def pad(self, x, d):
        return self.bound(*self.padded(x, d, 1, 1))

    def crop(self, x, d):
        start, cut, step = self.pick(0, 1, 4), self.pick(0, 0, 2), self.pick(1, 1, 2, 3)
        y = self.g.slice(x, 2, start, dims.ceildiv(x.shape[2] - start - cut, step), step)
        return self.bound(y, d, step, 1, start)

    def concat(self, x, d):
        before, after = self.pick(0, 1, 3), self.pick(0, 2)
        pieces = [self.weights(1, x.shape[1], before), x, self.weights(1, x.shape[1], after)]
        return self.bound(self.g.concat(pieces, 2), d, 1, 1, -before)

    def fold_time(self, x, d):
        size = self.pick(2, 3)
        x = self.g.pad(x, 2, 0, dims.mod(-x.shape[2], size))
        y = self.g.transpose(self.g.split_axis(x, 2, -1, size), (0, 1, 3, 2))
        return self.bound(self.g.merge_axes(y, 1), d, size, 1, size - 1)

    def repeat(self, x, d):
        size = self.pick(2, 3)
        y = self.g.broadcast(self.g.unsqueeze(x, 3), (1, 1, 1, size))
        return self.bound(self.g.merge_axes(y, 2), d, 1, size)

    def residual(self, x, d):
        size, before = self.pick(2, 3, 4), self.pick(0, 1)
        branch = self.g.conv(
            x, self.weights(x.shape[1], x.shape[1], size), pads=[(before, size - 1 - before)]
        )
        join = self.pick(
            lambda: x + branch,
            lambda: self.g.where(branch > 0, x, x + branch),
            lambda: self.g.concat([branch, x], 1),
        )
        return self.bound(join(), d, 1, 1, size - 1 - before)

    def pointwise(self, x, d):
        y = self.g.map(self.pick("tanh", "sigmoid", "sin", "abs", "erf", "atan"), x)
        return self.pick(y, y * x, y * self.weights(x.shape[1], 1)), d

    def normalize(self, x, d):
        return self.pick(self.g.softmax(x, 1), self.g.normalize(x, [1], 0.1)), d

    def position(self, x, d):
        index = self.g.range(self.pick(0, 3), x.shape[2], self.pick(1, 2))
        waves = self.g.map("cos", self.g.cast(index, "float32") * 0.25)
        table = self.g.slice(self.g.const(self.weights(TABLE_FRAMES)), 0, 2, x.shape[2])
        return x + self.pick(waves, table, self.g.full([x.shape[2]], 0.5)), d

    def cumsum(self, x, d):
        return self.g.cumsum(x, 2) / self.g.cast(self.g.range(1, x.shape[2]), "float32"), d

    def recurrence(self, x, d):
        chunk, size = self.pick(1, 1, 2), self.pick(*CHANNELS)
        body = Graph()
        state, frames = body.input("state", (1, size, chunk)), body.input("frames", (1, x.shape[1], chunk))
        mixed = body.einsum("bct,oc->bot", frames, self.weights(size, x.shape[1]))
        body.output(
            "next", body.map("tanh", mixed + body.einsum("bct,oc->bot", state, self.weights(size, size) / 2))
        )
        inputs = [Carried(self.g.const(self.weights(1, size, chunk))), Scanned(x, 2, chunk)]
        (y,) = self.g.scan(body, inputs, [Yield(2, carry=True)], skip=self.pick(0, 0, 2))
        return self.bound(y, -(-d // chunk) * chunk)

    def recurrence_across(self, x, d):
        def body(inner, state, channel):
            return [inner.map("tanh", state / 2 + channel)] * 2

        channels = self.g.move_axis(x, 1, 0)
        _, y = self.g.loop(
            body, [self.g.full((1, x.shape[2]), 0.1)], [channels], reverse=self.pick(True, False)
        )
        return self.g.move_axis(y, 0, 1), d

    def spectrum(self, x, d):
        size, hop = self.pick(6, 16, 40), self.pick(2, 4)
        x, d = self.padded(self.g.slice(x, 1, 0, 1), d, hop, size)
        bins = self.g.rfft(self.g.window(x, 2, size, hop)) * self.weights(size // 2 + 1, 2)
        _, d = self.bound(bins, d)
        return self.bound(self.g.overlap_add(self.g.irfft(bins, size), 2, hop), d, 1, hop)

    def plane(self, x, d):
        """A 2-D convolution and deconvolution, with the channels as frequency."""
        image = self.g.unsqueeze(self.g.transpose(x, (0, 2, 1)), 1)
        image = self.g.pad(image, 3, 1, 2, self.pick("constant", "edge", "wrap"))
        channels = self.pick(2, 8, 9)
        y = self.g.conv(image, self.weights(channels, 1, 2, 3), strides=(1, 2), pads=[(1, 0), (1, 0)])
        y = self.g.deconv(y, self.weights(channels, 2, 1, 3), strides=(1, self.pick(1, 2)))
        y = self.g.merge_axes(self.g.transpose(y, (0, 1, 3, 2)), 1)
        return self.g.gather(y, self.rng.integers(y.shape[1], size=self.pick(*CHANNELS)), 1), d


LAYERS = (
    "conv", "conv", "pool", "deconv", "pad", "crop", "concat", "fold_time", "repeat", "residual", "pointwise",
    "normalize", "position", "cumsum", "recurrence", "recurrence_across", "spectrum", "plane",
)  # fmt: skip


MOVES = ("pad", "crop", "concat", "fold_time", "repeat")


def random_moves(seed):
    """A graph that only moves data, so that its output is exact."""
    g = Graph()
    maker = Maker(g, np.random.default_rng(seed))
    x = g.input("x", (1, maker.pick(*CHANNELS), "T"))
    for _ in range(4):
        x, _ = getattr(maker, maker.pick(*MOVES))(x, 0)
    g.output("y", x)
    return g


def signals(rng, channels, length):
    """Noise, digital silence, DC, and frames that are constant across the channels."""
    shape = (1, channels, length)
    return [
        np.broadcast_to(rng.standard_normal(varying, np.float32) * level, shape)
        for level, varying in ((1, shape), (0, ()), (1, (channels, 1)), (1, (length,)))
    ]


def changing_signal(rng, channels, length):
    """Stretches of each of `signals`, in a random order, and noise at one end or the other."""
    noise, *others = signals(rng, channels, length)
    order = [noise, *rng.permutation(others), noise][rng.integers(2) :][:4]
    return np.choose(np.arange(length) * 4 // length, order)


def may_be_refused(graph, length):
    """Whether some node gets no frames, too few to reflect, or more than its table has; read off the shapes."""

    def frames(wire, axis):
        return dims.substitute(wire.shape[axis], {"T": length})

    for node in graph.live_nodes():
        op, output = node.op.substitute({"T": length}), node.outputs[0]
        if any(frames(output, axis) <= 0 for axis in range(output.rank) if dims.symbols(output.shape[axis])):
            return True
        if (
            isinstance(op, Pad)
            and op.mode == "reflect"
            and max(op.before, op.after) >= frames(node.inputs[0], op.axis)
        ):
            return True
        if isinstance(op, Slice) and node.inputs[0].value is not None and op.start + op.count > TABLE_FRAMES:
            return True
    return False


def random_graph(seed, pulse=0):
    """A graph and, given its pulse, the bound on each output's delay. Every layer has its turn behind a delay."""
    g = Graph()
    maker = Maker(g, np.random.default_rng(seed), pulse)
    x = g.input("x", (1, maker.pick(*CHANNELS), "T"))
    x, d = maker.residual(x, 0) if seed % 3 else (x, 0)
    bounds = []
    for index, layer in enumerate(
        [LAYERS[seed % len(LAYERS)], *(maker.pick(*LAYERS) for _ in range(seed % 4))]
    ):
        with g.named(f"{layer}{index}"):
            x, d = getattr(maker, layer)(x, d)
        if maker.pick(True, False, False):
            g.output(f"tap{index}", x)
            bounds.append(d)
    g.output("y", x)
    if maker.pick(True, False, False):
        mean = g.reduce("mean", x, [2])
        spread = g.reduce("sum", g.softmax(x, 2) * (x - mean) ** 2, [2])
        g.output("summary", maker.pick(mean, spread, g.reduce("max", x, [1, 2]), g.index(x, 2, -1)))
    return g, [*bounds, d]
