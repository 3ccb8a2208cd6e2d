"""From a .tflite file to the graph of one call."""

import os
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats.contents import blaming, guarded, read_bytes
from pulsejit.formats.quantisation import scale_after_products
from pulsejit.formats.tflite import arithmetic, control, layers, layout, recurrent, tensors  # noqa: F401 (rules)
from pulsejit.formats.tflite.conventions import with_conventions
from pulsejit.formats.tflite.dilation import with_dilations
from pulsejit.formats.tflite.interpreter import RULES, Interpreter, Value, as_wire
from pulsejit.formats.tflite.model import Model, Signature, Subgraph, Tensor, parse
from pulsejit.formats.tflite.variables import Key, Variables
from pulsejit.graph import Graph, Wire, dims
from pulsejit.graph.dims import Dim


def read(path: str | os.PathLike[str], signature: str | None = None) -> Graph:
    """The ports are the file's own, and then a pair for each variable, which the note "variables" lists."""
    with blaming(path), guarded():
        model = parse(read_bytes(path))
        entry = _chosen(model, signature)
        _require_supported(model.reachable(entry.subgraph))
        subgraphs = [with_dilations(with_conventions(subgraph)) for subgraph in model.subgraphs]
        model = replace(model, subgraphs=subgraphs)
        graph, variables = _wired(model, entry)
        if weights := variables.unwritten():  # a converter may leave weights as variables
            graph, variables = _wired(model, entry, weights)
        if pairs := variables.close():
            graph.notes["variables"] = pairs
        return scale_after_products(graph)


def _chosen(model: Model, name: str | None) -> Signature:
    """A file may hold several models, such as a codec's encoder and its decoder."""
    if name is None and len(model.signatures) < 2:
        return next(iter(model.signatures.values()), Signature())
    if name is not None and name in model.signatures:
        return model.signatures[name]
    problem = "the file has several signatures" if name is None else f"the file has no signature {name!r}"
    keys = [*model.signatures][:40]
    choices = [f"  --signature {shlex.quote(key)}\n      in Python: signature={key!r}" for key in keys]
    raise UsageError("\n".join([f"{problem}. Give one of:", *choices]) if choices else problem)


def _require_supported(subgraphs: Sequence[Subgraph]) -> None:
    missing = sorted({operator.name for part in subgraphs for operator in part.operators} - RULES.keys())
    if missing:
        needs_tensorflow = any(name.startswith("custom 'Flex") for name in missing)
        remedy = "; convert the model without SELECT_TF_OPS, or to ONNX" if needs_tensorflow else ""
        raise ModelError(f"these operators are not supported: {', '.join(missing[:40])}{remedy}")


def _shape(name: str, tensor: Tensor) -> list[Dim]:
    """An open axis is a symbol. But the first of several is the batch, which keeps the size in the file."""
    is_open = {axis for axis in tensor.open_axes if axis > 0 or len(tensor.shape) == 1}
    return [
        dims.symbol(f"{name}_{axis}") if axis in is_open else size for axis, size in enumerate(tensor.shape)
    ]


def _wired(model: Model, entry: Signature, constants: Collection[Key] = ()) -> tuple[Graph, Variables]:
    graph, main = Graph(), model.subgraphs[entry.subgraph]
    variables, values = Variables(graph, constants), dict[int, Value]()
    ports: list[tuple[str, Tensor]] = []
    for place, index in enumerate(main.inputs):
        tensor = main.tensors[index]
        name = entry.input_names.get(index) or tensor.name or f"input_{place}"
        port = graph.input(name, _shape(name, tensor), tensor.dtype)
        with graph.named(f"{name}.real", name):
            values[index] = tensors.real(port, tensor)
        ports.append((name, tensor))
    results = Interpreter(model, graph, variables).run(main, main.operators, values, main.outputs)
    for place, (index, result) in enumerate(zip(main.outputs, results)):
        tensor = main.tensors[index]
        name = entry.output_names.get(index) or tensor.name or f"output_{place}"
        with graph.named(name):
            graph.output(name, tensors.as_stored(as_wire(result), tensor))
        ports.append((name, tensor))
    graph.labels = {main.tensors[index].name: x for index, x in values.items() if isinstance(x, Wire)}
    graph.labels |= graph.outputs | graph.inputs
    grids = [(name, tensor.quantisation) for name, tensor in ports]
    if scales := [(name, float(grid.scale[0]), int(grid.zero[0])) for name, grid in grids if grid]:
        graph.notes["quantisation"] = scales
    return graph, variables
