"""Softmax, and the attention operations of tract_transformers."""

import math

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.graph import Wire
from pulsejit.graph.composite import DiagGather
from pulsejit.graph.dims import Dim
from pulsejit.graph.op import BOOL


def _shifted(nnef: Interpreter, x: Wire, axes: list[int]) -> tuple[Wire, Wire, Wire]:
    """`x` less its maximum, the exponential of that, and its sum."""
    shifted = x - nnef.graph.reduce("max", x, axes)
    weights = nnef.graph.map("exp", shifted)
    return shifted, weights, nnef.graph.reduce("sum", weights, axes)


@operation("softmax", "tract_core_softmax")
def softmax(nnef: Interpreter, x: Wire, axes: list[int] | None = None, exp: object = None) -> Wire:
    """`exp` names an approximation of the exponential; as in tract, the accurate one serves for all."""
    axes = [1] if axes is None else axes
    if len(axes) == 1:
        return nnef.graph.softmax(x, axes[0])
    _, weights, total = _shifted(nnef, x, axes)
    return weights / total


@operation()
def tract_core_log_softmax(nnef: Interpreter, x: Wire, axes: list[int]) -> Wire:
    shifted, _, total = _shifted(nnef, x, axes)
    return shifted - nnef.graph.map("log", total)


@operation("tract_transformers_scaled_masked_softmax")
def masked_softmax(
    nnef: Interpreter, input: Wire, mask: Wire | None, scale: float, post_softmax_mask: bool = False
) -> Wire:
    graph, scores = nnef.graph, input * scale
    if mask is not None:
        scores = graph.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    weights = graph.softmax(scores)
    return graph.where(mask, weights, 0) if post_softmax_mask and mask is not None else weights


@operation()
def tract_transformers_sdpa(
    nnef: Interpreter, q: Wire, k: Wire, v: Wire, mask: Wire | None = None, scale: float | None = None,
    datum_type: str = "", acc_datum_type: str = "", is_causal: bool = False,
) -> Wire:  # fmt: skip
    """The datum types are those of tract's own arithmetic; the result has the operands' type."""
    graph = nnef.graph
    if q.rank not in (3, 4) or not q.rank == k.rank == v.rank or (is_causal and mask is not None):
        raise ModelError("attention takes operands of rank 3 or 4, and either a mask or is_causal")
    queries, keys = q.shape[-2], k.shape[-2]
    if is_causal:
        mask = graph.range(0, keys) <= graph.unsqueeze(graph.range(keys - queries, queries), 1)
    grouped = q.rank == 4 and q.shape[1] != k.shape[1]
    if grouped:  # neighbouring query heads share a key head
        q, k, v = (graph.split_axis(x, 1, k.shape[1], -1) for x in (q, k, v))
        if mask is not None and mask.rank == 4:
            mask = graph.split_axis(mask, 1, 1 if mask.shape[1] == 1 else k.shape[1], -1)
    scores = graph.matmul(q, graph.move_axis(k, -1, -2))
    scale = nnef.convert(q.shape[-1], int) ** -0.5 if scale is None else scale
    result = graph.matmul(masked_softmax(nnef, scores, mask, scale), v)
    return graph.merge_axes(result, 1) if grouped else result


@operation()
def tract_transformers_apply_rope(nnef: Interpreter, input: Wire, cos: Wire, sin: Wire) -> Wire:
    first, second = nnef.graph.chunks(input, -1, 2)
    return input * cos + nnef.graph.concat([-second, first], -1) * sin


@operation()
def tract_transformers_diag_gather(nnef: Interpreter, input: Wire, offset: Dim, out_len: Dim) -> Wire:
    return nnef.graph.add(DiagGather(offset, out_len), input)
