"""The ops that NNEF or tract has a word for, which the reader turns back into the same op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pulsejit.formats.nnef.operations.pointwise import FUNCTION_OF
from pulsejit.formats.nnef.operations.reductions import REDUCTION_OF
from pulsejit.graph import Node, Op, Wire, dims
from pulsejit.graph.composite import Conv, CumSum, Pool, Softmax
from pulsejit.graph.compute import Cast, DimValue, Einsum, Map, Reduce
from pulsejit.graph.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from pulsejit.graph.op import BOOL, FLOAT, Fact
from pulsejit.graph.pulsed import Delay

BORDER_OF = {"constant": "constant", "edge": "replicated", "reflect": "reflect"}


@dataclass(frozen=True)
class Operand:
    """Stands for a node's input among the arguments of a Call."""

    index: int


@dataclass(frozen=True)
class Call(Op):
    """An NNEF invocation. Its unnamed arguments are by default the node's inputs."""

    name: str
    named: Mapping[str, object]
    unnamed: Sequence[object] | None = None
    results: Fact | tuple[Fact, ...] = ()

    def infer(self, *facts: Fact) -> Fact | tuple[Fact, ...]:
        return self.results


def datum_type(dtype: np.dtype) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def _first(table: dict[str, str], meaning: str) -> str | None:
    return next((name for name, value in table.items() if value == meaning), None)


def _pointwise(function: str, dtype: np.dtype) -> str | None:
    if function in ("and", "or", "xor", "not") and dtype != BOOL:
        return f"tract_core_bit{function}"
    if function in ("min", "max", "equal") and dtype == BOOL:
        return None
    return "select" if function == "where" else _first(FUNCTION_OF, function)


def are_widths(pads: Sequence[tuple[dims.Dim, dims.Dim]]) -> bool:
    return all(isinstance(width, int) and width >= 0 for pair in pads for width in pair)


def adds_bias(node: Node, readers: Mapping[Wire, list[Node | None]]) -> bool:
    """Whether `node` can be the third argument of the `conv` before it, where tract expects a bias."""
    if node.op != Map("add") or type(node.inputs[0].op) is not Conv or not spelling(node.inputs[0].node):
        return False
    y, bias = node.inputs
    return readers[y] == [node] and bias.shape == (1, y.shape[1], *[1] * (y.rank - 2))


def spelling(node: Node) -> Call | None:
    op, operands = node.op, [Operand(index) for index in range(len(node.inputs))]
    x, result = (node.inputs or node.outputs)[-1].fact, node.outputs[0].fact
    match op:
        case Call():
            return op
        case Map() if name := _pointwise(op.function, x.dtype):
            return Call(name, {})
        case Cast():
            return Call("tract_core_cast", {"to": datum_type(op.dtype)})
        case DimValue():
            return Call("tract_core_cast", {"to": "i64"}, [op.value])
        case Einsum():
            equation = f"{op.left},{op.right}->{op.result}"
            return Call("tract_core_einsum", {"expr": equation, "acc": datum_type(x.dtype)}, [operands])
        case Reduce() if x.dtype != BOOL and (name := _first(REDUCTION_OF, op.kind)):
            return Call(name, {"axes": list(op.over)})
        case Transpose():
            return Call("transpose", {"axes": list(op.order)})
        case Reshape() if op.count == 0:
            return Call("unsqueeze", {"axes": [*range(op.axis, op.axis + len(op.extents))]})
        case Reshape() if not op.extents:
            return Call("squeeze", {"axes": [*range(op.axis, op.axis + op.count)]})
        case Reshape():
            return Call("reshape", {"shape": list(op.extents), "axis_start": op.axis, "axis_count": op.count})
        case Broadcast():
            return Call("tract_core_broadcast", {"shape": list(result.shape)})
        case Concat():
            return Call("concat", {"axis": op.axis}, [operands])
        case Slice(step=1) if op.count != 0 and not dims.symbols(op.start, op.count, x.shape[op.axis]):
            return Call("slice", {"axes": [op.axis], "begin": [op.start], "end": [op.start + op.count]})
        case Slice(step=1):  # unlike `slice`, this one does not clamp
            ends = [op.start, dims.dim(op.start + op.count)]
            return Call("tract_core_dyn_slice", {"axis": op.axis, "len": op.count}, [*operands, *ends])
        case Pad() if x.dtype == FLOAT and op.mode in BORDER_OF and not op.symbols():
            padding = [(op.before, op.after) if axis == op.axis else (0, 0) for axis in range(x.rank)]
            return Call("pad", {"padding": padding, "border": BORDER_OF[op.mode], "value": float(op.value)})
        case Conv() if are_widths(op.pads) and x.dtype == FLOAT:
            geometry = {"padding": list(op.pads), "stride": list(op.strides), "dilation": list(op.dilations)}
            return Call("conv", {**geometry, "groups": op.groups})
        case Pool() if are_widths(op.pads) and x.dtype == FLOAT and op.kind in ("max", "sum"):
            sizes = {"size": op.kernel, "stride": op.strides, "dilation": op.dilations}
            named: dict[str, object] = {key: [1, 1, *values] for key, values in sizes.items()}
            named |= {"padding": [(0, 0), (0, 0), *op.pads], "border": "ignore"}
            return Call("max_pool" if op.kind == "max" else "box", named)
        case Softmax():
            return Call("softmax", {"axes": [op.axis]})
        case CumSum():
            return Call("tract_core_cumsum", {"axis": op.axis, "exclusive": False, "reverse": op.reverse})
        case Delay(fill=0):
            return Call("tract_pulse_delay", {"axis": op.axis, "delay": op.delay, "overlap": op.overlap})
    return None
