"""Matrix products, einsum and attention."""

import math
import string
from collections.abc import Sequence

import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import (
    COMPOSITES,
    Call,
    composite,
    listed,
    rule,
)
from pulsejit.graph import Wire


@rule("matmul")
def matmul(call: Call, input: Wire, other: Wire) -> Wire:
    return call.graph.matmul(input, other)


@rule("linear")
def linear(call: Call, input: Wire, weight: Wire, bias: Wire | None = None) -> Wire:
    outer, features = string.ascii_uppercase[: input.rank - 1], "o" * (weight.rank - 1)
    y = call.graph.einsum(f"{outer}i,{features}i->{outer}{features}", input, weight)
    return y if bias is None else y + bias


@rule("einsum")
def einsum(call: Call, equation: str, *operands: Wire | Sequence[Wire], path: object = None) -> Wire:
    graph, wires = call.graph, listed(operands)
    *products, last = pairwise_equations(equation, [wire.rank for wire in wires])
    y, (labels, result) = wires[0], last.split("->")
    for product, wire in zip(products, wires[1:]):
        y = graph.einsum(product, y, wire)
    for label in set(labels):
        while labels.count(label) > 1:
            y, labels = _diagonal(y, labels, label)
    summed, kept = (
        [n for n, label in enumerate(labels) if label not in result],
        [a for a in labels if a in result],
    )
    return graph.transpose(graph.reduce("sum", y, summed, keepdims=False), [*map(kept.index, result)])


def _diagonal(x: Wire, labels: str, label: str) -> tuple[Wire, str]:
    """With one last axis in place of two that have the same label."""
    graph, pair = x.graph, (labels.index(label), labels.rindex(label))
    others, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
    if not isinstance(size, int):
        raise ModelError("an einsum cannot take a diagonal along time")
    flat = graph.merge_axes(graph.transpose(x, [*others, *pair]), -2)
    return graph.slice(flat, -1, 0, size, size + 1), "".join(labels[axis] for axis in others) + label


def pairwise_equations(equation: str, ranks: Sequence[int]) -> list[str]:
    """One for multiplying in each operand after the first, then one that sums and orders what is left."""
    (labels, *terms), result = _spelled_out(equation, ranks)
    if terms and any(len(set(term)) < len(term) for term in (labels, *terms)):
        raise ModelError(f"einsum {equation!r} takes a diagonal: take it first, with torch.diagonal")
    equations = []
    for index, term in enumerate(terms):
        needed = result + "".join(terms[index + 1 :])
        left = "".join(dict.fromkeys(label for label in needed if label in labels + term))
        equations.append(f"{labels},{term}->{left}")
        labels = left
    return [*equations, f"{labels}->{result}"]


def _spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with no "..." and with the result stated."""
    written, arrow, result = equation.replace(" ", "").partition("->")
    unused = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = written.split(",")
    elided = [unused[: rank - len(term.replace("...", ""))][::-1] for term, rank in zip(terms, ranks)]
    if not arrow:
        result = "..." + "".join(
            sorted(label for label in written if label.isalpha() and written.count(label) == 1)
        )
    terms = [term.replace("...", labels) for term, labels in zip(terms, elided)]
    return terms, result.replace("...", max(elided, key=len))


def _scaled_sum(input: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return (a @ b * alpha).add(input, alpha=beta) if beta else a @ b * alpha


@composite("cdist")
def distances(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: object = None) -> Tensor:
    if p != 2:
        return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    squares = x1.square().sum(-1, keepdim=True) - 2 * (x1 @ x2.mT) + x2.square().sum(-1).unsqueeze(-2)
    return squares.clamp(min=0).sqrt()


@composite("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (x / x.norm(dim=dim, keepdim=True).clamp(min=eps) for x in torch.broadcast_tensors(x1, x2))
    return (a * b).sum(dim)


@composite("scaled_dot_product_attention")
def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0,
    is_causal: bool = False, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        attn_mask = torch.arange(key.shape[-2]) <= torch.arange(query.shape[-2])[:, None]
    if attn_mask is not None:
        scores = (
            torch.where(attn_mask, scores, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
        )
    weights = torch.dropout(scores.softmax(-1), dropout_p, True)
    if attn_mask is not None and not is_causal:  # a query with no key gives zeros
        weights = torch.where(scores.amax(-1, keepdim=True) == -math.inf, 0, weights)
    return weights @ value


@composite("tensordot")
def tensordot(input: Tensor, other: Tensor, axes: Sequence[int], other_axes: Sequence[int]) -> Tensor:
    count, summed = len(axes), string.ascii_lowercase[: len(axes)]
    a, b = (
        input.movedim(tuple(axes), tuple(range(-count, 0))),
        other.movedim(tuple(other_axes), tuple(range(count))),
    )
    rest = string.ascii_uppercase[: other.ndim - count]
    return torch.einsum(f"...{summed},{summed}{rest}->...{rest}", a, b)


COMPOSITES.update(
    inner=lambda input, other: torch.tensordot(input, other, ([-1], [-1])),
    linalg_vecdot=lambda input, y, dim=-1: (input.conj() * y).sum(dim),
    pairwise_distance=lambda x1, x2, p=2, eps=1e-6, keepdim=False: (x1 - x2 + eps).norm(p, -1, keepdim),
    addmm=_scaled_sum,
    baddbmm=_scaled_sum,
    addmv=_scaled_sum,
    vdot=lambda input, other: (input.conj() * other).sum(),
    outer=lambda input, vec2: input[:, None] * vec2,
    bilinear=lambda input1, input2, weight, bias=None: (
        torch.einsum("...i,oij,...j->...o", input1, weight, input2) + (0 if bias is None else bias)
    ),
)
