"""Matrix products and Einsum."""

import re
import string

from pulsejit.errors import ModelError
from pulsejit.formats.functions import positions_along
from pulsejit.formats.onnx.call import Call, rule
from pulsejit.formats.onnx.ops.pointwise import as_float
from pulsejit.graph import Graph, Wire


@rule("MatMul")
def matmul(graph: Graph, node: Call) -> Wire:
    return graph.matmul(*node.wires())


@rule("Gemm")
def gemm(graph: Graph, node: Call) -> Wire:
    a, b = node.wire(0), node.wire(1)
    a = graph.move_axis(a, -1, -2) if node["transA"] and a.rank > 1 else a
    y = graph.matmul(a, graph.transpose(b, (1, 0) if node["transB"] else (0, 1)))
    total = _scaled(graph, y, node["alpha"])
    if node.has(2) and node["beta"] != 0:
        bias = _scaled(graph, node.wire(2), node["beta"])
        total = total + bias if total.dtype == bias.dtype else as_float(graph, total) + as_float(graph, bias)
    return graph.cast(total, y.dtype)


def _scaled(graph: Graph, x: Wire, factor: float) -> Wire:
    return x if factor == 1 else as_float(graph, x) * factor


@rule("Einsum")
def einsum(graph: Graph, node: Call) -> Wire:
    wires = node.wires()
    terms, result = _spelled_out(node["equation"], [wire.rank for wire in wires])
    (x, labels), *others = (_without_repeats(graph, wire, term) for wire, term in zip(wires, terms))
    for index, (other, right) in enumerate(others):
        later = result + "".join(term for _, term in others[index + 1 :])
        needed = "".join(dict.fromkeys(label for label in later if label in labels + right))
        x, labels = graph.einsum(f"{labels},{right}->{needed}", x, other), needed
    x = graph.reduce("sum", x, [axis for axis, label in enumerate(labels) if label not in result], False)
    return graph.transpose(x, map([label for label in labels if label in result].index, result))


def _spelled_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of any ellipsis."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", term) for term in (*terms, result))
    if not well_formed or len(terms) != len(ranks):
        raise ModelError(f"the equation {equation!r} does not fit {len(ranks)} operands")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [max(0, rank - len(term) + 3) if "..." in term else 0 for term, rank in zip(terms, ranks)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in set(operands) if c.isalpha() and operands.count(c) == 1))
    terms = [term.replace("...", spare[:count][::-1]) for term, count in zip(terms, hidden)]
    if [*map(len, terms)] != ranks:
        raise ModelError(f"the equation {equation!r} does not fit operands of ranks {ranks}")
    return terms, result.replace("...", spare[: max(hidden)][::-1])


def _without_repeats(graph: Graph, x: Wire, labels: str) -> tuple[Wire, str]:
    """Take the diagonal wherever a label occurs twice."""
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) != axis:
            x = graph.take(x, positions_along(x, first), axis)
            x, labels = graph.squeeze(x, axis), labels[:axis] + labels[axis + 1 :]
    return x, labels
