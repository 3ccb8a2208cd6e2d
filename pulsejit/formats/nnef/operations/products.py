"""Matrix products."""

import string

from pulsejit.errors import ModelError
from pulsejit.formats.nnef.interpreter import Interpreter, operation
from pulsejit.formats.nnef.operations.sources import dtype_of
from pulsejit.graph import Wire
from pulsejit.graph.op import common_extent


@operation()
def matmul(nnef: Interpreter, A: Wire, B: Wire, transposeA: bool = False, transposeB: bool = False) -> Wire:
    if A.rank != B.rank or A.rank < 2:
        raise ModelError(f"cannot multiply the matrices {A.fact} and {B.fact}")
    common_extent([A.shape[-2 if transposeA else -1], B.shape[-1 if transposeB else -2]], broadcast=False)
    batch = string.ascii_uppercase[: A.rank - 2]
    left, right = "km" if transposeA else "mk", "nk" if transposeB else "kn"
    return nnef.graph.einsum(f"{batch}{left},{batch}{right}->{batch}mn", A, nnef.graph.cast(B, A.dtype))


@operation()
def linear(nnef: Interpreter, input: Wire, filter: Wire, bias: object = 0.0) -> Wire:
    return nnef.tensor(nnef.apply("add", matmul(nnef, input, filter, transposeB=True), bias))


@operation()
def tract_core_einsum(nnef: Interpreter, inputs: list[Wire], expr: str, acc: str, output: str = "") -> Wire:
    graph, (operands, arrow, result) = nnef.graph, expr.replace(" ", "").partition("->")
    terms, wires = operands.split(","), [graph.cast(wire, dtype_of(acc)) for wire in inputs]
    if not arrow or output or len(terms) != len(wires):
        raise ModelError(f"the equation {expr!r} does not fit {len(wires)} operands that are not quantised")
    if len(wires) == 1:
        terms, wires = [*terms, ""], [*wires, graph.const(1, wires[0].dtype)]
    labels, total = terms[0], wires[0]
    for index in range(1, len(wires)):
        wanted = dict.fromkeys(result + "".join(terms[index + 1 :]))
        remaining = "".join(label for label in wanted if label in labels + terms[index])
        labels, total = remaining, graph.einsum(f"{labels},{terms[index]}->{remaining}", total, wires[index])
    # A label that only the result has is a new axis of extent 1.
    return graph.unsqueeze(total, *(axis for axis, label in enumerate(result) if label not in labels))
