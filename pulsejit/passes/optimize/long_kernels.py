"""Convolutions in time with hundreds of taps, such as impulse responses, as products of spectra.

The kernel is cut into parts as long as a block of the signal. Each new block is transformed once, together with the
block before it, and the stream remembers its spectrum. An output block is the sum, over the parts, of a part's
spectrum times that of the block which is as many blocks old. This is uniformly partitioned overlap-save.
"""

import math
from string import ascii_letters

import numpy as np

from pulsejit.graph import Graph, Node, Wire, dims
from pulsejit.graph.op import FLOAT
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.timing import JOINED_PULSES
from pulsejit.passes.optimize import convolution_costs as costs
from pulsejit.passes.optimize.convolutions import Convolution, convolutions, is_quantised

_BLOCKS = range(16, 513)  # frames


def convolve_by_fft(graph: Graph) -> Graph:
    """For a pulsed graph whose wires still have their timings."""
    readers, joined = graph.readers(), graph.notes.get(JOINED_PULSES, 1)
    fetch = costs.weight_fetch(graph)
    chosen = {
        node: (found, block)
        for node in graph.live_nodes()
        for found in convolutions(node, readers)
        if (block := _best_block(node, found, joined, fetch))
    }
    if not chosen:
        return graph
    sources: dict[Node, Wire] = {}  # each Delay's input, in the new graph

    def translate(target: Graph, node: Node, inputs: list[Wire]) -> Wire | None:
        if isinstance(node.op, Delay):
            sources[node] = inputs[0]
        if node not in chosen:
            return None
        found, block = chosen[node]
        return _rewritten(target, node, found, block, sources[found.source.node])

    return graph.rebuild(translate)


def _best_block(node: Node, found: Convolution, joined: int, fetch: float) -> int | None:
    """None if the convolution is as cheap as it stands."""
    window, delay, timing = found.window, found.source.op, node.outputs[0].timing
    if not (timing and isinstance(delay, Delay)) or window.dilation > 1 or is_quantised(node.inputs[1]):
        return None
    if (delay.axis, delay.overlap, delay.fill) != (window.axis, window.size - 1, 0):
        return None
    pulse = timing.pulse // joined
    products = math.prod(costs.extents(node).values()) // joined
    channels = math.prod(found.source.shape) // found.source.shape[window.axis]
    channels += math.prod(node.outputs[0].shape) // timing.pulse
    fetching = fetch * math.prod(node.inputs[1].shape)

    def cost(block: int) -> float:
        growth = -(-window.size // block) * (block + 1) / window.size
        spectral = costs.product(4 * costs.PER_BIN * growth * products / block, 2 * growth * fetching)
        return spectral + costs.FFT_POINT * 2 * pulse * channels + costs.SETUP * (2 + pulse // block)

    # A block longer than the kernel would multiply the weights, and push the model out of the caches.
    best = min(
        (block for block in _BLOCKS if pulse % block == 0 and block <= window.size), key=cost, default=None
    )
    return best if best and cost(best) * costs.LEAST_GAIN < costs.product(products, fetching) else None


def _rewritten(graph: Graph, node: Node, found: Convolution, block: int, x: Wire) -> Wire:
    op, size = found.product, found.window.size
    timing, weights = node.outputs[0].timing, node.inputs[1].value
    assert timing and weights is not None and isinstance(found.source.op, Delay)
    if found.source.op.delay:
        x = graph.add(Delay(found.window.axis, found.source.op.delay), x)
    # A transform mixes its frames' rounding errors, and the junk around a signal may be huge.
    delay = max(0, timing.delay - (size - 1))
    length = None if timing.length is None else dims.dim(timing.length + timing.delay - delay)
    x = graph.add(PulsePad(found.window.axis, timing.pulse, delay, length), x)
    x, labels = found.without_taps(graph, x)
    x, labels = graph.move_axis(x, labels.index(found.position), -1), labels.replace(found.position, "")
    is_finite, time = graph.map("abs", x) < np.inf, x.rank - 1

    parts = -(-size // block)
    blocks = graph.window(
        graph.add(Delay(time, 0, block), graph.where(is_finite, x, 0)), time, 2 * block, block
    )
    spectra = graph.add(Delay(time, 0, parts - 1), graph.move_axis(graph.rfft(blocks), -1, -2))
    plane, other_plane, bin_ = [label for label in ascii_letters if label not in op.left + op.right][:3]
    kept = op.result.replace(found.position, "")
    products = graph.einsum(
        f"{labels}{found.position}{found.tap}{plane}{bin_},"
        f"{op.right.replace(found.tap, '')}{found.tap}{other_plane}{bin_}"
        f"->{plane}{other_plane}{kept}{found.position}{bin_}",
        graph.window(spectra, time, parts),
        _spectra_of_parts(np.moveaxis(weights, op.right.index(found.tap), -1), parts, block),
    )
    (real_real, real_imaginary), (imaginary_real, imaginary_imaginary) = (
        [graph.index(graph.index(products, 0, first), 0, second) for second in (0, 1)] for first in (0, 1)
    )
    planes = real_real - imaginary_imaginary, real_imaginary + imaginary_real
    y = graph.irfft(graph.concat([graph.unsqueeze(wire, wire.rank) for wire in planes], -1), 2 * block)
    y = graph.merge_axes(
        graph.slice(y, y.rank - 1, block, block), y.rank - 2
    )  # the first half has wrapped around
    y = graph.where(_reads_non_finite(graph, is_finite, labels, kept, size), np.nan, y)
    return graph.move_axis(y, -1, op.result.index(found.position))


def _spectra_of_parts(taps: np.ndarray, parts: int, block: int) -> np.ndarray:
    """[.., tap] to [.., part, (real, imaginary), bin]. The first part meets the oldest block."""
    padded = np.pad(taps, [*[(0, 0)] * (taps.ndim - 1), (parts * block - taps.shape[-1], 0)])
    spectra = np.fft.rfft(padded.reshape(*taps.shape[:-1], parts, block)[..., ::-1].astype(float), 2 * block)
    return np.stack([spectra.real, spectra.imag], -2).astype(FLOAT)


def _reads_non_finite(graph: Graph, is_finite: Wire, labels: str, kept: str, size: int) -> Wire:
    """Whether each output reads such a value. The transforms get zero for it, or they would spread it further.

    `labels` and `kept` name the axes before time, in `is_finite` and in the result.
    """
    summed = [axis for axis, label in enumerate(labels) if label not in kept]
    marks = graph.reduce("sum", graph.cast(~is_finite, FLOAT), summed, keepdims=False)
    time, labels = marks.rank - 1, "".join(label for label in labels if label in kept)
    before = graph.state(np.zeros((*marks.shape[:-1], 1), FLOAT))
    in_window = before + graph.cumsum(marks - graph.add(Delay(time, size), marks), time)
    graph.feedback[before] = graph.slice(in_window, time, marks.shape[time] - 1, 1)
    found = graph.transpose(
        in_window > 0, [*(labels.index(label) for label in kept if label in labels), time]
    )
    return graph.unsqueeze(found, *(axis for axis, label in enumerate(kept) if label not in labels))
