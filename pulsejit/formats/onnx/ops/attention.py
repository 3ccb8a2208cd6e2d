"""Attention and rotary positions. Masks are formulas of Ranges, which is how a band is recognised."""

import math
import operator
from functools import reduce

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.indexing import gather
from pulsejit.formats.onnx.ops.layout import repeat
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL


def _by_head(graph: Graph, node: Call, x: Wire, heads: str) -> Wire:
    """[batch, head, position, feature]"""
    if x.rank == 4:
        return x
    if x.rank != 3 or not node.get(heads):
        raise ModelError(f"{node.op} takes four axes, or three and {heads}, not {x.fact}")
    return graph.transpose(graph.split_axis(x, 2, node[heads], -1), (0, 2, 1, 3))


def _like(graph: Graph, y: Wire, given: Wire) -> Wire:
    return y if given.rank == 4 else graph.merge_axes(graph.transpose(y, (0, 2, 1, 3)), 2)


@rule("Attention")
def attention(graph: Graph, node: Call) -> tuple[Wire, ...]:
    queries = _by_head(graph, node, node.wire("Q"), "q_num_heads")
    keys, values = (_by_head(graph, node, node.wire(name), "kv_num_heads") for name in "KV")
    past = node.shape("past_key")[2] if node.has("past_key") else 0
    if node.has("past_key"):
        keys = graph.concat([node.wire("past_key"), keys], 2)
        values = graph.concat([node.wire("past_value"), values], 2)
    sharing = dims.floordiv(queries.shape[1], keys.shape[1])
    scale = node["scale"] if node.has("scale") else 1 / math.sqrt(queries.shape[3])
    raw = graph.einsum("bhid,bhjd->bhij", queries * scale, repeat(graph, keys, 1, sharing))
    capped = graph.map("tanh", raw / node["softcap"]) * node["softcap"] if node["softcap"] > 0 else raw
    masked = _masked(graph, node, capped, past)
    weights = graph.softmax(masked)
    unaligned = node.get("left_window_size", -1) >= 0 and queries.shape[2] + past != keys.shape[2]
    if node.has("attn_mask") or node.has("nonpad_kv_seqlen") or unaligned:
        # The mask alone says that a row has no key: a NaN in its query would hide that in its scores.
        bias = _masked(graph, node, graph.full((1, 1, *capped.shape[2:]), 0, capped.dtype), past)
        keyless = graph.map("equal", graph.reduce("max", bias, [3]), -math.inf)
        weights = graph.where(keyless, 0, weights)
    y = graph.einsum("bhij,bhjd->bhid", graph.cast(weights, values.dtype), repeat(graph, values, 1, sharing))
    stage = (raw, capped, masked, weights)[node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return _like(graph, y, node.wire("Q")), keys, values, stage


def _with_given_mask(graph: Graph, node: Call, scores: Wire) -> Wire:
    mask, columns = node.wire("attn_mask"), scores.shape[3]
    # From opset 24 a mask that is too short hides the remaining keys. Before, it broadcasts.
    if node.opset >= 24 and mask.rank and not dims.may_match(mask.shape[-1], columns):
        hidden = False if mask.dtype == BOOL else -math.inf
        mask = graph.pad(mask, -1, 0, columns - mask.shape[-1], value=hidden)
    if mask.dtype == BOOL:
        return graph.where(mask, scores, -math.inf)
    return scores + graph.cast(mask, scores.dtype)


def _masked(graph: Graph, node: Call, scores: Wire, past: Dim) -> Wire:
    rows, columns = scores.shape[2:]
    scores = _with_given_mask(graph, node, scores) if node.has("attn_mask") else scores
    query, key = graph.unsqueeze(graph.range(past, rows), 1), graph.range(0, columns)
    allowed: list[Wire] = []
    if node.has("nonpad_kv_seqlen"):
        lengths = graph.along(node.wire("nonpad_kv_seqlen"), 0, 4)
        query = query + (lengths - graph.dim_value(rows))
        allowed.append(key < lengths)
    behind = node.get("left_window_size", -1)
    ahead = 0 if node["is_causal"] else node.get("right_window_size", -1)
    if behind >= 0:
        allowed.append(query - key <= behind)
    if ahead >= 0:
        allowed.append(key - query <= ahead)
    return graph.where(reduce(operator.and_, allowed), scores, -math.inf) if allowed else scores


@rule("RotaryEmbedding")
def rotary_embedding(graph: Graph, node: Call) -> Wire:
    x = _by_head(graph, node, node.wire(), "num_heads")
    width = node.get("rotary_embedding_dim") or x.shape[3]
    half, interleaved = dims.floordiv(width, 2), node["interleaved"]
    tables = [node.wire("cos_cache"), node.wire("sin_cache")]
    if node.has("position_ids"):
        tables = [gather(node.target, table, node.value("position_ids"), 0) for table in tables]
    cos, sin = (graph.unsqueeze(graph.slice(table, -1, 0, half), -3) for table in tables)
    real, imaginary = (
        graph.slice(x, 3, part, half, 2) if interleaved else graph.slice(x, 3, part * half, half)
        for part in (0, 1)
    )
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        parts = [graph.merge_axes(graph.concat([graph.unsqueeze(part, 4) for part in parts], 4), 3)]
    return _like(graph, graph.concat([*parts, graph.slice(x, 3, width, x.shape[3] - width)], 3), node.wire())
