"""`NAME_end`, which does for a C host what `Stream.flush` does with `runtime.lengths`."""

from typing import Any

from llvmlite import ir

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.artifact.formula import ENDLESS, Formula
from pulsejit.codegen.formulas import compute
from pulsejit.codegen.library import I64, word
from pulsejit.export.library.emitting import loop, require
from pulsejit.runtime import lengths


def emit_end(b: ir.IRBuilder, artifact: Artifact) -> None:
    """The function's body. Nothing is stored until every check has passed."""
    state, input_frames, output_frames = b.function.args
    require(b, b.load(word(b, state, abi.LENGTH), typ=I64), "==", I64(ENDLESS))
    turn = b.load(word(b, state, abi.STEPS_RUN), typ=I64)
    totals = [
        (port, b.load(word(b, input_frames, index), typ=I64))
        for index, port in enumerate(artifact.inputs)
        if port.frames
    ]
    length = I64(0)
    for port, total in totals:
        require(b, total, ">=", b.mul(b.sub(turn, I64(artifact.lead)), I64(port.frames)))
        length = _value(b, ("max", "old", "new"), old=length, new=_solve(b, port, total))
    require(b, length, "<", I64(ENDLESS))
    for port, total in totals:
        require(b, _value(b, port.total, length=length), "==", total)
    for slack, exact, _ in artifact.requirements:
        require(b, _value(b, slack, length=length), "==" if exact else ">=", I64(0))

    b.store(length, word(b, state, abi.LENGTH))
    for index, port in enumerate(artifact.outputs):
        b.store(_value(b, port.total, length=length), word(b, output_frames, index))
    left = b.sub(_value(b, lengths.steps_in_all(artifact), length=length), turn)
    b.ret(_value(b, ("max", 1, "left"), left=left))


def _value(b: ir.IRBuilder, formula: Formula, **variables: Any) -> Any:
    return compute(b, formula, variables.__getitem__)


def _solve(b: ir.IRBuilder, port: Port, total: Any) -> Any:
    """The least length that gives `port` its `total` frames, by bisection."""

    def halve(low: Any, high: Any) -> list[Any]:
        middle = b.lshr(b.add(low, high), I64(1))
        short = b.icmp_signed("<", _value(b, port.length, length=middle), total)
        return [b.select(short, b.add(middle, I64(1)), low), b.select(short, high, middle)]

    return loop(b, [I64(0), I64(ENDLESS)], lambda low, high: b.icmp_signed("<", low, high), halve)[0]
