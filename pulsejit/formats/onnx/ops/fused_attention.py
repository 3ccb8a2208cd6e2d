"""onnxruntime's attention ops, as the standard `Attention` and `RotaryEmbedding` that came after them."""

from collections.abc import Sequence
from itertools import accumulate

from pulsejit.errors import ModelError
from pulsejit.formats.onnx.call import Call, runtime_rule
from pulsejit.formats.onnx.schemas import Declaration
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim

_STANDARD_OPSET = 23
_ATTRIBUTES: dict[str, Declaration] = {
    "num_heads": int,
    "unidirectional": 0,
    "scale": 0.0,  # stands for 1 / sqrt(head size)
    "mask_filter_value": -10000.0,
}


def _pieces(x: Wire, widths: Sequence[Dim]) -> list[Wire]:
    starts = accumulate(widths, initial=0)
    return [x.graph.slice(x, -1, start, width) for start, width in zip(starts, widths)]


def _bias_of_mask(node: Call, mask: Wire, batch: Dim, key_count: Dim) -> Wire:
    """A mask gives each signal's length, or marks the visible keys, for all queries or for each."""
    graph = mask.graph
    if mask.rank == 1 and mask.shape[0] == batch:
        visible = graph.range(0, key_count) < graph.along(graph.cast(mask, "int64"), 0, 4)
    elif mask.rank in (2, 3):
        visible = graph.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    else:
        raise ModelError(f"{node.op} with a mask of {mask.fact} is not supported")
    return graph.where(visible, graph.const(0.0), node["mask_filter_value"])


def _attended(
    node: Call, operands: Sequence[Wire], mask: Wire | None, past: Sequence[Wire]
) -> tuple[Wire, ...]:
    """The result, and the keys and values with their past. `operands` are the queries, keys and values."""
    if node.has("past_sequence_length") or node.get("past_present_share_buffer"):
        raise ModelError(f"{node.op} whose past and present share one buffer is not supported")
    queries, keys, _ = operands
    bias = node.optional("attention_bias")
    if mask:
        key_count = keys.shape[-2] + (past[0].shape[2] if past else 0)
        hidden = _bias_of_mask(node, mask, queries.shape[0], key_count)
        bias = bias + hidden if bias else hidden
    heads = node["num_heads"]
    attributes = {"q_num_heads": heads, "kv_num_heads": heads, "is_causal": node["unidirectional"]}
    attributes |= {"scale": node["scale"]} if node["scale"] else {}
    return node.delegate("Attention", [*operands, bias, *past], attributes, _STANDARD_OPSET)[:3]


@runtime_rule(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? past_sequence_length?",
    **_ATTRIBUTES,
)
def multi_head_attention(graph: Graph, node: Call) -> tuple[Wire, ...]:
    if not node.has("value"):
        raise ModelError("MultiHeadAttention with packed queries, keys or values is not supported")
    operands = [node.wire(name) for name in ("query", "key", "value")]
    if node.has("bias"):
        # Keys and values that are already split into heads have had their bias added.
        width = operands[0].shape[-1]
        biases = _pieces(node.wire("bias"), [width, width, node.shape("bias")[0] - 2 * width])
        operands = [x + bias if x.rank == 3 else x for x, bias in zip(operands, biases)]
    past = [node.wire("past_key"), node.wire("past_value")] if node.has("past_key") else []
    return _attended(node, operands, node.optional("key_padding_mask"), past)


@runtime_rule(
    "Attention", "input weights bias? mask_index? past? attention_bias? past_sequence_length?",
    **_ATTRIBUTES, qkv_hidden_sizes=list[int], do_rotary=0, rotary_embedding_dim=0, past_present_share_buffer=0,
)  # fmt: skip
def projected_attention(graph: Graph, node: Call) -> tuple[Wire, ...]:
    """One product gives the queries, keys and values. `past` and the second output stack the keys on the values."""
    node.choice("do_rotary", 0)
    projected = node.plus("bias", graph.matmul(node.wire("input"), node.wire("weights")))
    widths = node.get("qkv_hidden_sizes") or [dims.floordiv(projected.shape[-1], 3)] * 3
    stacked = node.optional("past")
    past = [graph.squeeze(graph.slice(stacked, 0, side, 1), 0) for side in (0, 1)] if stacked else []
    y, *present = _attended(node, _pieces(projected, widths), node.optional("mask_index"), past)
    if not node.wants_more_outputs():
        return (y,)
    return y, graph.concat([graph.unsqueeze(side, 0) for side in present], 0)


@runtime_rule(
    "RotaryEmbedding", "input position_ids cos_cache sin_cache",
    interleaved=0, num_heads=0, rotary_embedding_dim=0, is_packed_batching=0, scale=1.0,
)  # fmt: skip
def rotary_embedding(graph: Graph, node: Call) -> Wire:
    """A single position is that of the first frame. Without `num_heads`, the tables' width gives a head's."""
    node.choice("is_packed_batching", 0)
    node.choice("scale", 1.0)
    x, positions, cos, sin = node.wire("input"), *node.inputs[1:4]
    if len(node.shape("position_ids")) < 2:
        positions = graph.unsqueeze(graph.range(0, x.shape[-2]) + node.wire("position_ids"), 0)
    heads = node["num_heads"] or dims.floordiv(x.shape[-1], 2 * node.shape("cos_cache")[-1])
    attributes = {name: node[name] for name in ("interleaved", "rotary_embedding_dim")} | {"num_heads": heads}
    return node.delegate("RotaryEmbedding", [x, cos, sin, positions], attributes, _STANDARD_OPSET)
