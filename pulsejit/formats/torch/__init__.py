"""PyTorch modules. `capture` traces one into a graph, and `check` compares that graph with the module.

The trace runs the module's own Python on real tensors, and follows the signal's length through it as a formula.
"""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import Graph
from pulsejit.system import extras

if TYPE_CHECKING:
    import torch

_ONE_AT_A_TIME = threading.RLock()  # a trace borrows the module, and shadows builtins in its source files


def read(
    module: "torch.nn.Module",
    example: object,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Graph:
    """The graph of `module` in eval mode, with the length of its signal named T."""
    torch = extras.imported("torch", "torch", "reading a PyTorch module")
    from pulsejit.formats.torch.capture import Capture
    from pulsejit.formats.torch.check import check
    from pulsejit.formats.torch.examples import Subject
    from pulsejit.formats.torch.rolling import without_unread_stacks

    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise UsageError(
            "TorchScript cannot be traced: pass the module that it was made from, or compile the file that "
            "torch.onnx.export(.., dynamo=False) writes"
        )
    with _ONE_AT_A_TIME:
        subject = Subject(module, example, time_axis)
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
    return without_unread_stacks(trace.graph)
