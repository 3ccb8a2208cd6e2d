"""A plan as text. Offsets and strides count elements, and addresses count bytes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pulsejit.artifact.formula import Formula
from pulsejit.graph.op import Fact
from pulsejit.lower.calls import Call, TiledNest
from pulsejit.lower.expressions import (
    Apply,
    Buffer,
    Expression,
    Fold,
    Literal,
    Load,
    Lookup,
    LoopIndex,
    RingPlace,
    parts,
)
from pulsejit.lower.plan import Plan
from pulsejit.lower.statements import (
    CheckIndices,
    Evaluate,
    Loop,
    OverlapAdding,
    Padding,
    Scanning,
    Statement,
)

_INDENT = "    "
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_INDEX_NAMES = {Scanning: ("frame",), Padding: ("place", "source"), OverlapAdding: ("term", "start")}


def listing(plan: Plan) -> str:
    """The buffers of the state, and then each statement under the names of its nodes."""
    printer = _Printer(plan)
    body = list(printer.lines(plan.statements, ()))
    lines = [f"state of {plan.state_bytes} bytes, with scratch from {plan.scratch_address}"]
    for buffer, name in sorted(printer.names.items(), key=lambda item: item[0].address):
        if buffer.data is None:
            lines.append(f"{_INDENT}at {buffer.address}: {name} {Fact(buffer.dtype, (buffer.size,))}")
    return "\n".join(
        [*lines, f"weights of {plan.weights.size} bytes", "step", *(_INDENT + line for line in body)]
    )


def _formula(formula: Formula) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    operator, left, right = formula[0], _formula(formula[1]), _formula(formula[2])
    return f"{operator}({left}, {right})" if operator.isalpha() else f"({left} {operator} {right})"


def _bare(expression: Expression[Load], text: Mapping[Expression[Load], str]) -> str:
    """Without the brackets around an operator and its operands."""
    whole = text[expression]
    return whole[1:-1] if isinstance(expression, Apply) and whole.startswith("(") else whole


def _ranges(letter: str, extents: Sequence[int]) -> str:
    return ", ".join(f"{letter}{axis} < {extent}" for axis, extent in enumerate(extents))


def _tiles(calls: Sequence[Call]) -> str:
    return ", ".join(call.kernel.name for call in calls)


class _Printer:
    """Scratch buffers are called t0, t1 and so on, and constants w0, w1."""

    def __init__(self, plan: Plan) -> None:
        self.names = {buffer: name for ports in (plan.inputs, plan.outputs) for name, buffer in ports.items()}
        self.names |= {memory.buffer: memory.layout.name for memory in plan.memories}
        self._numbered: Counter[str] = Counter()

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            letter = "t" if buffer.data is None else "w"
            self.names[buffer] = f"{letter}{self._numbered[letter]}"
            self._numbered[letter] += 1
        return self.names[buffer]

    def lines(
        self, statements: Sequence[Statement[TiledNest]], indices: tuple[Sequence[str], ...]
    ) -> Iterator[str]:
        """`indices` has the names that each enclosing loop gives its body."""
        for statement in statements:
            origins = statement.nest.origins if isinstance(statement, TiledNest) else statement.origins
            comment = f"  # {', '.join(origins)}"
            match statement:
                case Evaluate():
                    yield f"{self._name(statement.target)}[0] = {_formula(statement.formula)}{comment}"
                case CheckIndices():
                    yield f"check {self._name(statement.indices)} against {statement.size} entries{comment}"
                case Loop(kind, depth, body):
                    names = [f"{name}{depth}" for name in _INDEX_NAMES[type(kind)]]
                    fields = ", ".join(f"{name}={_formula(value)}" for name, value in vars(kind).items())
                    note = ", lanes interleaved" if statement.interleaved else ""
                    yield f"for {', '.join(names)} in {type(kind).__name__}({fields}){note}:{comment}"
                    yield from (_INDENT + line for line in self.lines(body, (*indices, names)))
                case TiledNest(nest, calls, shared_calls):
                    note = f"; in a pool, {_tiles(shared_calls)}" if shared_calls else ""
                    loops = f"for {_ranges('i', nest.extents)}" if nest.extents else "once"
                    yield f"{loops} ({_tiles(calls)}{note}):{comment}"
                    yield from (_INDENT + line for line in self._stores(statement, indices))

    def _stores(self, tiled: TiledNest, indices: Sequence[Sequence[str]]) -> Iterator[str]:
        """A value that is needed twice gets a line and a name of its own."""
        nest, found = tiled.nest, parts(tiled.nest.values)
        uses = Counter(
            [*nest.values, *(x for part in found if isinstance(part, Apply) for x in part.operands)]
        )
        inside_fold = parts([nest.fold.operand]) if nest.fold else []
        text: dict[Expression[Load], str] = {}
        named = 0
        for part in found:
            match part:
                case Literal():
                    text[part] = f"{part.value:.9g}" if part.dtype.kind == "f" else str(part.value)
                case Load():
                    text[part] = self._load(part, indices)
                case Lookup():
                    text[part] = self._load(part.table, indices, (f"clamp({text[part.index]})", part.stride))
                case Fold():
                    function = {"add": "sum", "mul": "product"}.get(part.function, part.function)
                    text[part] = f"{function}({_bare(part.operand, text)} for {_ranges('k', part.extents)})"
                case Apply(function, dtype, operands):
                    arguments = [text[operand] for operand in operands]
                    if function in _INFIX:
                        text[part] = f"({f' {_INFIX[function]} '.join(arguments)})"
                    else:
                        text[part] = (
                            f"{dtype.name if function == 'cast' else function}({', '.join(arguments)})"
                        )
            if uses[part] > 1 and not isinstance(part, Load | Literal):
                yield f"v{named}{'(k)' if part in inside_fold else ''} = {text[part]}"
                text[part], named = f"v{named}", named + 1
        for target, value in zip(nest.targets, nest.values):
            yield f"{self._load(target, indices)} = {_bare(value, text)}"

    def _load(self, load: Load, indices: Sequence[Sequence[str]], *more: tuple[str, int]) -> str:
        terms = [(_frame(shift.frame, indices), shift.stride) for shift in load.shifts]
        terms += [(f"i{axis}", stride) for axis, stride in enumerate(load.strides)]
        terms += [(f"k{axis}", stride) for axis, stride in enumerate(load.depth)]
        products = [name if stride == 1 else f"{stride}*{name}" for name, stride in (*terms, *more) if stride]
        offset = [str(load.offset)] if load.offset or not products else []
        return f"{self._name(load.buffer)}[{' + '.join(offset + products)}]"


def _frame(frame: LoopIndex | RingPlace, indices: Sequence[Sequence[str]]) -> str:
    if isinstance(frame, LoopIndex):
        return indices[frame.depth][frame.number]
    return f"{frame.kernel.__name__}(step, {', '.join(map(str, frame.arguments))})"
