"""Finding the usual activations in their primitives again. onnxruntime is slow at a choice for each element."""

from collections.abc import Callable

from pulsejit.export.onnx.layer import Layer, operands
from pulsejit.graph import Graph, Wire
from pulsejit.graph.compute import Map, Reduce
from pulsejit.graph.op import FLOAT, Fact
from pulsejit.passes.simplify.declutter import uniform_value

_Found = tuple[str, list[Wire], dict[str, int | float]] | None  # ONNX's op, its inputs and its attributes


def as_activation(graph: Graph, op: Map, *inputs: Wire) -> Wire | None:
    result = op.infer(*(wire.fact for wire in inputs))
    finders: dict[str, Callable[..., _Found]] = {"max": _relu, "where": _rectifier, "div": _softmax}
    finder = finders.get(op.function)
    found = finder(*inputs) if finder and result.dtype == FLOAT else None
    if not found or found[1][0].shape != result.shape:
        return None
    kind, arguments, attributes = found
    return graph.add(Layer.of(kind, Fact(FLOAT, result.shape), **attributes), *arguments)[0]


def _relu(x: Wire, floor: Wire) -> _Found:
    return ("Relu", [x], {}) if uniform_value(floor) == 0 else None


def _rectifier(condition: Wire, if_true: Wire, if_false: Wire) -> _Found:
    """x where it is positive, and elsewhere a multiple of x or of expm1(x)."""
    match operands(condition, "less"):
        case (x, zero) if x is if_false and uniform_value(zero) == 0:
            below = if_true
        case (zero, x) if x is if_true and uniform_value(zero) == 0:
            below = if_false
        case _:
            return None
    curve, factor = operands(below, "mul") or (below, None)
    slope = 1.0 if factor is None else uniform_value(factor)
    if operands(curve, "expm1") == (x,) and slope is not None:
        return "Elu", [x], {"alpha": slope}
    if curve is not x or factor is None:
        return None
    return ("PRelu", [x, factor], {}) if slope is None else ("LeakyRelu", [x], {"alpha": slope})


def _softmax(weights: Wire, total: Wire) -> _Found:
    if not isinstance(total.op, Reduce) or total.node.inputs != (weights,) or not operands(weights, "exp"):
        return None
    axes = total.op.over
    match operands(weights.node.inputs[0], "sub"):
        case (x, peak) if peak.op == Reduce("max", axes) and peak.node.inputs == (x,):
            is_sum = total.op.kind == "sum" and len(axes) == 1
            return ("Softmax", [x], {"axis": axes[0]}) if is_sum else None
    return None
