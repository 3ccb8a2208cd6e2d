"""From a graph to an NNEF model that both pulsejit and tract can load.

An op that NNEF has no word for is a call to a fragment, with the op's fields as arguments. pulsejit
rebuilds the op from those; tract runs the fragment's body.
"""

import itertools
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats.contents import blaming
from pulsejit.formats.nnef import container, stand_ins, tensors
from pulsejit.formats.nnef.header import HEADER_FRAGMENT, PROPERTIES_FRAGMENT, VERSION_EXTENSION, Header
from pulsejit.formats.nnef.interpreter import OWN_PREFIX
from pulsejit.formats.nnef.spelling import Call, adds_bias, datum_type, spelling
from pulsejit.formats.nnef.stored import STORED_OPS, stored_fields
from pulsejit.formats.nnef.text import Names, literal
from pulsejit.formats.nnef.version import FORMAT_VERSION
from pulsejit.graph import Composite, Graph, Node, Wire, dims, settling
from pulsejit.graph.op import Const, Fact, State, as_tuple
from pulsejit.graph.pulsed import PulsePad
from pulsejit.graph.scan import Scan
from pulsejit.graph.timing import Schedule
from pulsejit.graph.wires import has_op

_UNSAVED = ("external_files", "rounding")  # notes that hold only for this copy of the model, or this compiler
_STORED_NAMES = {kind: name for name, kind in STORED_OPS.items()}
_GENERICS = {"f": "scalar", "b": "logical"}


def write(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write a `.nnef.tar`, a `.nnef.tgz`, or for any other name a folder."""
    with blaming(f"cannot write {path}"):
        document = _Document(graph)
        text = document.text()
    container.save(Path(path), text, document.tensors)


def _sketch(build: Callable[..., Wire | Sequence[Wire] | None], facts: Sequence[Fact]) -> Graph:
    """The graph that `build(graph, *inputs)` wires. It has no outputs if that gives None."""
    graph = Graph()
    results = build(graph, *(graph.input(f"in{i}", fact.shape, fact.dtype) for i, fact in enumerate(facts)))
    if results is not None:
        graph.outputs = {f"out{index}": wire for index, wire in enumerate(as_tuple(results))}
    return graph


class _Document:
    """The fragments and tensors of one file."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.tensors = graph, dict[str, bytes]()
        self.for_tract = not (graph.schedule and graph.schedule.lead)  # tract cannot run the lead by itself
        self._fragments: list[str] = []
        self._defined: dict[Hashable, str] = {}
        self._fragment_numbers = itertools.count()
        self._labels: dict[Const, str] = {}
        # A symbol must not be hidden by a fragment's parameter or result.
        taken = Names([f"{side}{index}" for side in ("in", "out") for index in range(256)])
        named = graph.symbols() | ({graph.schedule.symbol} if graph.schedule else set())
        self.identifiers = {name: taken.new(name) for name in sorted(named)}
        self.symbols = dict(self.identifiers)  # how the nodes' arguments spell each symbol

    def text(self) -> str:
        graph, body = self.graph, _Body(self, outermost=True)
        inputs = [body.names.new(name) for name in graph.inputs]
        outputs = [body.names.new(name) for name in graph.outputs]
        for name, wire in zip(inputs, graph.inputs.values()):
            shape, dtype = literal(list(wire.shape), self.identifiers), datum_type(wire.dtype)
            body.lines.append(f'{name} = tract_core_external(shape = {shape}, datum_type = "{dtype}");')
        silence = self._silence()
        fed = [self._settle(body, *port, silence) for port in zip(inputs, graph.inputs.values())]
        known = body.wire(graph, fed)
        for name, wire in zip(outputs, graph.outputs.values()):
            body.lines.append(f"{name} = {self._settle(body, known[wire], wire, silence, crop=True)};")
        self._define_header(known)
        if graph.schedule:
            self._define_tract_properties(graph.schedule)
        definition = _block(f"graph network({', '.join(inputs)}) -> ({', '.join(outputs)})", body.lines)
        return "\n\n".join(["version 1.0;", self._extensions(), *self._fragments, definition]) + "\n"

    def _define_header(self, known: Mapping[Wire, str]) -> None:
        graph = self.graph
        header = Header(
            tuple(graph.inputs),
            tuple(graph.outputs),
            tuple((identifier, name) for name, identifier in self.identifiers.items()),
            # Where a model's weights were read from is of no use to others, and names the user's folders.
            tuple((k, v) for k, v in graph.properties.items() if v is not None and k not in _UNSAVED),
            graph.schedule,
            tuple((name, wire.timing) for wire, name in known.items() if wire.timing),
            tuple(graph.initial.items()),
            tuple(graph.requirements),
        )
        with blaming("the graph's properties"):
            rows = ",\n".join(
                f"    {literal(row, self.identifiers)}" for row in stored_fields(header).items()
            )
        self.define(HEADER_FRAGMENT, [], ["header"], [f"header = [\n{rows}\n  ];"])

    def _define_tract_properties(self, schedule: Schedule) -> None:
        rows = []
        for key, value in schedule.properties().items():
            if isinstance(value, str):
                rows.append(f'("{key}", ["{self.identifiers[value]}"])')
            elif value:
                rows.append(f'("{key}", tract_core_cast({value}, to = "i64"))')
        self.define(PROPERTIES_FRAGMENT, [], ["properties"], [f"properties = [{', '.join(rows)}];"])

    def _extensions(self) -> str:
        registries = ["tract_core", "tract_pulse"] if self.graph.schedule else ["tract_core"]
        if not self.for_tract:
            # tract has no such registry, and so refuses a file that it would run wrongly.
            registries.append("pulsejit")
        lines = [f"{VERSION_EXTENSION} {FORMAT_VERSION}", *(f"tract_registry {name}" for name in registries)]
        for name in self.identifiers.values():
            lines += [f"tract_symbol {name}", f"tract_assert {name} >= 0"]
        return "\n".join(f"extension {line};" for line in lines)

    def _silence(self) -> dict[str, int]:
        """How much the "settle" property lengthens the time symbol, which the nodes then spell longer."""
        if self.graph.schedule or not self.graph.settle:
            return {}
        try:
            name = self.graph.settled().time_symbol()
        except UsageError:  # the silence has no length until the other symbols are bound
            self.for_tract = False
            return {}
        growth = int(settling.silence(self.graph, name))
        longer = self.define(
            self.fresh(f"{OWN_PREFIX}settle"), ["in0"], ["out0"], [f"out0 = in0 + {growth};"]
        )
        self.symbols[name] = f"{longer}({self.identifiers[name]})"
        return {name: growth}

    def _settle(
        self, body: "_Body", name: str, wire: Wire, silence: dict[str, int], crop: bool = False
    ) -> str:
        """Put the silence in front of an input, or take it off an output. pulsejit skips this step."""
        longer = {symbol: dims.symbol(symbol) + growth for symbol, growth in silence.items()}
        widths = [dims.dim(dims.substitute(extent, longer) - extent) for extent in wire.shape]
        if not any(width != 0 for width in widths):
            return name

        def build(graph: Graph, x: Wire) -> Wire:
            for axis, width in enumerate(widths):
                x = graph.pad(x, axis, -width if crop else width, 0)
            return x

        fragment = self.fragment(self.fresh(f"{OWN_PREFIX}settle"), _sketch(build, [wire.fact]))
        return body.assign([f"{name}_settled"], f"{fragment}({name})")[0]

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._fragment_numbers)}"

    def define(
        self, name: str, parameters: Sequence[str], results: Sequence[str], lines: list[str] | None
    ) -> str:
        takes, gives = (
            ", ".join(f"{item}: tensor<scalar>" for item in side) for side in (parameters, results)
        )
        signature = f"fragment {name}({takes}) -> ({gives})"
        self._fragments.append(f"{signature};" if lines is None else _block(signature, lines))
        return name

    def fragment(self, name: str, graph: Graph, fields: Sequence[str] = ()) -> str:
        """Define a fragment that computes `graph`, and that ignores the arguments `fields`."""
        inputs = [f"in{index}" for index in range(len(graph.inputs))]
        outputs = [f"out{index}" for index in range(len(graph.outputs))]
        body = _Body(self, [*inputs, *outputs, *fields])
        known = body.wire(graph, inputs)
        body.lines += [f"{output} = {known[wire]};" for output, wire in zip(outputs, graph.outputs.values())]
        return self.define(name, [*inputs, *fields], outputs, body.lines)

    def stored(self, node: Node) -> Call:
        op, facts = node.op, tuple(wire.fact for wire in node.inputs)
        fields = stored_fields(op)
        key = (op, facts)
        if key not in self._defined:
            name = self._defined[key] = self.fresh(OWN_PREFIX + _STORED_NAMES[type(op)])
            graph = _sketch(partial(stand_ins.STAND_INS[type(op)], op), facts)
            if graph.outputs:
                self.fragment(name, graph, list(fields))
            else:
                self.for_tract = False
                self.define(name, [*(f"in{index}" for index in range(len(facts))), *fields], ["out0"], None)
        return Call(self._defined[key], fields)

    def loop(self, node: Node[Scan], lasting: bool) -> Call:
        op, facts = node.op, [wire.fact for wire in node.inputs]
        body = self.fragment(self.fresh("body"), op.body)
        carries, scanned, full = op.split(facts)
        chunks = [*carries, *(fact.spliced(0, 1, 1) for fact in scanned), *full]
        step = self.fragment(self.fresh("step"), _sketch(partial(stand_ins.scan_step, op, body), chunks))
        fields = stored_fields(op) | {"body": body}
        whole = _sketch(partial(stand_ins.scan, op, step, lasting), facts)
        return Call(self.fragment(self.fresh(f"{OWN_PREFIX}scan"), whole, list(fields)), fields)

    def identity(self, kind: str, count: int) -> str:
        """A fragment that means something to pulsejit, and to tract is its last argument."""
        if kind not in self._defined:
            inputs = [f"in{index}" for index in range(count)]
            self._defined[kind] = self.define(OWN_PREFIX + kind, inputs, ["out0"], [f"out0 = {inputs[-1]};"])
        return self._defined[kind]

    def variable(self, op: Const) -> str:
        array = op.value.ravel() if op.value.ndim > tensors.MOST_AXES else op.value
        if op not in self._labels:
            content = tensors.encode(array)
            self._labels[op] = container.label_of(content)
            self.tensors[self._labels[op]] = content
        generic = _GENERICS.get(array.dtype.kind, "integer")
        text = f'variable<{generic}>(label = "{self._labels[op]}", shape = {list(array.shape)})'
        return text if array is op.value else f"reshape({text}, shape = {list(op.value.shape)})"


def _block(heading: str, lines: Sequence[str]) -> str:
    return "\n".join([heading, "{", *(f"  {line}" for line in lines), "}"])


def _keeps_its_carries(node: Node, graph: Graph, readers: Mapping[Wire, list[Node | None]]) -> bool:
    """The only state that tract can keep for us is that of a loop, all of whose carries go round."""
    return isinstance(node.op, Scan) and all(
        graph.feedback.get(state) is last and readers[state] == [node]
        for state, last in zip(node.inputs[: node.op.carries], node.outputs)
    )


class _Body:
    """The assignments of the graph or of one fragment."""

    def __init__(self, document: _Document, taken: Sequence[str] = (), outermost: bool = False) -> None:
        self.document, self.lines, self.outermost = document, list[str](), outermost
        self.names = Names([*taken, *document.identifiers.values()])

    def assign(self, stems: Sequence[str], value: str) -> list[str]:
        targets = [self.names.new(stem) for stem in stems]
        self.lines.append(f"{targets[0] if len(targets) == 1 else '(' + ', '.join(targets) + ')'} = {value};")
        return targets

    def wire(self, graph: Graph, inputs: Sequence[str]) -> dict[Wire, str]:
        """Write what the graph's outputs need. Returns the identifier of each wire."""
        known, readers = dict(zip(graph.inputs.values(), inputs)), graph.readers()
        nodes = [node for node in graph.live_nodes() if node.outputs[0] not in known]
        lasting = {node for node in nodes if _keeps_its_carries(node, graph, readers)}
        biased = {node.inputs[0].node: node for node in nodes if adds_bias(node, readers)}
        for node in nodes:
            if node in biased:
                continue
            if node.inputs and (conv := node.inputs[0].node) in biased:
                node = replace(conv, inputs=(*conv.inputs, node.inputs[1]), outputs=node.outputs)
            with blaming(f"node {node.origin!r}"):
                operands = [known[wire] for wire in node.inputs]
                known.update(zip(node.outputs, self._node(node, operands, node in lasting)))
        for state, value in graph.feedback.items():
            if state in known:
                self.document.for_tract &= value.node in lasting and readers[state] == [value.node]
                feedback = self.document.identity("feedback", 2)
                self.assign([f"{known[state]}_next"], f"{feedback}({known[state]}, {known[value]})")
        return known

    def _node(self, node: Node, operands: list[str], lasting: bool) -> list[str]:
        op, document = node.op, self.document
        stems, schedule = [wire.name for wire in node.outputs], document.graph.schedule
        if isinstance(op, Const):
            return self.assign(stems, document.variable(op))
        if isinstance(op, State):
            initial = document.variable(Const(np.asarray(op.initial)))
            return self.assign(stems, f"{document.identity('state', 1)}({initial})")
        if schedule and schedule.symbol in op.symbols() and not isinstance(op, PulsePad):
            document.for_tract = False  # tract has no value for the length of an unfinished stream
        call = self._call(node, lasting)
        if call is None:
            return self._expanded(node, operands)
        spell = partial(literal, symbols=document.symbols, operands=operands)
        unnamed = operands if call.unnamed is None else map(spell, call.unnamed)
        named = [f"{key} = {spell(value)}" for key, value in call.named.items()]
        return self.assign(stems, f"{call.name}({', '.join([*unnamed, *named])})")

    def _call(self, node: Node, lasting: bool) -> Call | None:
        op, document = node.op, self.document
        # A subclass may mean something else than the op that it derives from.
        if type(op).__module__.partition(".")[0] != "pulsejit":
            return None
        if call := spelling(node):
            return call
        if has_op(node, Scan):
            # When tract pulses a loop over time, it keeps the flag that it finds here.
            symbolic = not isinstance(node.inputs[node.op.carries].shape[0], int)
            over_time = symbolic and self.outermost and not document.graph.schedule
            return document.loop(node, lasting or over_time)
        return document.stored(node) if type(op) in _STORED_NAMES else None

    def _expanded(self, node: Node, operands: list[str]) -> list[str]:
        op = node.op
        if not isinstance(op, Composite):
            raise ModelError(f"NNEF has no spelling for {type(op).__name__}: make it a Composite")

        def build(graph: Graph, *inputs: Wire) -> Wire | Sequence[Wire]:
            # An expansion may look at the values of its constant inputs.
            given = [new if old.value is None else graph.add(old.op) for new, old in zip(inputs, node.inputs)]
            with graph.named(node.name, node.origin):
                return op.expand(graph, *given)

        graph = _sketch(build, [wire.fact for wire in node.inputs])
        known = self.wire(graph, operands)
        return [known[wire] for wire in graph.outputs.values()]
