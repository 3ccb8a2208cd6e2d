"""Small models for the tests of exports, live audio and serving."""

import numpy as np

from pulsejit import Graph


def amp(seed=0, channels=1):
    """Audio to audio with biases, a lookahead of 2 and a recurrence that forgets."""
    g, rng = Graph(), np.random.default_rng(seed)
    x = g.input("x", (1, channels, "T"))
    x = g.conv(x, rng.normal(0, 0.5, (4, channels, 5)), rng.normal(0, 0.5, 4), pads=[(2, 2)])
    _, x = g.loop(
        lambda inner, state, frame: [inner.map("tanh", state / 2 + frame)] * 2,
        [g.full((1, 4), 0.1)],
        [g.move_axis(x, 2, 0)],
    )
    weights, bias = rng.normal(0, 0.5, (channels, 4, 3)), rng.normal(0, 0.5, channels)
    g.output("y", g.conv(g.move_axis(x, 0, 2), weights, bias, dilations=3, pads=[(6, 0)]))
    return g


def many_ports():
    """A knob, tokens, and features at twice their rate; outputs at two rates, of integers, and final."""
    g, rng = Graph(), np.random.default_rng(0)
    gain, tokens = g.input("gain", (1, 1, 1)), g.input("tokens", (1, "T"), "int64")
    features = g.input("features", (1, 3, "2*T"))
    embedded = g.transpose(g.gather(rng.standard_normal((11, 3)), tokens, 0), (0, 2, 1))
    mixed = g.conv(features, rng.standard_normal((3, 3, 4)), strides=2, pads=[(1, 1)]) * gain + embedded
    g.output("peak", g.reduce("max", mixed, [2]))
    g.output("audio", g.deconv(mixed, rng.standard_normal((3, 2, 5)), strides=3, pads=[(1, 1)]))
    g.output("doubled", g.cast(g.pad(tokens, 1, 1, 0) * 2, "int32"))
    return g


def table_limited():
    """Has an output for 40 frames at most."""
    g = Graph()
    x = g.input("x", (1, 1, "T"))
    g.output("y", x + g.slice(g.const(np.linspace(0, 1, 40)), 0, 0, x.shape[2]))
    return g


def random_array(rng, port, shape, scale=1):
    if port.dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape) * scale, port.dtype)
    return np.asarray(rng.integers(-(port.indices or 2), port.indices or 2, shape), port.dtype)


def pulses_for(program, steps, scale=1, seed=0):
    """For each step, one random array per input."""
    rng = np.random.default_rng(seed)
    return [[random_array(rng, port, port.shape, scale) for port in program.inputs] for _ in range(steps)]


def signals_for(program, length, seed=0):
    """One whole random signal per input."""
    rng = np.random.default_rng(seed)
    shapes = [port.with_frames(port.total_frames(length) if port.frames else 0) for port in program.inputs]
    return [random_array(rng, port, shape) for port, shape in zip(program.inputs, shapes)]


def with_knobs():
    """x * gain + offset, where only the gain has a starting value."""
    g = Graph()
    g.output("y", g.input("x", ("T",)) * g.input("gain", (1,), initial=0.5) + g.input("offset", ()))
    return g


def looked_up():
    """Each sample, less one, indexes a table of three entries. Zero and the numbers up to 3 are inside it."""
    g = Graph()
    g.output("y", g.gather(np.float32([10, 20, 30]), g.cast(g.input("x", ("T",)), "int64") - 1, 0))
    return g
