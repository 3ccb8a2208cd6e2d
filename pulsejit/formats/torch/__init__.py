"""PyTorch modules. `capture` traces one into a graph, and `check` compares that graph with the module.

The trace runs the module's own Python on real tensors, and follows the signal's length through it as a formula.
"""

import threading
from collections.abc import Callable, Sequence

from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import Graph
from pulsejit.system import extras

_ONE_AT_A_TIME = threading.RLock()  # a trace borrows the module, and shadows builtins in its source files


def read(
    module: Callable[..., object],
    example: object,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Graph:
    """The graph of a module, or of one of its methods, in eval mode, with the length of its signal named T."""
    torch = extras.imported("torch", "torch", "reading a PyTorch module")
    from pulsejit.formats.torch.capture import Capture
    from pulsejit.formats.torch.check import check
    from pulsejit.formats.torch.examples import Subject
    from pulsejit.formats.torch.rolling import without_unread_stacks

    owner = getattr(module, "__self__", module)
    if not isinstance(owner, torch.nn.Module):
        raise UsageError(
            f"the model must be a torch.nn.Module or a method of one, not {type(module).__name__}"
        )
    if any(isinstance(part, torch.jit.ScriptModule) for part in owner.modules()):
        raise UsageError(
            "TorchScript cannot be traced: pass the module that it was made from, or compile the file that "
            "torch.onnx.export(.., dynamo=False) writes"
        )
    with _ONE_AT_A_TIME:
        subject = Subject(owner, module, example, time_axis)
        names = list(input_names or (f"input{index or ''}" for index in range(len(subject.tensors))))
        if len(set(names)) != len(names) or len(names) != len(subject.tensors):
            raise UsageError(f"{len(subject.tensors)} examples and the input names {names} do not pair up")
        capture = Capture(subject, names, list(output_names or ()))
        try:
            trace = capture.general_trace()
            check(capture, trace)
        except ModelError as error:
            if time_axis is None and subject.has_another_growing_axis():
                guess = f"axis {subject.axes[0]} of {tuple(subject.tensors[0].shape)}"
                raise ModelError(
                    f"{error}\nTime was taken to be {guess}; if it is not, give time_axis="
                ) from error
            raise
    return _without_empty_ports(without_unread_stacks(trace.graph))


def _without_empty_ports(graph: Graph) -> Graph:
    """A part of a state that the module's settings leave with no elements is nothing for a host to pass."""
    result = Graph()
    wires = {
        wire: result.full(wire.shape, 0, wire.dtype)
        if 0 in wire.shape
        else result.input(name, wire.shape, wire.dtype)
        for name, wire in graph.inputs.items()
    }
    result.replay(graph, wires)
    result.outputs = {name: wires[wire] for name, wire in graph.outputs.items() if 0 not in wire.shape}
    return result
