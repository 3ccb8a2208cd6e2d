"""The random ops, as seeded noise that depends on position alone. ONNX fixes their distributions, not their values."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.storage import dtype_of
from pulsejit.formats.onnx.target import Target
from pulsejit.graph import Graph, Wire
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import FLOAT


def _seed(graph: Graph, node: Call) -> int:
    """The node's own seed, or else one that is the same each time that the file is read, and that no other has."""
    if node.has("seed"):
        return zlib.crc32(struct.pack("<f", node["seed"]))
    seed = zlib.crc32(ascii(node.output_names[0]).encode())
    taken = {other.op.seed for other in graph.nodes if isinstance(other.op, Noise)}
    while seed in taken:  # each call of a local function has the same names
        seed += 1
    return seed


def _iterations(target: Target) -> list[Dim]:
    """The counters of the loops around a node."""
    return [*_iterations(target.parent), target.counter] if target.parent else []


def _drawn(graph: Graph, node: Call, distribution: str, shape: Sequence[Dim]) -> Wire:
    counters = [node.target.dim_wire(counter) for counter in _iterations(node.target)]
    return graph.noise(shape, _seed(graph, node), distribution, counters)


def _result_type(node: Call, default: np.dtype) -> np.dtype:
    return dtype_of(node["dtype"]) if node.has("dtype") else default


@rule("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(graph: Graph, node: Call) -> Wire:
    shape, given = (
        (node.shape(), node.wire().dtype) if node.op.endswith("Like") else (node.ints("shape"), FLOAT)
    )
    if (dtype := _result_type(node, given)).kind != "f":
        raise ModelError(f"{node.op} gives floats, not {dtype}")
    if "Normal" in node.op:
        return graph.cast(_drawn(graph, node, "normal", shape), dtype) * node["scale"] + node["mean"]
    return (
        graph.cast(_drawn(graph, node, "uniform", shape), dtype) * (node["high"] - node["low"]) + node["low"]
    )


@rule("Bernoulli")
def bernoulli(graph: Graph, node: Call) -> Wire:
    chance = node.wire()
    drawn = graph.cast(_drawn(graph, node, "uniform", chance.shape), chance.dtype)
    return graph.cast(drawn < chance, _result_type(node, chance.dtype))


@rule("Multinomial")
def multinomial(graph: Graph, node: Call) -> Wire:
    """Each sample is the number of classes that lie wholly below a uniform draw."""
    logits = node.wire()
    if logits.rank != 2:
        raise ModelError(f"Multinomial takes [batch, class], not {logits.fact}")
    batch, classes = logits.shape
    totals = graph.unsqueeze(graph.cumsum(graph.softmax(logits, 1), 1), 1)  # [batch, 1, class]
    drawn = graph.cast(_drawn(graph, node, "uniform", (batch, node["sample_size"], 1)), logits.dtype)
    below = totals < drawn * graph.slice(totals, 2, classes - 1, 1)
    return graph.reduce("sum", graph.cast(below, dtype_of(node["dtype"])), [2], keepdims=False)
