"""What the ways of computing a convolution cost, in multiply-adds of a large product. All numbers are tuned."""

from pulsejit.graph import Node
from pulsejit.graph.compute import Einsum

WEIGHT_FETCH = 5.5  # bringing in one weight from a far cache
TURNING = 1.5  # one multiply-add of Toom-Cook's turning, whose sums are short
STORE = 8.0  # storing one element more, and loading it again
PER_BIN = 2.0  # one multiply-add of spectra, which loads both its factors
FFT_POINT = 60.0  # one point of a transform
SETUP = 20_000.0  # the further kernels' calls and loops
LEAST_GAIN = 1.05


def extents(node: Node) -> dict[str, int]:
    """Of a product, by its labels."""
    assert isinstance(node.op, Einsum)
    return node.op.extents(*(wire.fact for wire in node.inputs))


def product(multiply_adds: float, weights: float) -> float:
    """The processor multiplies while it fetches, so the slower of the two counts."""
    return max(multiply_adds, WEIGHT_FETCH * weights)
