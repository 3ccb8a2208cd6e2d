"""What the ways of computing a convolution cost, in multiply-adds of a large product. All numbers are tuned."""

from pulsejit.graph import Graph, Node
from pulsejit.graph.compute import Einsum
from pulsejit.graph.op import Const

CACHED_WEIGHT, UNCACHED_WEIGHT = 5.5, 16.0  # bringing one in from a far cache, and from memory
CACHE_BYTES = 24 << 20  # of a model's weights, up to which the caches hold them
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


def weights_are_cached(graph: Graph) -> bool:
    """Whether the processor's caches can hold the graph's weights from step to step."""
    return sum(node.op.value.nbytes for node in graph.nodes if isinstance(node.op, Const)) <= CACHE_BYTES


def weight_fetch(graph: Graph) -> float:
    """The cost of bringing in one of this graph's weights."""
    return CACHED_WEIGHT if weights_are_cached(graph) else UNCACHED_WEIGHT


def product(multiply_adds: float, fetching: float) -> float:
    """The processor multiplies while it fetches, so the slower of the two counts."""
    return max(multiply_adds, fetching)
